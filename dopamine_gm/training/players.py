"""Who chooses the actions in a phase: the agent itself, or its network for many lanes at once."""

import contextlib
from collections.abc import Sequence

import numpy as np

from dopamine_gm.agents import Agent
from dopamine_gm.agents.interface import Outcomes, Predictor
from dopamine_gm.agents.state import Arrays, Reader
from dopamine_gm.distributions import Distribution
from dopamine_gm.environments.base import Environment
from dopamine_gm.training.phases import Phase

_EVALUATOR = "phase/evaluator/"


class AgentPlayer:
    """Lets the agent act, and learn from the steps that teach."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def begin(self, phase: Phase) -> None:
        self._agent.reseed(phase.agent_seed)
        self._agent.eval_mode = phase.name == "eval"

    def playing(self, phase: Phase) -> contextlib.AbstractContextManager[None]:
        """To be entered around the phase's rounds."""
        is_wide = phase.name == "train" and phase.width > 1
        return self._agent.learning_in_background() if is_wide else contextlib.nullcontext()

    def play_round(self, phase: Phase) -> Outcomes:
        agent, learns = self._agent, phase.learns
        observations = phase.begin_round()
        if learns and phase.width == 1:
            agent.learn()  # first, as in Dopamine
        phase.send(agent.act(observations, phase.starts).tolist())
        if learns and phase.width > 1:
            for _ in range(phase.width):
                agent.learn()  # beside the emulators, whose results it does not see yet
        outcomes = phase.receive()
        agent.earn(phase.stepped, outcomes.rewards)
        if learns or agent.eval_mode:
            agent.observe(outcomes)
        return outcomes

    def state(self) -> Arrays | None:
        return self._agent.state_in_phase()

    def restore(self, read: Reader) -> None:
        self._agent.restore_in_phase(read)


class Evaluator(AgentPlayer):
    """Plays any agent's greedy policy in many lanes, also one that learns from a single lane."""

    def __init__(self, agent: Agent, environment: Environment) -> None:
        super().__init__(agent)
        info, shape = agent.info, environment.observation_shape
        actions = len(environment.action_names)
        self._actor = agent.new_actor(shape, environment.observation_dtype, actions)
        self._predict, self._epsilon = agent.predictor(), info.epsilon_eval

    def begin(self, phase: Phase) -> None:
        super().begin(phase)
        self._actor.reseed(phase.agent_seed)

    def play_round(self, phase: Phase) -> Outcomes:
        def greedy(states: np.ndarray) -> np.ndarray:
            return best_actions(self._predict, states, phase.playing)[0]

        self._actor.see(phase.begin_round(), phase.starts)
        phase.send(self._actor.choose(greedy, self._epsilon).tolist())
        outcomes = phase.receive()
        self._actor.earn(phase.stepped, outcomes.rewards)
        return outcomes

    def state(self) -> Arrays | None:
        own = super().state()
        return None if own is None else own | self._actor.state(_EVALUATOR)

    def restore(self, read: Reader) -> None:
        super().restore(read)
        self._actor.restore(read, _EVALUATOR)


def best_actions(
    predict: Predictor, states: np.ndarray, lanes: Sequence[int], *times: np.ndarray
) -> tuple[np.ndarray, Distribution, Sequence[int]]:
    """For states [N, ...], actions [N] that are the best in `lanes`. Idle lanes cost little.

    Also the predicted returns, and the row of those for each of `lanes`. `times` [N] are for an
    agent that has a clock.
    """
    # A power of 4, as each width is compiled anew.
    width = 4 ** (((len(lanes) - 1).bit_length() + 1) // 2)
    if width >= len(states):
        returns, values = predict(states, *times)
        return values.argmax(1), returns, lanes
    returns, values = predict(*(each[np.resize(lanes, width)] for each in (states, *times)))
    actions = np.zeros(len(states), int)
    actions[list(lanes)] = values[: len(lanes)].argmax(1)
    return actions, returns, range(len(lanes))
