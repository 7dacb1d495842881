"""Packs a batch into one array of bytes, so that it reaches the device in one transfer."""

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
    order = [0, *range(2, like.states[0].frames.ndim), 1]
    states = {t: x._replace(frames=tf.transpose(x.frames, order)) for t, x in steps.states.items()}
    return steps._replace(states=states), draws


def _parts(steps: Steps, draws: np.ndarray | None) -> list[np.ndarray | None]:
    """Frames go as [B, stack, *observation], which is how a replay holds them in memory."""
    states = (steps.states[time] for time in sorted(steps.states))
    last = steps.states[0].frames.ndim - 1
    order = [0, last, *range(1, last)]
    return [*(y for x in states for y in (x.frames.transpose(order), *x[1:])), *steps[1:], draws]
