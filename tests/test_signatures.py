"""Python evaluates annotations late, so users' may name things that are never imported."""

import functools
from typing import TYPE_CHECKING

import gin
import keras
import pytest

from dopamine_gm.config import usage
from dopamine_gm.networks import keras_network
from dopamine_gm.trained import evaluation
from tests.risky_tasks import Corridor

if TYPE_CHECKING:
    from numpy.typing import NDArray


def goes_on_until(seen: NDArray, step: int, last: int = 5) -> int:
    return int(step < last)


class Annotated(Corridor):
    def reset(self, *, seed=None, options=None) -> tuple[NDArray, dict]:
        return super().reset(seed=seed)


@pytest.mark.parametrize("rule", [goes_on_until, functools.partial(goes_on_until, last=5)])
def test_such_a_rule_plays_such_a_task(rule):
    (found,) = evaluation.evaluate({"rule": rule}, 4, task=Annotated)
    assert found["mean"] == pytest.approx(5 * 0.01 - 0.02)


def test_such_a_function_has_its_defaults_read():
    def scaled(seen: NDArray, by: int = 3) -> NDArray:
        return by * seen

    assert usage.parameters(scaled)["by"].default == 3


def test_such_a_keras_layer_takes_its_bindings():
    @gin.configurable
    class AnnotatedLayer(keras.Layer):
        def __init__(self, gain: NDArray | float = 1.0):
            super().__init__()
            self.gain = gain

    keras_network.allow_gin_classes()
    gin.bind_parameter("AnnotatedLayer.gain", 2.0)
    assert AnnotatedLayer().gain == 2
