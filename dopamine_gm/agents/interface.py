"""What the runner, the policy and the tools need from an agent, ours or anyone's."""

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from dopamine_gm import risk
from dopamine_gm.agents.actor import Actor
from dopamine_gm.agents.state import WEIGHTS, Arrays, Reader, reader_of
from dopamine_gm.distributions import Distribution
from dopamine_gm.errors import ConfigError

# From states [B, *observation, stack] to the actions' returns and values, each of batch [B, A].
# If the agent `has_clock`, each state's step in its episode may follow, as int32 [B].
Predictor = Callable[..., tuple[Distribution, np.ndarray]]
# The same in TensorFlow's ops.
Assessment = Callable[..., tuple[Distribution, tf.Tensor]]


@dataclasses.dataclass(frozen=True)
class AgentInfo:
    """The facts that records and tools use.

    Attributes:
        head_size: the numbers that describe one action's return.
        gamma: the discount of the returns that it predicts.
        stack_size: the observations in a state.
        epsilon_eval: its share of random actions in evaluation.
        warm_up: the steps before it starts to learn.
        replay_bytes: the memory of its replay once full.
        parts: what its method's name adds to its title, such as ('Energy', 'CVaR').
        preference: for vector rewards, each objective's weight.
        samples_returns: whether `returns` gives random draws, as IQN does, not fixed quantiles.
        device: such as 'CPU:0' or 'GPU:0 (NVIDIA H100)'.
        device_setting: an argument of its own that chose the device, if one did.
        library: 'TensorFlow' or 'JAX', or None for an agent that never uses a GPU.
        title: replaces its registered title, as 'C51' does Rainbow's.
        caveat: why `returns` is not the distribution of the return, if it is not.
        support: the least and the greatest return that it can represent, if there are any.
        support_settings: the bindings that would widen that.
        return_scale: the unit in which it learns returns, or None until it has found one.
        needs_rewards: whether its actions depend on the episode's rewards so far.
        has_clock: whether its `predictor` and `assessment` also take times.
        tf32: whether its device may multiply float32 numbers as TF32.
    """

    head_size: int
    gamma: float
    stack_size: int = 1
    epsilon_eval: float = 0.0
    warm_up: int = 0
    replay_bytes: int = 0
    parts: tuple[str, ...] = ()
    preference: np.ndarray | None = None
    samples_returns: bool = False
    device: str = "CPU:0"
    device_setting: str | None = None
    library: str | None = None
    title: str | None = None
    caveat: str | None = None
    support: tuple[float, float] | None = None
    support_settings: str = ""
    tf32: bool = False
    return_scale: float | None = None
    needs_rewards: bool = False
    has_clock: bool = False


class Outcomes(NamedTuple):
    """What followed the latest actions, with one entry for each environment.

    An episode that ends and is not terminal has timed out. Dopamine's own runner does not say
    what was seen last, and then the observation is None.
    """

    rewards: Sequence[Any]
    observations: Sequence[np.ndarray | None]
    ends: Sequence[bool]
    terminals: Sequence[bool]


