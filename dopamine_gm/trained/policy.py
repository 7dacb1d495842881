"""A trained agent, ready to act and to show its returns."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gin
import numpy as np
from matplotlib.figure import Figure

import dopamine_gm.plugin  # noqa: F401 (registers the agents)
from dopamine_gm import risk as risks
from dopamine_gm.agents import Actor
from dopamine_gm.distributions import Distribution, MultivariateGaussianMixture
from dopamine_gm.environments.base import Environment, Reward
from dopamine_gm.environments.pool import Pool
from dopamine_gm.errors import ConfigError, TaskError, check_number
from dopamine_gm.output import console
from dopamine_gm.trained import densities
from dopamine_gm.training import factory
from dopamine_gm.training.bindings import RunnerBindings


@gin.configurable(module="dopamine_gm.plugin.policy", allowlist=["risk"])
class Policy:
    """Acts greedily on an environment's observations, stacking frames itself.

    Args:
        configured: puts gin under the run's configuration again, to make its environments.

    Attributes:
        task: the run's environment, closed: it only gives shapes, names and actions.
        repeats: whether the task gave the same episodes from the same seed and actions.
        iteration: the one after which these weights were saved, from 0.
        risk: a measure of `returns` that chooses actions in place of the agent's own way, for the
            bundled agents too. The gin binding `Policy.risk` sets it.
        ranking: maps the actions' returns to their values.
        predict: maps states [B, *observation, stack] to returns and values of batch [B, actions].
    """

    def __init__(
        self,
        risk: risks.RiskMeasure | None = None,
        stored_config: str | None = None,
        configured: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext,
    ) -> None:
        if risk is not None:
            risks.check("Policy.risk", risk)
        self.settings = RunnerBindings.from_gin()
        runner = gin.get_bindings("ResumableRunner")
        self._configured, self._seed, self.repeats = configured, runner.get("seed", 0), True
        self.task = factory.create_environment(self.settings, self._seed)
        self.task.close()
        if stored_config:
            factory.keep_channel_order(stored_config, self.task)
        self.agent = factory.create_agent(
            self.task, 0, False, runner.get("device"), for_acting=True
        )
        self.info = self.agent.info
        self.method = factory.method_name(self.agent)
        if self.info.caveat and not isinstance(risk, risks.Mean | None):
            raise ConfigError(f"Policy.risk has no returns to measure. {self.info.caveat}")
        if isinstance(risk, risks.EpisodeCVaR) and self.info.needs_rewards:
            risk = None  # The agent's own, which has taken the same bindings.
        elif isinstance(risk, risks.EpisodeCVaR):
            raise ConfigError(
                "Policy.risk cannot be EpisodeCVaR, which needs training. Use @CVaR()."
            )
        self.risk, self._has_warned = risk, False
        self.ranking = self.agent.action_ranking(risk)
        self.iteration = -1
        self._actor = self.new_actor()
        self.predict = self.agent.predictor(risk)
        self._latest: tuple[Distribution, np.ndarray] | None = None
        self._time = 0

    @functools.cached_property
    def environment(self) -> Environment:
        """A fresh copy of the run's, with the same preprocessing. It is made at its first use."""
        with self._configured():
            return factory.create_environment(self.settings, self._seed)

    @property
    def action_names(self) -> list[str]:
        return self.task.action_names

    @property
    def state(self) -> np.ndarray:
        """The stacked observations that the last `act` saw, shape [*observation, stack]."""
        return self._actor.states[0].copy()

    def new_actor(self) -> Actor:
        task = self.task
        return self.agent.new_actor(
            task.observation_shape, task.observation_dtype, len(self.action_names)
        )

    def reset(self) -> None:
        """Call at the start of each episode."""
        self._actor.clear()
        self._latest = None

    def reseed(self, agent_seed: int, exploration_seed: int) -> None:
        self.agent.reseed(agent_seed)
        self._actor.reseed(exploration_seed)

    def act(self, observation: Any, epsilon: float = 0.0, reward: Reward | None = None) -> Any:
        """For the episode's next observation, the best action, or with `epsilon` a random one.

        It takes the task's own observations too. `reward` is what the previous action paid, which
        only `EpisodeCVaR` needs.
        """
        return self.task.action_of(self.choose(observation, epsilon, reward))

    def choose(self, observation: Any, epsilon: float = 0.0, reward: Reward | None = None) -> int:
        """As `act`, but it gives the action's place in `action_names` and `returns`."""
        encoded, starts = self._encoded(observation), self._latest is None
        if self.info.needs_rewards and not starts:
            if reward is None:
                raise ConfigError(
                    "An EpisodeCVaR policy needs each reward: call policy.act(observation, "
                    "reward=reward), and policy.reset() before each episode."
                )
            check_number("reward", paid := np.asarray(reward).item(), -np.inf)
            self._actor.earn([0], [min(max(paid, -1), 1) if self.settings.clip_rewards else paid])
        self._time = 0 if starts else self._time + 1
        times = [np.array([self._time], np.int32)] * self.info.has_clock
        # Also before a random action, whose predicted return calibration needs.
        self._latest = self.predict(self._actor.see(encoded[None], [starts]), *times)
        return int(
            self._actor.choose(lambda _: self.action_values().argmax(0, keepdims=True), epsilon)[0]
        )

    def returns(self, observations: Sequence[Any] | None = None) -> Distribution:
        """Each action's discounted return at the last `act`: batch shape [actions].

        Or for each of some `observations`: [B, actions]. Each counts as an episode's first, unless
        it has the shape of `state`. They have no time, so a forecast's clock does not apply.
        """
        self.warn_of_caveat()
        if observations is None:
            return self._prediction()[0][0]
        if isinstance(observations, dict) or not np.iterable(observations) or not len(observations):
            raise ConfigError("Give a list of one or more observations.")
        actor, shape = self.new_actor(), self.state.shape
        states = [
            np.asarray(each, self.state.dtype)
            if getattr(each, "shape", None) == shape
            else actor.see(self._encoded(each)[None], [True])[0].copy()
            for each in observations
        ]
        return self.agent.returns(np.array(states))

    def plot(self, observations: Sequence[Any], titles: Sequence[str] | None = None) -> Figure:
        """The densities of `returns`, with a panel for each observation."""
        returns = self.scalar(self.returns(observations))
        titles = titles or [f"observation {index}" for index in range(len(observations))]
        if len(titles) != len(observations):
            raise ConfigError("Give one title for each observation.")
        return densities.plot(
            densities.smooth(returns, self.info.return_scale), self.action_names, titles
        )

    def action_values(self) -> np.ndarray:
        """The values that chose the last action: with a forecast, the first head's."""
        return self._prediction()[1][0]

    def warn_of_caveat(self) -> None:
        if self.info.caveat and not self._has_warned:
            self._has_warned = True
            console.warn(self.info.caveat)

    @contextlib.contextmanager
    def opened(self, width: int = 1, to_draw: bool = False) -> Iterator[Pool]:
        """That many environments. The first is `environment`, which stays open only if it was."""
        if width > 1 and (wrapper := self.task.unsaved_wrapper):
            raise ConfigError(
                f"Each copy of this task would have to learn the statistics of its {wrapper} anew, "
                "and would score too low. Play one episode at a time, with --num_envs 1."
            )
        with contextlib.ExitStack() as opened:
            if "environment" not in vars(self):
                opened.callback(self.close)
            first = self.environment
            with self._configured():
                if to_draw:
                    first.prepare_to_render()
                pool = factory.open_pool(first, self.settings, self._seed, width, self.repeats)
            yield opened.enter_context(contextlib.closing(pool))

    def close(self) -> None:
        """Closes `environment`, if it is open. Using that again makes a new one."""
        if environment := vars(self).pop("environment", None):
            environment.close()

    def scalar(self, returns: Distribution) -> Distribution:
        """Vector returns as their weighted sum; others as they are."""
        if isinstance(returns, MultivariateGaussianMixture):
            return returns.weighted_sum(self.info.preference)
        return returns

    def _encoded(self, observation: Any) -> np.ndarray:
        try:
            observation = self.task.encode(observation)
        except TaskError as error:
            raise ConfigError(f"The policy was given {error.args[0].rstrip(',')}.") from None
        shape = self.task.observation_shape
        if np.shape(observation) not in (shape, (*shape, 1)):
            raise ConfigError(
                f"An observation must have shape {shape}, as policy.environment gives them, "
                f"not {np.shape(observation)}."
            )
        if not np.isfinite(observation).all():
            raise ConfigError(f"An observation must be finite, not {observation}.")
        return np.reshape(observation, shape)

    def _prediction(self) -> tuple[Distribution, np.ndarray]:
        if self._latest is None:
            raise ConfigError("Call policy.act(observation) first.")
        return self._latest
