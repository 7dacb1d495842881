"""Writes a policy as a TensorFlow SavedModel that needs nothing but TensorFlow."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import dopamine_gm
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
    model, state = _model(policy), policy.state
    description = {
        "format_version": FORMAT_VERSION,
        "dopamine_gm": dopamine_gm.__version__,
        "method": policy.method,
        "game": policy.environment.game,
        "iteration": policy.iteration,
        "observation_shape": state.shape[:-1],
        "observation_dtype": np.dtype(state.dtype).name,
        "stack_size": state.shape[-1],
        "action_names": policy.action_names,
        "first_action": policy.environment.first_action,
    }
    if policy.environment.task_actions.ndim > 1:
        description["actions"] = policy.environment.task_actions.tolist()
    if policy.info.needs_rewards:
        description["gamma"] = policy.info.gamma
    if policy.info.caveat:
        description["caveat"] = policy.info.caveat
        console.warn(policy.info.caveat)
    with files.result_folder(out, "export", _MARKS) as scratch:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(model, str(scratch), model.__call__, options)
        (scratch / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")


def _model(policy: Policy) -> tf.Module:
    model, task, state = tf.Module(), policy.environment, policy.state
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
    own = tf.TensorSpec([None, *task.observation_shape], task.observation_dtype)
    own = export_inputs.signature(flattener) if flattener else own

    def states_of(observations: Any) -> tf.Tensor:
        flat = export_inputs.flatten(flattener, observations) if flattener else observations
        return tf.cast(flat, state.dtype)[..., None]

    def act_with_stock(observations: Any, stock: tf.Tensor) -> dict[str, tf.Tensor]:
        return predict(tf.concat([states_of(observations), stock[:, None, None]], 1))

    def first_stock(observations: Any) -> tf.Tensor:
        return tf.map_fn(policy.agent.first_stock, states_of(observations))

    if policy.info.needs_rewards:
        model.act = tf.function(act_with_stock, [own, tf.TensorSpec([None])], autograph=False)
        model.first_stock = tf.function(first_stock, [own], autograph=False)
    else:
        model.act = tf.function(lambda x: predict(states_of(x)), [own], autograph=False)
    return model