class Agent(abc.ABC):
    """A round of training is `act`, `observe`, and one `learn` for each environment."""

    eval_mode: bool = False
    # The runner's TensorBoard writer, while it trains.
    summary_writer: Any = None
    # The latest that it wrote there, for callbacks.
    figures: Mapping[str, float] = {}

    @property
    @abc.abstractmethod
    def info(self) -> AgentInfo: ...

    @abc.abstractmethod
    def returns(self, states: Any) -> Distribution:
        """For states [B, *observation, stack], the return of each action: batch [B, actions]."""

    @abc.abstractmethod
    def act(self, observations: np.ndarray, starts: Sequence[bool]) -> np.ndarray:
        """Actions [N] for observations [N, *observation]; `starts` marks an episode's first."""

    @abc.abstractmethod
    def observe(self, outcomes: Outcomes) -> None:
        """Remembers what the latest actions led to, unless it is in `eval_mode`."""

    @abc.abstractmethod
    def learn(self) -> None:
        """Called once for each training step. The agent decides when to update."""

    @abc.abstractmethod
    def reseed(self, seed: int) -> None:
        """Restarts its generators. It is called before each phase."""

    @abc.abstractmethod
    def state(self) -> Arrays:
        """All that training needs to go on. The names of what acting needs start with 'online/'."""

    @abc.abstractmethod
    def restore(self, read: Reader, weights_only: bool = False) -> None:
        """Takes back `state`, or only the part that acting needs."""

    def start_from(self, read: Reader) -> None:
        """Takes another run's weights as its first."""
        self.restore(read, weights_only=True)

    def earn(self, lanes: Sequence[int], rewards: Sequence[Any]) -> None:  # noqa: B027
        """Hears what those environments' actions paid, also in steps that it does not learn."""

    def new_actor(self, shape: Sequence[int], dtype: Any, num_actions: int) -> Actor:
        """What builds the states that `returns` takes, for a tool that plays episodes itself."""
        return Actor(shape, dtype, self.info.stack_size, num_actions)

    def learning_in_background(self) -> contextlib.AbstractContextManager[None]:
        """Entered while several environments train. `learn` may then return before it is done."""
        return contextlib.nullcontext()

    def state_in_phase(self) -> Arrays | None:
        """What else it needs to go on from between two rounds, under names that start 'phase/'.

        That is its generators and the episodes under way. With None, a stop loses the iteration.
        """
        return None

    def restore_in_phase(self, read: Reader) -> None:  # noqa: B027
        """Takes back `state_in_phase`."""

    @property
    def has_learned(self) -> bool:
        """False while it is in its warm-up."""
        return True

    def prepare(self) -> None:  # noqa: B027
        """Does any slow set-up, such as tracing, once every setting has been accepted."""

    def check_finite(self) -> None:  # noqa: B027
        """Raises RunError if learning has diverged."""

    def action_ranking(self, measure: risk.RiskMeasure | None = None) -> risk.RiskMeasure:
        """What picks an action from `returns`, under the agent's risk measure or another."""
        return measure or risk.Mean()

    def predictor(self, measure: risk.RiskMeasure | None = None) -> Predictor:
        """`returns` and the values that choose an action, in one call that an agent may compile.

        Given a `measure`, the values are that measure of the returns, and not the agent's own.
        """
        ranking = self.action_ranking(measure)

        def predict(states: np.ndarray) -> tuple[Distribution, np.ndarray]:
            returns = self.returns(states)
            return returns, np.asarray(ranking(returns))

        return predict

    def as_tensorflow(self) -> tuple[Callable[[tf.Tensor], Distribution], list[tf.Variable]]:
        """For an export: `returns` in TensorFlow's ops, and the variables that they read."""
        raise ConfigError(f"{type(self).__name__} cannot be exported: it has no as_tensorflow.")

    def assessment(
        self, measure: risk.RiskMeasure | None = None
    ) -> tuple[Assessment, list[tf.Variable]]:
        """For an export: `predictor` in TensorFlow's ops, and the variables that it reads."""
        returns_of, variables = self.as_tensorflow()
        return ranked(returns_of, self.action_ranking(measure)), variables

    def first_stock(self, state: tf.Tensor) -> tf.Tensor:
        """If it `needs_rewards`: the stock with which to start from a first observation [F, 1]."""
        raise NotImplementedError

    # Dopamine's interface, for one environment.

    def begin_episode(self, observation: np.ndarray) -> int:
        return self._next_action(observation, starts=True)

    def step(self, reward: float | np.ndarray, observation: np.ndarray) -> int:
        self.observe(Outcomes([reward], [observation], [False], [False]))
        self.earn([0], [reward])
        return self._next_action(observation, starts=False)

    def end_episode(
        self,
        reward: float | np.ndarray,
        terminal: bool = True,
        observation: np.ndarray | None = None,
    ) -> None:
        """A time-out is `terminal=False`; its last step is learned only given `observation`."""
        self.observe(Outcomes([reward], [observation], [True], [terminal]))

    def bundle_and_checkpoint(self, checkpoint_dir: str, iteration_number: int) -> Arrays:
        """For Dopamine's stock Runner, which pickles what this returns."""
        return self.state()

    def unbundle(self, checkpoint_dir: str, iteration_number: int, bundle: Arrays | None) -> bool:
        if bundle is None:
            return False
        if _weight_shapes(bundle) != _weight_shapes(self.state()):
            raise ConfigError(
                f"The weights in {checkpoint_dir} are another network's. Put the run's settings "
                "back, or use another base_dir."
            )
        self.restore(reader_of(bundle))
        return True

    def _next_action(self, observation: np.ndarray, starts: bool) -> int:
        if not self.eval_mode:
            self.learn()
        return int(self.act(np.asarray(observation)[None], [starts])[0])


def ranked(
    returns_of: Callable[[tf.Tensor], Distribution], ranking: risk.RiskMeasure
) -> Assessment:
    def assess(states: tf.Tensor) -> tuple[Distribution, tf.Tensor]:
        returns = returns_of(states)
        return returns, ranking(returns)

    return assess


def _weight_shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in arrays.items() if name.startswith(WEIGHTS)}
