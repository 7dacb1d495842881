"""Writes a policy as a TensorFlow SavedModel that needs nothing but TensorFlow."""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf

import dopamine_gm
from dopamine_gm.errors import ConfigError
from dopamine_gm.output import console, files
from dopamine_gm.trained.policy import Policy

FORMAT_VERSION = 1
DESCRIPTION = "policy.json"
_MARKS = {DESCRIPTION: b'"dopamine_gm":', "saved_model.pb": b""}


def write(policy: Policy, out: Path) -> None:
    """The model maps stacked observations [B, *observation, stack] to a dict of tensors:
    `action` [B], `action_values` [B, A], and the distribution's parameters [B, A, ...].
    """
    exported = (out / ".export.json").exists() or files.has_marks(out, _MARKS)
    if not exported and (out.is_file() or any(out.glob("[!.]*"))):
        raise ConfigError(
            f"{out} holds something other than an exported policy. Choose another --out."
        )
    model = tf.Module()
    assess, model.weights = policy.agent.assessment(policy.risk)

    def predict(observations: tf.Tensor) -> dict[str, tf.Tensor]:
        returns, values = assess(observations)
        action = tf.argmax(values, -1) + policy.environment.first_action
        return {"action": action, "action_values": values, **returns.parameters}

    state = policy.state
    signature = [tf.TensorSpec([None, *state.shape], state.dtype, "observations")]
    model.__call__ = tf.function(predict, signature, autograph=False)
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
    if policy.info.caveat:
        description["caveat"] = policy.info.caveat
        console.warn(policy.info.caveat)
    with files.result_folder(out, "export", _MARKS) as scratch:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(model, str(scratch), model.__call__, options)
        (scratch / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
