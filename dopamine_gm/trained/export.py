"""Writes a policy as a TensorFlow SavedModel that needs nothing but TensorFlow."""

import json
from pathlib import Path

import numpy as np
import tensorflow as tf

import dopamine_gm
from dopamine_gm.errors import ConfigError
from dopamine_gm.maths import numerics
from dopamine_gm.output import console, files
from dopamine_gm.trained.export_model import Functions
from dopamine_gm.trained.policy import Policy

FORMAT_VERSION = 2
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
    functions, state, actions = Functions(policy), policy.state, policy.task.action_table
    description = {
        "format_version": FORMAT_VERSION,
        "dopamine_gm": dopamine_gm.__version__,
        "method": policy.method,
        "game": policy.task.game,
        "iteration": policy.iteration,
        "observation_shape": state.shape[:-1],
        "observation_dtype": np.dtype(functions.stacked.dtype.as_numpy_dtype).name,
        "stack_size": state.shape[-1],
        "action_names": policy.action_names,
        "first_action": int(actions[0]) if actions.ndim == 1 else 0,
        "inputs": functions.inputs,
    }
    if actions.ndim > 1:
        description["actions"] = actions.tolist()
    if policy.predictor.stock:
        description |= {"gamma": policy.info.gamma, "clip_rewards": policy.settings.clip_rewards}
        description["frames_shape"] = (*policy.task.observation_shape, policy.info.stack_size)
    if policy.info.caveat:
        description["caveat"] = policy.info.caveat
        console.warn(policy.info.caveat)
    with files.result_folder(out, "export", _MARKS) as scratch, numerics.portable():
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        model, signatures = functions.model()
        tf.saved_model.save(model, str(scratch), signatures, options)
        (scratch / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
