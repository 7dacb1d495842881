"""Between the task's own units, which the replay and the user see, and those of the network."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm.acting.statistics import RunningStatistics
from dopamine_gm.basics.arrays import WEIGHTS, Arrays, Reader
from dopamine_gm.distributions import Distribution
from dopamine_gm.errors import ConfigError, check_flag, check_number


@gin.configurable
@dataclasses.dataclass
class Units:
    """How every agent, ours or bundled, rescales a task. By default it does not.

    Attributes:
        return_scale: the network learns returns divided by this. 'auto' takes it from the rewards
            of the warm-up, or else from the first reward after it.
        normalize_observations: centres and scales each feature, by the warm-up's statistics.
    """

    return_scale: float | str = 1.0
    normalize_observations: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.return_scale, str):
            check_number("Units.return_scale", self.return_scale)
        elif self.return_scale != "auto":
            raise ConfigError(
                f"Units.return_scale must be 'auto' or a number, not {self.return_scale!r}."
            )
        check_flag("Units.normalize_observations", self.normalize_observations)


class Scaling:
    """An agent's `Units`. Once learning has started they stay fixed, and count among its weights.

    Attributes:
        is_active: false if it changes nothing, and stores nothing.
        values: the `scale` of returns, and each feature's `offset` and `spread`.
        variables: the same for compiled code, on the device that was current when it was built.
    """

    def __init__(
        self, units: Units, observation_shape: Sequence[int], reward_shape: tuple[int, ...] = ()
    ) -> None:
        self.is_active = units.return_scale != 1 or units.normalize_observations
        self._normalizes, self._reward_shape = units.normalize_observations, reward_shape
        shape = tuple(observation_shape) if self._normalizes else ()
        is_auto = units.return_scale == "auto"
        self.values = {
            "scale": np.array(1 if is_auto else units.return_scale, np.float32),
            "offset": np.zeros((*shape, 1), np.float32),
            "spread": np.ones((*shape, 1), np.float32),
        }
        self.variables = {name: tf.Variable(x) for name, x in self.values.items() if self.is_active}
        # Whether the scale, and the features' statistics, have yet to be found.
        self._pending = np.array([is_auto, self._normalizes])
        self._seen = RunningStatistics(shape)

    @property
    def scale(self) -> float | None:
        """None until it has been found."""
        return None if self._pending[0] else float(self.values["scale"])

    def note(self, observations: np.ndarray, rewards: Sequence[Any]) -> None:
        """Takes a round of training: observations [N, *observation], and what acting there paid."""
        if self._pending[0]:
            self._seen.add_rewards(rewards)
        if self._pending[1]:
            self._seen.add_observations(observations)

    def settle(self) -> None:
        """Call before each update. Until a first reward, every target is 0 at any scale."""
        if self._pending[0] and (scale := self._seen.return_scale()):
            self.values["scale"][...], self._pending[0] = scale, False
            self._publish()
        if self._pending[1]:
            self.values["offset"][..., 0], self.values["spread"][..., 0] = (
                self._seen.normalization()
            )
            self._pending[1] = False
            self._publish()

    def states(self, states: Any) -> Any:
        """Normalises an array or a tensor of shape [..., *observation, stack]."""
        if not self._normalizes:
            return states
        cast, known = (
            (tf.cast, self.variables) if tf.is_tensor(states) else (np.asarray, self.values)
        )
        return (cast(states, np.float32) - known["offset"]) / known["spread"]

    def down(self, rewards: tf.Tensor) -> tf.Tensor:
        return rewards / self.variables["scale"] if self.is_active else rewards

    def up(self, returns: Distribution) -> Distribution:
        """In the task's units."""
        if not self.is_active:
            return returns
        return returns.affine(np.zeros(self._reward_shape), self.variables["scale"].value())

    def support(self, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        """In the task's units, once those are known."""
        return (ends[0] * self.scale, ends[1] * self.scale) if ends and self.scale else None

    def state(self) -> Arrays:
        if not self.is_active:
            return {}
        kept = self.values | {"pending": self._pending}
        surveyed = {f"survey/{name}": array for name, array in self._seen.arrays.items()}
        return {f"{WEIGHTS}units/{name}": array for name, array in kept.items()} | surveyed

    def restore(self, read: Reader, weights_only: bool) -> None:
        for name, array in self.state().items():
            if name.startswith(WEIGHTS) or not weights_only:
                read(name, out=array)
        self._publish()

    def _publish(self) -> None:
        for name, variable in self.variables.items():
            variable.assign(self.values[name].copy())
