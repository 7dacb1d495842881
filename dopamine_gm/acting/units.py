"""Between the task's own units, which the replay and the user see, and those of the network."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm.acting.state import Outcomes, State
from dopamine_gm.acting.statistics import RunningStatistics
from dopamine_gm.acting.survey import Survey
from dopamine_gm.acting.timeline import Timeline
from dopamine_gm.basics.arrays import WEIGHTS, Arrays, Reader
from dopamine_gm.distributions import Distribution
from dopamine_gm.errors import ConfigError, check_flag, check_integer, check_number

STEP_FEATURES = 2
TYPICAL_RETURN = 8.0  # in units that follow the task
_GROWTH = 1.1  # Those are looked at again when the steps so far have grown by this factor,
_TOO_FAR = 2.0  # and each is replaced if it is off by this one.
_USUAL = 5.0  # An input beyond this grows only as its logarithm.
_FLOAT32_RESOLVES = 1000  # a feature whose centre is within this many of its spreads from 0


@gin.configurable
@dataclasses.dataclass
class Units:
    """How every agent, ours or bundled, rescales a task. By default it does not.

    Attributes:
        return_scale: the network learns returns divided by this. 'auto' takes it from the task.
        normalize_observations: centres and scales each feature.
        centre_observations: only subtracts each feature's mean. That removes a picture's still
            background, and keeps all its pixels on one scale.
        follow_steps: for this many steps of training the units follow the task, and 'auto' makes
            a typical episode's return 8 units. With 0 the warm-up fixes them, and 'auto' makes a
            typical reward 1 unit.
    """

    return_scale: float | str = 1.0
    normalize_observations: bool = False
    centre_observations: bool = False
    follow_steps: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.return_scale, str):
            check_number("Units.return_scale", self.return_scale)
        elif self.return_scale != "auto":
            raise ConfigError(
                f"Units.return_scale must be 'auto' or a number, not {self.return_scale!r}."
            )
        check_flag("Units.normalize_observations", self.normalize_observations)
        check_flag("Units.centre_observations", self.centre_observations)
        check_integer("Units.follow_steps", self.follow_steps, 0)


@dataclasses.dataclass(eq=False)
class Scaling:
    """An agent's `Units`, which count among its weights.

    Attributes:
        is_active: false if it changes nothing, and stores nothing.
        timeline: is there if the network `sees_step`.
        values: the `scale` of returns, each feature's `offset` and `spread`, and with a timeline
            the `length` that steps are divided by. If they follow the task, an episode's
            `mean_length` is there too.
        variables: the same for compiled code, on the device that was current when it was built.
    """

    units: Units
    observation_shape: Sequence[int]
    reward_shape: tuple[int, ...] = ()
    observation_dtype: Any = np.float32
    gamma: float = 1.0
    sees_step: bool = False

    def __post_init__(self) -> None:
        units, is_auto = self.units, self.units.return_scale == "auto"
        self._normalizes = units.normalize_observations or units.centre_observations
        rescales = units.return_scale != 1 or self._normalizes
        self.is_active = rescales or self.sees_step or bool(units.follow_steps)
        self.timeline = Timeline(self.observation_shape) if self.sees_step else None
        shape = tuple(self.observation_shape) if self._normalizes else ()
        self.values = {
            "scale": np.array(1 if is_auto else units.return_scale, np.float32),
            "offset": np.zeros((*shape, 1), _precision(self.observation_dtype)),
            "spread": np.ones((*shape, 1), np.float32),
        } | ({"length": np.ones((), np.float32)} if self.timeline else {})
        if units.follow_steps:
            self.values["mean_length"] = np.zeros((), np.float32)
        self.variables = {name: tf.Variable(x) for name, x in self.values.items() if self.is_active}
        # Whether the scale, and the features' statistics, have yet to be found.
        self._pending = np.array([is_auto, self._normalizes])
        self._warm_up = None if units.follow_steps else RunningStatistics(shape)
        sampled = shape if self._normalizes else None
        self._survey = (
            None if self._warm_up else Survey(sampled, self.observation_dtype, self.gamma)
        )
        self._next_look = np.zeros((), int)

    @property
    def scale(self) -> float | None:
        """None until it has been found."""
        return None if self._pending[0] else float(self.values["scale"])

    @property
    def suits_totals(self) -> bool:
        """Whether the scale is taken from whole episodes, and not from single rewards."""
        return self.units.return_scale == "auto" and bool(self.units.follow_steps)

    @property
    def is_following(self) -> bool:
        """Whether the units may still change with the task."""
        if not self._survey:
            return False
        return bool(self._pending.any()) or self._survey.steps < self.units.follow_steps

    @property
    def episode_length(self) -> Any:
        """For compiled code: the mean of recent ones, or 0 unless the units follow the task."""
        return self.variables.get("mean_length", 0.0)

    @property
    def settled_episode_length(self) -> float | None:
        """The last mean that was measured, once the units have stopped following the task."""
        has_settled = self._survey and not self.is_following
        return float(self.values["mean_length"]) if has_settled else None

    @property
    def needs_float64(self) -> bool:
        """Whether float32 would round away much of a feature's spread."""
        offset, spread = self.values["offset"], self.values["spread"]
        return offset.dtype == np.float64 and bool(np.any(abs(offset) > _FLOAT32_RESOLVES * spread))

    def note(self, observations: np.ndarray, steps: np.ndarray, outcomes: Outcomes) -> None:
        """Takes a round of training: observations [N, *observation], and what followed them."""
        if self.timeline:
            self.timeline.note(observations, steps)
        if self._survey and self.is_following:
            self._survey.note(observations, outcomes.rewards, outcomes.ends)
        if self._warm_up and self._pending[0]:
            self._warm_up.add_rewards(outcomes.rewards)
        if self._warm_up and self._pending[1]:
            self._warm_up.add_observations(observations)

    def settle(self) -> None:
        """Call before each update. Until a first reward, every target is 0 at any scale."""
        if self._warm_up and (self._pending.any() or self._has_outgrown_length):
            self._adopt(self._warm_up.return_scale(), self._warm_up)
        elif self._survey and self.is_following and self._survey.steps >= self._next_look:
            self._next_look[...] = _GROWTH * self._survey.steps
            self.values["mean_length"][...] = self._survey.mean_length_since_asked()
            typical = self._survey.typical_return()
            self._adopt(typical and typical / TYPICAL_RETURN, self._survey)

    def states(self, states: Any) -> Any:
        """Normalises an array or a tensor of shape [..., *observation, stack], into float32."""
        if not self._normalizes:
            return states
        cast, known = self._for(states)
        is_wide = states.dtype == np.float64 and self.values["offset"].dtype == np.float64
        precision = np.float64 if is_wide else np.float32
        centred = cast(cast(states, precision) - cast(known["offset"], precision), np.float32)
        scaled = centred / known["spread"]
        return _tamed(scaled) if self._survey and self.units.normalize_observations else scaled

    def with_step(self, state: State) -> State:
        """If the network sees the step and the state has none, the timeline's guess at it."""
        if not self.timeline or state.step is not None:
            return state
        return state._replace(step=self.timeline.earliest(state.frames[..., -1]))

    def step_features(self, steps: Any) -> Any:
        """For an array or a tensor of any shape, with one more axis of `STEP_FEATURES`."""
        cast, known = self._for(steps)
        shares = cast(steps, np.float32)[..., None] / known["length"]
        # The root tells apart the first steps of a task whose longest episode is far from typical.
        return _tamed(4 * shares ** np.array([1, 0.5], np.float32) - 2)

    def return_unit(self, like: Any) -> Any:
        """The network's unit in the task's, to go with an array or a tensor."""
        return self._for(like)[1]["scale"] if self.is_active else 1.0

    def down(self, rewards: tf.Tensor) -> tf.Tensor:
        return rewards / self.variables["scale"] if self.is_active else rewards

    def up(self, returns: Distribution) -> Distribution:
        """In the task's units."""
        if not self.is_active:
            return returns
        return returns.affine(np.zeros(self.reward_shape), self.variables["scale"].value())

    def support(self, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        """In the task's units, once those are known."""
        return (ends[0] * self.scale, ends[1] * self.scale) if ends and self.scale else None

    def state(self) -> Arrays:
        if not self.is_active:
            return {}
        return self._kept | self._surveyed | (self.timeline.state() if self.timeline else {})

    def restore(self, read: Reader, weights_only: bool) -> None:
        if not self.is_active:
            return
        for name, array in self._kept.items():
            read(name, out=array)
        if self.timeline:
            self.timeline.restore(read)
        if not weights_only:
            arrays = (self._survey or self._warm_up).arrays  # type: ignore[union-attr]
            arrays |= {name: np.array(read(f"survey/{name}")) for name in arrays}
        if self._survey and not weights_only:
            read("survey/next_look", out=self._next_look)
        self._publish()

    @property
    def _kept(self) -> Arrays:
        kept = self.values | {"pending": self._pending}
        return {f"{WEIGHTS}units/{name}": array for name, array in kept.items()}

    @property
    def _surveyed(self) -> Arrays:
        arrays = (self._survey or self._warm_up).arrays  # type: ignore[union-attr]
        arrays = arrays | ({"next_look": self._next_look} if self._survey else {})
        return {f"survey/{name}": array for name, array in arrays.items()}

    @property
    def _has_outgrown_length(self) -> bool:
        return bool(self.timeline and self.timeline.length > _TOO_FAR * self.values["length"])

    def _adopt(self, scale: float | None, seen: Survey | RunningStatistics) -> None:
        """Takes each unit that has yet to be found, or that follows the task and is far off."""
        values, follows = self.values, bool(self._survey)
        is_free = self._pending[0] or self.suits_totals
        if scale and is_free and (self._pending[0] or _is_far(scale, values["scale"])):
            values["scale"][...], self._pending[0] = scale, False
        if self._pending[1] or (follows and self._normalizes):
            offset, spread = values["offset"][..., 0], values["spread"][..., 0]
            found = seen.normalization() if self.units.normalize_observations else (seen.means, 1)
            is_off = (
                self._pending[1] | _is_far(found[1], spread) | (abs(found[0] - offset) > spread)
            )
            offset[...], spread[...] = (
                np.where(is_off, found[0], offset),
                np.where(is_off, found[1], spread),
            )
            self._pending[1] = False
        if self.timeline and self._has_outgrown_length:
            values["length"][...] = self.timeline.length
        self._publish()

    def _for(self, given: Any) -> tuple[Any, Any]:
        """The function that casts it, and the units in its own form."""
        return (tf.cast, self.variables) if tf.is_tensor(given) else (np.asarray, self.values)

    def _publish(self) -> None:
        for name, variable in self.variables.items():
            variable.assign(self.values[name].copy())


def _precision(dtype: Any) -> type:
    return np.float64 if np.dtype(dtype) == np.float64 else np.float32


def _is_far(found: Any, held: Any) -> Any:
    return (found > _TOO_FAR * held) | (held > _TOO_FAR * found)


def _tamed(x: Any) -> Any:
    """So that a value far outside all that was seen cannot swamp the other inputs."""
    math = tf.math if tf.is_tensor(x) else np
    usual = math.minimum(math.maximum(x, -_USUAL), _USUAL)
    return usual * (1 + math.log(math.maximum(abs(x) / _USUAL, 1.0)))
