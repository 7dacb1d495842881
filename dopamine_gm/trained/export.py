"""Writes a policy as a TensorFlow SavedModel that needs nothing but TensorFlow."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import dopamine_gm
from dopamine_gm.agents import stock as stocks
from dopamine_gm.distributions import Distribution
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
    model, state, actions = _model(policy), policy.state, policy.task.task_actions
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
    if policy.info.needs_rewards:
        description |= {"gamma": policy.info.gamma, "clip_rewards": policy.settings.clip_rewards}
    if policy.info.caveat:
        description["caveat"] = policy.info.caveat
        console.warn(policy.info.caveat)
    with files.result_folder(out, "export", _MARKS) as scratch:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(model, str(scratch), model.__call__, options)
        (scratch / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")


def _model(policy: Policy) -> tf.Module:
    model, task, state = tf.Module(), policy.task, policy.state
    assess, model.weights = policy.agent.assessment(policy.risk)

    def outputs(returns: Distribution, values: tf.Tensor) -> dict[str, tf.Tensor]:
        action = tf.gather(task.task_actions, tf.argmax(values, -1))
        return {"action": action, "action_values": values, **returns.parameters}

    def predict(observations: tf.Tensor) -> dict[str, tf.Tensor]:
        return outputs(*assess(observations))

    def at_step(observations: tf.Tensor, steps: tf.Tensor) -> dict[str, tf.Tensor]:
        return outputs(*assess(observations, steps))

    signature = [tf.TensorSpec([None, *state.shape], state.dtype, "observations")]
    model.__call__ = tf.function(predict, signature, autograph=False)
    if policy.info.has_clock:
        timed = [*signature, tf.TensorSpec([None], tf.int32, "steps")]
        model.at_step = tf.function(at_step, timed, autograph=False)
    if policy.info.stack_size > 1:
        return model

    flattener = getattr(task, "flattener", None)
    forms = (
        [export_inputs.signature(flattener, with_text) for with_text in (False, True)]
        if flattener
        else [tf.TensorSpec([None, *task.observation_shape], task.observation_dtype)]
    )

    def taking_own(function: Callable[..., Any], *others: tf.TensorSpec) -> Any:
        traced = tf.function(function, autograph=False)
        for form in forms:
            traced.get_concrete_function(form, *others)
        return traced

    def states_of(observations: Any) -> tf.Tensor:
        flat = export_inputs.flatten(flattener, observations) if flattener else observations
        return tf.cast(flat, state.dtype)[..., None]

    def act_with_stock(observations: Any, stock: tf.Tensor) -> dict[str, tf.Tensor]:
        return predict(tf.concat([states_of(observations), stock[:, None, None]], 1))

    def first_stock(observations: Any) -> tf.Tensor:
        return tf.map_fn(policy.agent.first_stock, states_of(observations))

    def next_stock(stock: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
        paid = tf.clip_by_value(reward, -1, 1) if policy.settings.clip_rewards else reward
        return tf.clip_by_value((stock + paid) / policy.info.gamma, -stocks.LARGEST, stocks.LARGEST)

    if policy.info.needs_rewards:
        model.act = taking_own(act_with_stock, tf.TensorSpec([None]))
        model.first_stock = taking_own(first_stock)
        model.next_stock = tf.function(next_stock, [tf.TensorSpec([None])] * 2, autograph=False)
    else:
        model.act = taking_own(lambda observations: predict(states_of(observations)))
    return model
