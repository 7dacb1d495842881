"""Chooses and describes devices."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

import jax
import tensorflow as tf
from tensorflow.python.util import _pywrap_determinism, _pywrap_util_port

from dopamine_gm.errors import ConfigError, RunError, is_from_task
from dopamine_gm.machine import cpu, nvidia


def allocate_on_demand() -> None:
    """Stops TensorFlow from taking a whole GPU's memory at its first use."""
    # Raised if the user's own code has started the GPU, whose setting then stands.
    with contextlib.suppress(RuntimeError):
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)


def share_gpu_with_jax() -> None:
    """Both libraries start in one process, so neither may take the whole GPU."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    allocate_on_demand()


def leave_gpus_alone() -> None:
    """For the rest of this process. TensorFlow and JAX would each start CUDA at their first use."""
    # Raised if the user's own code has started the GPU already.
    with contextlib.suppress(RuntimeError):
        tf.config.set_visible_devices([], "GPU")
    jax.config.update("jax_platforms", "cpu")


def ask_for_determinism() -> None:
    os.environ["XLA_FLAGS"] = f"{os.getenv('XLA_FLAGS', '')} --xla_gpu_deterministic_ops=true"
    tf.config.experimental.enable_op_determinism()


def is_deterministic() -> bool:
    return bool(_pywrap_determinism.is_enabled())


@contextlib.contextmanager
def determinism_restored() -> Iterator[None]:
    """Undoes `ask_for_determinism` afterwards, for a caller whose process goes on."""
    was_on, flags = is_deterministic(), os.environ.get("XLA_FLAGS")
    try:
        yield
    finally:
        _pywrap_determinism.enable(was_on)
        os.environ.pop("XLA_FLAGS", None)
        os.environ.update({} if flags is None else {"XLA_FLAGS": flags})


def select(requested: str | None) -> str:
    """A name such as '/GPU:0'. None takes the first GPU if there is one."""
    allocate_on_demand()
    present = [
        f"/{kind}:{index}"
        for kind in ("GPU", "CPU")
        for index in range(len(tf.config.list_logical_devices(kind)))
    ]
    if requested is None:
        return present[0]
    match = re.fullmatch(r"/?(?:device:)?([a-z]+)(?::(\d+|\*))?", str(requested), re.IGNORECASE)
    name = match and f"/{match[1].upper()}:{(match[2] or '0').replace('*', '0')}"
    if name not in present:
        raise ConfigError(
            f"tf_device is {requested!r}, but TensorFlow sees only {', '.join(present)}. "
            "Leave tf_device unset to use what is there."
            + (f" {nvidia.why_unusable('TensorFlow')}" if "GPU" in str(name) else "")
        )
    return str(name)


def describe(name: str) -> str:
    kind, index = name[1:].split(":")
    physical = tf.config.get_visible_devices(kind)
    # One physical device may have been split into several.
    device = physical[min(int(index), len(physical) - 1)]
    model = tf.config.experimental.get_device_details(device).get("device_name")
    return f"{name[1:]} ({model})" if model else name[1:]


def describe_jax(device: Any) -> str:
    model = "" if device.platform == "cpu" else f" ({device.device_kind})"
    return f"{device.platform.upper()}:{device.id}{model}"


def uses_onednn() -> bool:
    return bool(_pywrap_util_port.IsMklEnabled())


def xla_multiplies_fast() -> bool:
    """Without AVX-512, oneDNN is the faster for a large dense layer (docs/performance.md)."""
    return not uses_onednn() or cpu.has_avx512()


def allows_tf32(device: str, library_allows: bool) -> bool:
    """Whether a GPU from Ampere on may round float32 factors to 10 bits, as it does by default."""
    return "GPU" in device and library_allows and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"


@contextlib.contextmanager
def tf32_switched(is_on: bool) -> Iterator[None]:
    """XLA reads the switch as it compiles, which is at a program's first call."""
    settings = tf.config.experimental
    was_on = settings.tensor_float_32_execution_enabled()
    settings.enable_tensor_float_32_execution(is_on)
    try:
        yield
    finally:
        settings.enable_tensor_float_32_execution(was_on)


@contextlib.contextmanager
def without_tf32(device: str) -> Iterator[None]:
    """As `tf.device`, with products in full float32."""
    with tf32_switched(False), tf.device(device):
        yield


@contextlib.contextmanager
def memory_errors() -> Iterator[None]:
    """Turns NumPy's, TensorFlow's and JAX's ways of running out of memory into one line."""
    try:
        yield
    except Exception as error:
        said = str(error)
        exhausted = (
            isinstance(error, tf.errors.ResourceExhaustedError) or "RESOURCE_EXHAUSTED" in said
        )
        if is_from_task(error) or not (exhausted or isinstance(error, MemoryError)):
            raise
        where = "GPU" if exhausted and "GPU" in select(None) + said.upper() else "machine"
        sizes = "batch_size" if where == "GPU" else "replay_capacity, batch_size"
        raise RunError(
            f"The {where} ran out of memory. Lower {sizes} or the network's size, or run fewer "
            "jobs on it at once."
        ) from error
