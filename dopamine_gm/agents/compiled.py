"""Functions of arrays, traced once and called with little overhead."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.agents.interface import Assessment, Predictor


def trace(
    function: Callable, spec: tf.TensorSpec, jit_compile: bool, *others: tf.TensorSpec
) -> Any:
    compiled = tf.function(function, [spec, *others], autograph=False, jit_compile=jit_compile)
    return compiled.get_concrete_function()


def call(traced: Any, array: np.ndarray, *others: np.ndarray) -> Any:
    """The arrays must have the traced shapes and dtypes."""
    # The public call binds and checks its arguments, which costs as much as a small action.
    return traced._call_flat([tf.constant(x) for x in (array, *others)], traced.captured_inputs)


def part(function: Callable, jit_compile: bool = True) -> Callable:
    """One XLA program within a traced function that is not itself compiled."""
    return tf.function(function, jit_compile=True, autograph=False) if jit_compile else function


class Function:
    """Traces itself for each shape at its first use, and runs on one device.

    Any arrays after the first must have shapes that follow from its own.
    XLA must trace and call a function of some variables on those variables' own device.
    """

    def __init__(self, function: Callable, device: str, jit_compile: bool = True) -> None:
        self._function, self._device, self._jit_compile = function, device, jit_compile
        self._traces: dict[tuple[tuple[int, ...], int], Any] = {}

    def traced(self, shape: tuple[int, ...], dtype: Any, *others: np.ndarray) -> Any:
        if (key := (shape, len(others))) not in self._traces:
            with tf.device(self._device):
                spec = tf.TensorSpec(shape, dtype)
                more = [tf.TensorSpec(x.shape, x.dtype) for x in others]
                self._traces[key] = trace(self._function, spec, self._jit_compile, *more)
        return self._traces[key]

    def __call__(self, array: np.ndarray, *others: np.ndarray) -> Any:
        traced = self.traced(array.shape, array.dtype, *others)
        with tf.device(self._device):
            return call(traced, array, *others)


def predictor(assess: Assessment, device: str) -> Predictor:
    """One compiled call for some returns and their values."""
    function = Function(assess, device)

    def with_numpy_values(*inputs: np.ndarray) -> tuple[Any, np.ndarray]:
        returns, values = function(*inputs)
        return returns, values.numpy()

    return with_numpy_values
