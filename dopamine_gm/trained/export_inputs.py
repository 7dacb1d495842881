"""A task's own observations in TensorFlow, for an export that has no gymnasium beside it."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from dopamine_gm.environments import masks
from dopamine_gm.environments.info import TaskInfo
from dopamine_gm.environments.spaces import Entry, Flattener


def signatures(task: TaskInfo, dtype: Any) -> list[Any]:
    """Each form in which a batch of them may come."""
    if not task.flattener:
        return [tf.TensorSpec([None, *task.observation_shape], dtype)]
    if not task.flattener.left_out:
        return [_nested(task.flattener, False)]
    forms = [_nested(task.flattener, with_text) for with_text in (False, True)]
    return forms + [tf.nest.map_structure(_in_64_bits, form) for form in forms]


def _in_64_bits(spec: tf.TensorSpec | None) -> tf.TensorSpec | None:
    """As NumPy makes arrays of Python's numbers."""
    if spec is None or spec.dtype == tf.string:
        return spec
    return tf.TensorSpec(spec.shape, tf.float64 if spec.dtype.is_floating else tf.int64)


def _nested(flattener: Flattener, with_text: bool) -> Any:
    """Nested as the task nests them, but with every key as a string.

    What the agent does not see is None in a tuple and absent from a dict, unless it is text and
    `with_text` keeps it.
    """
    seen = {entry.path for entry in flattener.entries}

    def of(space: Any, path: tuple[Any, ...]) -> Any:
        if path in seen:
            return tf.TensorSpec([None, *space.shape], space.dtype)
        if isinstance(space, spaces.Tuple):
            return tuple(of(each, (*path, index)) for index, each in enumerate(space))
        if isinstance(space, spaces.Dict):
            found = {str(key): of(each, (*path, key)) for key, each in space.items()}
            return {key: spec for key, spec in found.items() if spec is not None}
        return tf.TensorSpec([None], tf.string) if with_text and space.dtype == str else None

    return of(flattener.space, ())


def flatten(flattener: Flattener, observations: Any, dtype: Any) -> tf.Tensor:
    """What the flattener gives, for a batch: shape [B, features]."""
    return tf.concat(
        [tf.cast(_flatten(entry, observations), dtype) for entry in flattener.entries], 1
    )


def _flatten(entry: Entry, observations: Any) -> tf.Tensor:
    space = entry.space
    given = functools.reduce(
        lambda part, key: part[str(key) if isinstance(part, dict) else key],
        entry.path,
        observations,
    )
    columns = tf.reshape(given, [-1, int(np.prod(space.shape))])
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return columns
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    places = tf.unstack(tf.cast(columns, tf.int64) - np.ravel(space.start).astype(np.int64), axis=1)
    return tf.concat(list(map(tf.one_hot, places, sizes, strict=True)), 1)


def legal(task: TaskInfo, mask: Any) -> tf.Tensor:
    """What `TaskInfo.legal` gives, for a batch of masks: shape [B, actions]."""
    parts = [tf.reshape(x, [-1, math.prod(x.shape[1:])]) for x in tf.nest.flatten(mask)]
    flags = tf.concat([tf.cast(part, tf.float32) for part in parts], 1)
    places = masks.places(flags.shape[1], task.own_actions, task.action_table)
    return tf.reduce_min(tf.gather(flags, places, axis=1), -1)
