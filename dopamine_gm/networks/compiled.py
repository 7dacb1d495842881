"""Functions of arrays, traced once and called with little overhead."""

import contextlib
import copy
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from dopamine_gm.networks import devices

# Gives the context in which a function is traced and called, such as `tf.device`.
Placement = Callable[[], contextlib.AbstractContextManager]


class Program:
    """A traced function, registered with TensorFlow under a hash of what it computes.

    XLA keeps all that it has compiled for as long as the process lasts, by the function's name
    (tensorflow/tensorflow#64170). Under this name, a later run or policy with the same settings
    takes the earlier one's program, and costs neither memory nor time to compile.
    """

    def __init__(self, traced: Any) -> None:
        self.traced, self._captured = traced, traced.captured_inputs
        library = {f.signature.name: f for f in traced.graph.as_graph_def().library.function}
        self._name = _register(traced.function_def, library).encode()

    def __call__(self, *arrays: np.ndarray) -> Any:
        """The arrays must have the traced shapes and dtypes."""
        # The public call binds and checks its arguments, which costs as much as a small action.
        inputs, kind = [*map(tf.constant, arrays), *self._captured], self.traced.function_type
        outputs = context.context().call_function(self._name, inputs, len(kind.flat_outputs))
        return kind.pack_output(outputs or [])


def _register(original: Any, library: dict[str, Any]) -> str:
    """Gives the new name of a function's definition, after renaming those that it calls."""
    definition = copy.deepcopy(original)
    for node in definition.node_def:
        for value in node.attr.values():
            for callee in [value.func] if value.HasField("func") else value.list.func:
                callee.name = _register(library[callee.name], library)
    definition.signature.name = ""
    # These two change what XLA makes of the same definition.
    modes = devices.is_deterministic(), tf.config.experimental.tensor_float_32_execution_enabled()
    content = definition.SerializeToString(deterministic=True) + bytes(modes)
    definition.signature.name = name = f"program_{hashlib.sha256(content).hexdigest()}"
    if not context.context().has_function(name):
        context.context().add_function_def(definition)
    return name


def part(function: Callable, jit_compile: bool = True) -> Callable:
    """One XLA program within a traced function that is not itself compiled."""
    return tf.function(function, jit_compile=True, autograph=False) if jit_compile else function


class Function:
    """A function of arrays on one device, which traces itself for each shape at its first use.

    The first array's shape must decide those of the others, any of which may be None.
    """

    def __init__(self, function: Callable, placed: Placement, jit_compile: bool = True) -> None:
        self._function, self._placed, self._jit_compile = function, placed, jit_compile
        self._programs: dict[tuple[Any, ...], Program] = {}

    def program(self, *arrays: Any) -> Program:
        """For arrays like these."""
        if (key := (arrays[0].shape, *(x is None for x in arrays))) not in self._programs:
            specs = [None if x is None else tf.TensorSpec(x.shape, x.dtype) for x in arrays]
            traceable = tf.function(self._function, autograph=False, jit_compile=self._jit_compile)
            # XLA must trace and call a function of some variables on those variables' own device.
            with self._placed():
                self._programs[key] = Program(traceable.get_concrete_function(*specs))
        return self._programs[key]

    def __call__(self, *arrays: Any) -> Any:
        program = self.program(*arrays)
        with self._placed():
            return program(*(x for x in arrays if x is not None))
