"""What the runner and the tools need from an agent, ours or anyone's."""

import abc
import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dopamine_gm import risk
from dopamine_gm.acting.predictor import InTensorFlow, Predictor
from dopamine_gm.acting.state import Outcomes
from dopamine_gm.basics.arrays import Arrays, Reader
from dopamine_gm.distributions import Distribution
from dopamine_gm.errors import ConfigError


@dataclasses.dataclass(frozen=True)
class AgentInfo:
    """The facts that records and tools use."""

    head_size: int  # the numbers that describe one action's return
    gamma: float  # the discount of the returns that it predicts
    stack_size: int = 1  # the observations in a state
    epsilon_eval: float = 0.0  # its share of random actions in evaluation
    warm_up: int = 0  # the steps before it starts to learn
    warm_up_setting: str = "min_replay_history"
    update_period: int = 4  # the steps between two updates, so that a timing can take whole ones
    has_learned: bool = True  # false while it is in that warm-up
    # The latest that it wrote for TensorBoard, which callbacks get too.
    figures: Mapping[str, float] = dataclasses.field(default_factory=dict)
    replay_bytes: int = 0  # the memory of its replay once full
    has_rollouts: bool = False  # whether it learns from its latest play alone
    parts: tuple[str, ...] = ()  # what its method's name adds to its title, such as ('Energy',)
    preference: np.ndarray | None = None  # for vector rewards, each objective's weight
    samples_returns: bool = False  # whether `returns` gives random draws, as IQN does
    device: str = "CPU:0"  # or such as 'GPU:0 (NVIDIA H100)'
    device_setting: str | None = None  # an argument of its own that chose the device, if one did
    library: str | None = None  # 'TensorFlow' or 'JAX', unless it never uses a GPU
    title: str | None = None  # replaces its registered title, as 'C51' does Rainbow's
    caveat: str | None = None  # why `returns` is not the distribution of the return, if it is not
    support: tuple[float, float] | None = None  # the least and the greatest return it can represent
    support_settings: str = ""  # the bindings that would widen that
    tf32: bool = False  # whether its device may multiply float32 numbers as TF32
    return_scale: float | None = None  # the unit in which it learns returns, once it has found one


class Agent(abc.ABC):
    """A round of training is `act`, `observe`, and one `learn` for each environment."""

    eval_mode: bool = False
    # On a task with masks, the runner sets this before `act`, and before an `observe` that ends an
    # episode: [N, actions] of bool, true for each action that an environment allows now.
    legal: np.ndarray | None = None
    # The runner's TensorBoard writer, while it trains.
    summary_writer: Any = None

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
        """Takes back `state`, or only the part that acting needs, from which it may also train."""

    def state_in_phase(self) -> Arrays | None:
        """What else it needs to go on from between two rounds, under names that start 'phase/'.

        That is its generators and the episodes under way. With None, a stop loses the iteration,
        and several environments drop their episodes at the end of each.
        """
        return None

    def restore_in_phase(self, read: Reader) -> None:  # noqa: B027
        """Takes back `state_in_phase`."""

    def as_tensorflow(self) -> InTensorFlow:
        """For an export: `returns` in TensorFlow's ops, and the variables that they read."""
        raise ConfigError(f"{type(self).__name__} cannot be exported: it has no as_tensorflow.")

    def predictor(self, measure: risk.RiskMeasure | None = None) -> Predictor:
        """What the tools act by: under the agent's own risk measure, or under another."""
        return Predictor(self.returns, measure or risk.Mean(), self.as_tensorflow)

    def learning_in_background(self) -> contextlib.AbstractContextManager[None]:
        """Entered while several environments train. `learn` may then return before it is done."""
        return contextlib.nullcontext()
