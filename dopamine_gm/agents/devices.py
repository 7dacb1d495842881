"""Chooses TensorFlow's device."""

import contextlib
import re

import tensorflow as tf

from dopamine_gm.errors import ConfigError


def allocate_on_demand() -> None:
    """Stops TensorFlow from taking a whole GPU's memory at its first use."""
    # Raised if the user's own code has started the GPU, whose setting then stands.
    with contextlib.suppress(RuntimeError):
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)


def select(requested: str | None) -> str:
    """A name such as '/GPU:0'. None takes the first GPU if there is one."""
    allocate_on_demand()
    present = [
        f"/{kind}:{index}"
        for kind in ("GPU", "CPU")
        for index in range(len(tf.config.get_visible_devices(kind)))
    ]
    if requested is None:
        return present[0]
    match = re.fullmatch(r"/?(?:device:)?([a-z]+)(?::(\d+|\*))?", str(requested), re.IGNORECASE)
    name = match and f"/{match[1].upper()}:{(match[2] or '0').replace('*', '0')}"
    if name not in present:
        raise ConfigError(
            f"tf_device is {requested!r}, but TensorFlow sees only {', '.join(present)}. "
            "Leave tf_device unset to use what is there. A GPU needs the package's gpu extra."
        )
    return str(name)


def describe(name: str) -> str:
    kind, index = name[1:].split(":")
    device = tf.config.get_visible_devices(kind)[int(index)]
    model = tf.config.experimental.get_device_details(device).get("device_name")
    return f"{name[1:]} ({model})" if model else name[1:]
