"""A trained agent, ready to act and to show its returns."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import gin
import numpy as np
from matplotlib.figure import Figure

import dopamine_gm.plugin  # noqa: F401 (registers the agents)
from dopamine_gm import risk as risks
from dopamine_gm.acting.predictor import Prediction
from dopamine_gm.distributions import Distribution, MultivariateGaussianMixture
from dopamine_gm.environments.base import Environment, Reward
from dopamine_gm.environments.info import TaskInfo
from dopamine_gm.environments.pool import Pool
from dopamine_gm.errors import ConfigError, TaskError, check_number
from dopamine_gm.output import console
from dopamine_gm.trained import densities
from dopamine_gm.trained.stored_run import StoredRun
from dopamine_gm.training import factory
from dopamine_gm.training.bindings import RunnerBindings
from dopamine_gm.training.players import PredictorPlayer


@gin.configurable(allowlist=["risk"])
class Policy:
    """Acts greedily on an environment's observations, stacking frames itself.

    Args:
        task: what the run stored of its task.
        run: makes the task's environments, when they are asked for.

    Attributes:
        iteration: the one after which these weights were saved, from 0.
        risk: a measure of `returns` that chooses actions in place of the agent's own way, for the
            bundled agents too. The gin binding `Policy.risk` sets it.
    """

    def __init__(
        self, task: TaskInfo, run: StoredRun, risk: risks.RiskMeasure | None = None
    ) -> None:
        if risk is not None:
            risks.check("Policy.risk", risk)
        self.task, self.settings, self._run = task, RunnerBindings.from_gin(), run
        device = gin.get_bindings("ResumableRunner").get("device")
        self.agent = factory.create_agent(task, 0, device, for_acting=True)
        self.info, self.method = self.agent.info, factory.method_name(self.agent)
        if self.info.caveat and not isinstance(risk, risks.Mean | None):
            raise ConfigError(f"Policy.risk has no returns to measure. {self.info.caveat}")
        if isinstance(risk, risks.EpisodeCVaR):
            if not self.agent.predictor().stock:
                raise ConfigError(
                    "Policy.risk cannot be EpisodeCVaR, which needs training. Use @CVaR()."
                )
            risk = None  # The agent's own, which has taken the same bindings.
        self.risk, self.predictor = risk, self.agent.predictor(risk)
        self.iteration, self._has_warned = -1, False
        self._player, self._is_under_way = self.new_player(), False

    @functools.cached_property
    def environment(self) -> Environment:
        """A fresh copy of the run's, with the same preprocessing. It is made at its first use."""
        return self._run.make_environment()

    @property
    def action_names(self) -> list[str]:
        return self.task.action_names

    @property
    def state(self) -> np.ndarray:
        """The stacked observations that the last `act` saw, shape [*observation, stack].

        Under `EpisodeCVaR` it is all their numbers and then the stock, shape [numbers + 1, 1].
        """
        return self._player.actor.now.as_array()[0]

    def new_player(self) -> PredictorPlayer:
        return PredictorPlayer(self.predictor, self.task, self.info)

    def reset(self) -> None:
        """Call at the start of each episode."""
        self._is_under_way = False

    def act(self, observation: Any, epsilon: float = 0.0, reward: Reward | None = None) -> Any:
        """For the episode's next observation, the best action, or with `epsilon` a random one.

        It takes the task's own observations too. `reward` is what the previous action paid, which
        only `EpisodeCVaR` needs.
        """
        player, seen = self._player, self._encoded(observation)
        if self._is_under_way:
            player.actor.earn([self._paid(reward) if self.predictor.stock else 0.0])
        player.epsilon = epsilon
        (index,) = player.act(seen[None], [not self._is_under_way], lanes=[0])
        self._is_under_way = True
        return self.task.action_of(index)

    def returns(self, observations: Sequence[Any] | None = None) -> Distribution:
        """Each action's discounted return at the last `act`: batch shape [actions].

        Or for each of some `observations`: [B, actions]. Each counts as an episode's first, unless
        it has the shape of `state`. They have no time, so a forecast's clock does not apply.
        """
        self.warn_of_caveat()
        if observations is None:
            return self._latest().returns[0]
        if isinstance(observations, dict) or not np.iterable(observations) or not len(observations):
            raise ConfigError("Give a list of one or more observations.")
        actor, example = self.new_player().actor, self.state

        def as_state(given: Any) -> np.ndarray:
            if getattr(given, "shape", None) == example.shape:
                return np.asarray(given, example.dtype)
            actor.see(self._encoded(given)[None], [True])
            return actor.now.as_array()[0]

        return self.agent.returns(np.array(list(map(as_state, observations))))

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
        return self._latest().values[0]

    def warn_of_caveat(self) -> None:
        if self.info.caveat and not self._has_warned:
            self._has_warned = True
            console.warn(self.info.caveat)

    @contextlib.contextmanager
    def opened(self, width: int = 1) -> Iterator[Pool]:
        """That many environments. The first is `environment`, which stays open only if it was."""
        with contextlib.ExitStack() as opened:
            if "environment" not in vars(self):
                opened.callback(self.close)
            yield opened.enter_context(
                contextlib.closing(self._run.open_pool(self.environment, width))
            )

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

    def _paid(self, reward: Reward | None) -> float:
        if reward is None:
            raise ConfigError(
                "An EpisodeCVaR policy needs each reward: call policy.act(observation, "
                "reward=reward), and policy.reset() before each episode."
            )
        check_number("reward", paid := np.asarray(reward).item(), -np.inf)
        return min(max(paid, -1), 1) if self.settings.clip_rewards else paid

    def _latest(self) -> Prediction:
        if not self._is_under_way:
            raise ConfigError("Call policy.act(observation) first.")
        return self._player.latest
