"""A second head, which predicts the real return whatever the first is trained towards."""

import dataclasses

import gin

from dopamine_gm.errors import check_integer

MAX_HORIZON = 1000


@gin.configurable
@dataclasses.dataclass
class Forecast:
    """Learns r₁ + ... + γⁿ⁻¹ rₙ + γⁿ F(sₙ, a*), where the first head chooses a*.

    It is a second last layer on the same hidden features. No gradient of its own reaches them, and
    it never chooses an action.

    Attributes:
        horizon: n. More steps lean less on the agent's own errors, and more on old behaviour.
    """

    horizon: int = 10

    def __post_init__(self) -> None:
        check_integer("Forecast.horizon", self.horizon, 1, MAX_HORIZON)
