"""The shape of the default network, which our agents and the bundled ones share."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import gin

from dopamine_gm.errors import ConfigError, check_choice, check_flag, check_integer, check_number

# With its target copy and Adam's moments, a network of this size takes 8 GB.
MAX_WEIGHTS = 500_000_000


@gin.configurable
@dataclasses.dataclass
class Torso:
    """The layers below the head, for every agent. The default is Dopamine's Atari network.

    Attributes:
        convolutions: (filters, size, stride) of each; a ReLU follows it.
        hidden_units: the width of each dense ReLU layer after them.
        input_scale: observations are divided by this.
        channels_first: whether images are [channels, height, width]. None takes them so if the
            first side is the shortest, and is at most 4 or the other two are equal.
        padding: of the convolutions: 'same', as in Dopamine, or 'valid' for none.
        layer_norm: normalises each hidden dense layer before its ReLU.
        dueling: splits each raw output into the state's part and the action's.
    """

    convolutions: Sequence[Sequence[int]] = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    hidden_units: Sequence[int] = (512,)
    input_scale: float = 255.0
    channels_first: bool | None = None
    padding: str = "same"
    layer_norm: bool = False
    dueling: bool = False

    def __post_init__(self) -> None:
        try:
            self.convolutions = tuple((f, size, stride) for f, size, stride in self.convolutions)
            self.hidden_units = tuple(self.hidden_units)
        except TypeError, ValueError:
            raise ConfigError(
                "Torso.convolutions must be a list of (filters, size, stride), and "
                "Torso.hidden_units a list of widths, such as [(16, 3, 1)] and [128]."
            ) from None
        for number in itertools.chain(*self.convolutions, self.hidden_units):
            check_integer("Each size in Torso", number)
        check_number("Torso.input_scale", self.input_scale)
        if self.channels_first is not None:
            check_flag("Torso.channels_first", self.channels_first)
        check_choice("Torso.padding", self.padding, ("same", "valid"))
        check_flag("Torso.layer_norm", self.layer_norm)
        check_flag("Torso.dueling", self.dueling)
        if self.layer_norm and not self.hidden_units:
            raise ConfigError("Torso.layer_norm needs a layer to normalise in Torso.hidden_units.")

    def option_names(self) -> tuple[str, ...]:
        """How its options show in a method's name."""
        unpadded = self.padding == "valid" and bool(self.convolutions)
        chosen = {"Unpadded": unpadded, "LayerNorm": self.layer_norm, "Dueling": self.dueling}
        return tuple(name for name, is_on in chosen.items() if is_on)

    def is_channels_first(self, observation_shape: Sequence[int]) -> bool:
        if len(observation_shape) != 3:
            return False
        first, *sides = observation_shape
        guess = first < min(sides) and (first <= 4 or sides[0] == sides[1])
        return guess if self.channels_first is None else self.channels_first

    def moves_channels(self, observation_shape: Sequence[int]) -> bool:
        """Whether the first axis must go last, as the convolutions want it."""
        return bool(self.convolutions) and self.is_channels_first(observation_shape)

    def image_shape(self, observation_shape: Sequence[int], stack_size: int) -> list[int]:
        """A state's height, width and channels, with the stack folded into the last."""
        height, width = observation_shape[self.is_channels_first(observation_shape) :][:2]
        return [height, width, math.prod(observation_shape) * stack_size // (height * width)]

    def check(
        self, observation_shape: Sequence[int], stack_size: int = 1, outputs: int = 1
    ) -> None:
        if self.convolutions and len(observation_shape) not in (2, 3):
            raise ConfigError(
                f"Convolutions need images, but observations have shape {observation_shape}. "
                "Set Torso.convolutions = [], or start from gin_configs/gymnasium."
            )
        *hidden, (features, _) = self.kernel_shapes(observation_shape, stack_size)
        if (count := sum(map(math.prod, hidden)) + features * outputs) > MAX_WEIGHTS:
            raise ConfigError(
                f"Torso.hidden_units and Torso.convolutions give the network {count:,} weights, "
                f"and the limit is {MAX_WEIGHTS:,}. Make them smaller."
            )

    def kernel_shapes(self, observation_shape: Sequence[int], stack_size: int) -> list[list[int]]:
        shapes = []
        features = math.prod(observation_shape) * stack_size
        if self.convolutions:
            height, width, channels = self.image_shape(observation_shape, stack_size)
            for filters, size, stride in self.convolutions:
                shapes.append([size, size, channels, filters])
                lost = size - 1 if self.padding == "valid" else 0
                if min(height, width) <= lost:
                    raise ConfigError(
                        f"Torso.padding is 'valid', and a filter of size {size} does not fit its "
                        f"input of {height} by {width}. Use 'same', or smaller Torso.convolutions."
                    )
                height, width = (-(-(side - lost) // stride) for side in (height, width))
                channels = filters
            features = height * width * channels
        for units in self.hidden_units:
            shapes.append([features, units])
            features = units
        return [*shapes, [features, 0]]
