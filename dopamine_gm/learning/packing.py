"""Packs a batch into one array of bytes, so that it reaches the device in one transfer."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.experience.steps import Steps


def pack(steps: Steps, draws: np.ndarray | None) -> np.ndarray:
    parts = _parts(steps, draws)
    return np.concatenate([np.ravel(part).view(np.uint8) for part in parts if part is not None])


def unpack(packed: tf.Tensor, like: Steps, draws: np.ndarray | None) -> tuple[Steps, tf.Tensor]:
    """What `pack` was given, as tensors. `like` and `draws` are examples of it."""
    tensors, start = [], 0
    for part in _parts(like, draws):
        if part is not None:
            own, start = packed[start : start + part.nbytes], start + part.nbytes
            own = tf.reshape(own, [-1, part.itemsize]) if part.itemsize > 1 else own
            part = tf.reshape(tf.bitcast(own, part.dtype), part.shape)
        tensors.append(part)
    steps, draws = tf.nest.pack_sequence_as((like, draws), tensors)
    if _is_from_a_replay(like):
        order = [0, *range(2, like.states[0].frames.ndim), 1]
        steps = _transposed(steps, lambda frames: tf.transpose(frames, order))
    return steps, draws


def _parts(steps: Steps, draws: np.ndarray | None) -> list[np.ndarray | None]:
    """A replay's frames go as [B, stack, *observation], which is how it holds them in memory."""
    if _is_from_a_replay(steps):
        last = steps.states[0].frames.ndim - 1
        steps = _transposed(steps, lambda frames: frames.transpose(0, last, *range(1, last)))
    return tf.nest.flatten((steps, draws))


def _is_from_a_replay(steps: Steps) -> bool:
    return steps.states[0].outputs is None


def _transposed(steps: Steps, transpose: Callable[[Any], Any]) -> Steps:
    states = {time: x._replace(frames=transpose(x.frames)) for time, x in steps.states.items()}
    return steps._replace(states=states)
