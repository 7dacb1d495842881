"""A trained agent, ready to act and to show its returns."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gin
import numpy as np
from matplotlib.figure import Figure

import dopamine_gm.plugin  # noqa: F401 (registers the agents)
from dopamine_gm import risk as risks
from dopamine_gm.acting.predictor import Prediction
from dopamine_gm.acting.state import State
from dopamine_gm.distributions import Distribution, MultivariateGaussianMixture
from dopamine_gm.environments import masks
from dopamine_gm.environments.base import Environment, Reward
from dopamine_gm.environments.info import TaskInfo
from dopamine_gm.environments.pool import Pool
from dopamine_gm.errors import ConfigError, TaskError, check_integer, check_number
from dopamine_gm.output import console
from dopamine_gm.trained import densities
from dopamine_gm.trained.stored_run import StoredRun
from dopamine_gm.training import factory
from dopamine_gm.training.bindings import RunnerBindings
from dopamine_gm.training.players import PredictorPlayer

_RESET = "Call policy.reset() before each episode, or its actions and returns will be wrong."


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

    reload: Callable[[str], Policy]  # loads it again, with one more binding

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
        self.iteration, self._warnings = -1, set[str]()
        self._player, self._is_under_way = self.new_player(), False

    @functools.cached_property
    def environment(self) -> Environment:
        """A fresh copy of the run's, with the same preprocessing. It is made at its first use."""
        return self._run.make_environment()

    @property
    def action_names(self) -> list[str]:
        return self.task.action_names

    @property
    def preference(self) -> np.ndarray | None:
        """The weight of each objective, if rewards are vectors."""
        return self.info.preference

    @property
    def state(self) -> np.ndarray:
        """The stacked observations that the last `act` saw, shape [*observation, stack].

        Under `EpisodeCVaR` it is all their numbers and then the stock, shape [numbers + 1, 1].
        """
        return self._player.actor.now.as_array()[0]

    def new_player(self) -> PredictorPlayer:
        return PredictorPlayer(self.predictor, self.task, self.info)

    def reseed(self, player: PredictorPlayer, seed: int, by_lane: Mapping[int, int]) -> None:
        """Restarts the agent's own generator, and those by which the player's lanes explore."""
        self.agent.reseed(seed)
        for lane, own_seed in by_lane.items():
            player.actor.reseed(own_seed, lane)

    def at_level(self, alpha: float) -> Policy:
        """An `EpisodeCVaR` policy with the same weights, which aims at the CVaR at `alpha`."""
        return self.reload(f"EpisodeCVaR.alpha = {alpha}")

    def reset(self) -> None:
        """Call at the start of each episode."""
        self._is_under_way = False

    def act(
        self, observation: Any, epsilon: float = 0.0, reward: Reward | None = None, mask: Any = None
    ) -> Any:
        """For the episode's next observation, the best action, or with `epsilon` a random one.

        It takes the task's own observations too. `reward` is what the previous action paid, which
        only `EpisodeCVaR` needs. `mask` says which actions are legal, as the task gives it.
        """
        player, seen = self._player, self._encoded(observation)
        legal = self._legal(observation, mask)
        if self._is_under_way:
            player.actor.earn([self._paid(reward) if self.predictor.stock else 0.0])
        player.epsilon = epsilon
        player.actor.see(seen[None], [not self._is_under_way], legal, [self._step_at(seen)])
        (index,) = player.act(lanes=[0])
        self._is_under_way = True
        return self.task.action_of(index)

    def returns(
        self, observations: Sequence[Any] | None = None, steps: int | Sequence[int] | None = None
    ) -> Distribution:
        """Each action's return from the last `act` on: batch shape [actions].

        Or for each of some `observations`: [B, actions]. Each is taken with no earlier frames or
        rewards, unless it has the shape of `state`. `steps` are their steps in the episode, from
        0. Without them, each is at the first step at which training saw the like of it.
        """
        self.warn_of_caveat()
        if observations is None:
            if steps is not None:
                raise ConfigError("Give steps together with the observations that they are of.")
            return self._latest().returns[0]
        if isinstance(observations, dict) or not np.iterable(observations) or not len(observations):
            raise ConfigError("Give a list of one or more observations.")
        times = _checked_steps(steps, len(observations))
        actor, example, timeline = self.new_player().actor, self.state, self.predictor.timeline
        shape = (*self.task.observation_shape, self.info.stack_size)

        def as_state(given: Any, step: Any) -> State:
            is_state = getattr(given, "shape", None) == example.shape
            if is_state:
                array = np.asarray(given, example.dtype)[None]
                state = State.of_array(array, shape, bool(self.predictor.stock))
            seen = state.frames[..., -1] if is_state else self._encoded(given)[None]
            step = timeline.earliest(seen)[0] if timeline and step is None else step
            if not is_state:
                actor.see(seen, [True], self._shown_legal(given), [step or 0])
                state = actor.now
            at = None if step is None else np.array([step], np.int32)
            return state._replace(step=at, legal=None).map(np.array)

        rows = zip(*map(as_state, observations, times, strict=True), strict=True)
        return self.predictor.returns(
            State(*(None if parts[0] is None else np.concatenate(parts) for parts in rows))
        )

    def plot(
        self,
        observations: Sequence[Any],
        titles: Sequence[str] | None = None,
        steps: int | Sequence[int] | None = None,
    ) -> Figure:
        """The densities of `returns`, with a panel for each observation."""
        returns = self.scalar(self.returns(observations, steps))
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
        if self.info.caveat:
            self._warn_once(self.info.caveat)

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
        dtype = np.float32 if self.task.observation_dtype == np.float32 else None
        return np.asarray(observation, dtype).reshape(shape)

    def _legal(self, observation: Any, mask: Any) -> np.ndarray | None:
        """[1, actions], from the mask, the observation, or the `environment` that gave that."""
        if mask is not None:
            try:
                return self.task.legal(mask)[None]
            except TaskError as error:
                raise ConfigError(
                    f"The policy was given {error.args[0]}. {error.args[1]}"
                ) from None
        if not self.task.has_mask or (legal := self._shown_legal(observation)) is not None:
            return legal if self.task.has_mask else None
        own: Any = vars(self).get("environment")
        if own and np.array_equal(own.latest_observation, observation):
            return own.legal[None]
        raise ConfigError(
            f"{self.task.game} has legal and illegal actions, and the policy has learned only the "
            "legal ones. Pass the task's mask, as in policy.act(observation, "
            "mask=info['action_mask'])."
        )

    def _shown_legal(self, observation: Any) -> np.ndarray | None:
        is_shown = self.task.shows_mask and isinstance(observation, Mapping)
        return self._legal(observation, observation[masks.KEY]) if is_shown else None

    def _step_at(self, seen: np.ndarray) -> int:
        """The count of calls since `reset`, unless that cannot be the step of this observation."""
        counted = int(self._player.actor.steps[0]) * self._is_under_way
        if not (timeline := self.predictor.timeline):
            return counted
        if self._shows_time:
            step = counted if timeline.has_seen(seen, counted) else int(timeline.earliest(seen)[0])
            if step < counted and self.predictor.stock:
                self._warn_once(f"This observation is of an earlier step than the last. {_RESET}")
            return step
        if counted >= timeline.length:
            self._warn_once(
                f"This policy has taken more than {timeline.length:,} steps since its last reset, "
                f"and no episode in training was that long. {_RESET}"
            )
        return counted

    @functools.cached_property
    def _shows_time(self) -> bool:
        return bool(self.predictor.timeline and self.predictor.timeline.shows_time)

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            console.warn(text)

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


def _checked_steps(steps: Any, count: int) -> list[int | None]:
    """One for each observation."""
    listed = list(steps) if np.iterable(steps) else [steps] * count
    if len(listed) != count:
        raise ConfigError(f"Give one step for each of the {count} observations, or one for all.")
    for step in () if steps is None else listed:
        check_integer("Each of steps", step, 0, 2**31 - 1)
    return listed
