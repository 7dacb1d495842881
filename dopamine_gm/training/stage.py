"""A run's environments and players, from which its iterations are made."""

import contextlib
from collections.abc import Sequence

from dopamine_gm.agents import Agent
from dopamine_gm.environments import Environment
from dopamine_gm.training import factory
from dopamine_gm.training.bindings import RunnerBindings
from dopamine_gm.training.iteration import Iteration
from dopamine_gm.training.phases import PHASES, Phase, Plan
from dopamine_gm.training.players import AgentPlayer, Evaluator


class Stage:
    """Close it to close the copies of the environment that it has made."""

    def __init__(
        self,
        plan: Plan,
        settings: RunnerBindings,
        environment: Environment,
        agent: Agent,
        repeats: bool = True,
    ) -> None:
        self._plan, self._settings = plan, settings
        is_batched = plan.width("eval") > 1
        self._players = {
            "train": AgentPlayer(agent),
            "eval": Evaluator(agent, environment) if is_batched else AgentPlayer(agent),
        }
        with contextlib.ExitStack() as opened:
            self._pools = {
                width: opened.enter_context(
                    contextlib.closing(
                        factory.open_pool(environment, settings, plan.seed, width, repeats)
                    )
                )
                for width in set(map(plan.width, PHASES))
            }
            self.close = opened.pop_all().close

    def iteration(self, number: int, steps_before: int, budget: Sequence[int]) -> Iteration:
        def new_phase(name: str, steps: int) -> Phase:
            pool, before = self._pools[self._plan.width(name)], steps_before * (name == "train")
            return Phase(self._plan, number, name, steps, pool, self._settings, before)

        return Iteration(budget, new_phase, self._players)
