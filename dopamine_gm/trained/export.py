"""Writes a policy as a TensorFlow SavedModel that needs nothing but TensorFlow."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import dopamine_gm
from dopamine_gm.acting.state import State
from dopamine_gm.errors import ConfigError
from dopamine_gm.output import console, files
from dopamine_gm.trained import export_inputs
from dopamine_gm.trained.policy import Policy

FORMAT_VERSION = 1
DESCRIPTION = "policy.json"
_MARKS = {DESCRIPTION: b'"dopamine_gm":', "saved_model.pb": b""}


def write(policy: Policy, out: Path) -> None:
    """The model maps stacked observations [B, *observation, stack] to a dict of tensors:
    `action` [B], `action_values` [B, A], and the distribution's parameters [B, A, ...].
    Its `act` does the same for the task's own observations (docs/formats.md).
    """
    exported = (out / ".export.json").exists() or files.has_marks(out, _MARKS)
    if not exported and (out.is_file() or any(out.glob("[!.]*"))):
        raise ConfigError(
            f"{out} holds something other than an exported policy. Choose another --out."
        )
    model, state, actions = _model(policy), policy.state, policy.task.action_table
    description = {
        "format_version": FORMAT_VERSION,
        "dopamine_gm": dopamine_gm.__version__,
        "method": policy.method,
        "game": policy.task.game,
        "iteration": policy.iteration,
        "observation_shape": state.shape[:-1],
        "observation_dtype": np.dtype(state.dtype).name,
        "stack_size": state.shape[-1],
        "action_names": policy.action_names,
        "first_action": int(actions[0]) if actions.ndim == 1 else 0,
    }
    if actions.ndim > 1:
        description["actions"] = actions.tolist()
    if policy.predictor.stock:
        description |= {"gamma": policy.info.gamma, "clip_rewards": policy.settings.clip_rewards}
        description["frames_shape"] = (*policy.task.observation_shape, policy.info.stack_size)
    if policy.info.caveat:
        description["caveat"] = policy.info.caveat
        console.warn(policy.info.caveat)
    with files.result_folder(out, "export", _MARKS) as scratch:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(model, str(scratch), model.__call__, options)
        (scratch / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")


def _model(policy: Policy) -> tf.Module:
    model, task, stock = tf.Module(), policy.task, policy.predictor.stock
    assess, model.weights = policy.predictor.for_export()
    stack_size, flattener = policy.info.stack_size, task.flattener

    def outputs(state: State) -> dict[str, tf.Tensor]:
        returns, values, actions = assess(state)
        action = tf.gather(task.action_table, actions)
        return {"action": action, "action_values": values, **returns.parameters}

    def at_step(observations: tf.Tensor, steps: tf.Tensor | None) -> dict[str, tf.Tensor]:
        state = State.of_array(observations, (*task.observation_shape, stack_size), bool(stock))
        return outputs(state._replace(step=steps))

    def first_frames(observations: Any) -> tf.Tensor:
        flat = export_inputs.flatten(flattener, observations) if flattener else observations
        newest = tf.cast(flat, task.observation_dtype)[..., None]
        return tf.concat([tf.zeros_like(newest)] * (stack_size - 1) + [newest], -1)

    def taking_own(function: Callable[..., Any], *others: tf.TensorSpec) -> Any:
        forms = export_inputs.signatures(task)
        # Only a single signature makes TensorFlow convert what it is given.
        traced = tf.function(function, None if forms[1:] else [*forms, *others], autograph=False)
        for form in forms:
            traced.get_concrete_function(form, *others)
        return traced

    def act(observations: Any, stock: tf.Tensor | None) -> dict[str, tf.Tensor]:
        return outputs(State(first_frames(observations), stock=stock))

    def next_stock(stock: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
        paid = tf.clip_by_value(reward, -1, 1) if policy.settings.clip_rewards else reward
        return policy.predictor.stock.after(stock, paid)  # type: ignore[union-attr]

    states = tf.TensorSpec([None, *policy.state.shape], policy.state.dtype, "observations")
    numbers, steps = tf.TensorSpec([None]), tf.TensorSpec([None], tf.int32, "steps")
    traced = functools.partial(tf.function, autograph=False)
    model.__call__ = traced(lambda observations: at_step(observations, None), [states])
    if policy.predictor.has_clock:
        model.at_step = traced(at_step, [states, steps])
    if stock:
        for_each = functools.partial(tf.map_fn, stock.best_first, fn_output_signature=tf.float32)
        model.first_stock = taking_own(lambda observations: for_each(first_frames(observations)))
        model.next_stock = traced(next_stock, [numbers] * 2)
    if stack_size == 1 and stock:
        model.act = taking_own(act, numbers)
    elif stack_size == 1:
        model.act = taking_own(lambda observations: act(observations, None))
    return model
