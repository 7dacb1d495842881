"""Functions of one array, traced once and called with little overhead."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf


def trace(function: Callable, spec: tf.TensorSpec, jit_compile: bool) -> Any:
    compiled = tf.function(function, [spec], autograph=False, jit_compile=jit_compile)
    return compiled.get_concrete_function()


def call(traced: Any, array: np.ndarray) -> Any:
    """`array` must have the traced shape and dtype."""
    # The public call binds and checks its arguments, which costs as much as a small action.
    return traced._call_flat([tf.constant(array)], traced.captured_inputs)
