"""Gathers and checks a bundled agent's settings, which Dopamine takes on trust."""

import dataclasses
import functools
import math
import types
from typing import Any

import gin
from dopamine.jax.agents.dqn.dqn_agent import create_optimizer

from dopamine_gm.agents.registry import Task
from dopamine_gm.config import usage
from dopamine_gm.errors import ConfigError, check_choice, check_integer, check_number
from dopamine_gm.learning import schedule
from dopamine_gm.networks.torso import Torso

_SIZES = {
    *("num_atoms", "quantile_embedding_dim"),
    *("num_tau_samples", "num_tau_prime_samples", "num_quantile_samples"),
}
# The losses are quadratic in these sizes.
MAX_QUANTILES = 4096


def checked(agent_class: type, replay_class: type, task: Task) -> dict[str, Any]:
    """The arguments that gin gives the agent and its replay."""
    name = agent_class.__name__
    settings = usage.arguments(agent_class) | gin.get_bindings(replay_class)
    settings["num_actions"] = int(task.action_space.n)
    for required in ("replay_capacity", "batch_size"):
        if required not in settings:
            raise ConfigError(
                f"{replay_class.__name__}.{required} is not set. Start from a gin file such "
                "as gin_configs/atari/qr_dqn.gin."
            )
    schedule.check_schedule(name, types.SimpleNamespace(**settings), task.observation_shape)
    schedule.check_replay(types.SimpleNamespace(**settings), settings["update_horizon"])
    for size in settings.keys() & _SIZES:
        check_integer(f"{name}.{size}", settings[size], 1, MAX_QUANTILES)
    if "kappa" in settings:
        check_number(f"{name}.kappa", settings["kappa"], ends="[)")
    if "replay_scheme" in settings:
        check_choice(f"{name}.replay_scheme", settings["replay_scheme"], ("uniform", "prioritized"))
    if "vmax" in settings:
        check_integer(f"{name}.num_atoms", settings["num_atoms"], 2, MAX_QUANTILES)
        if settings["vmin"] is not None:
            check_number(f"{name}.vmin", settings["vmin"], -math.inf)
        check_number(f"{name}.vmax", settings["vmax"], settings["vmin"] or 0)
    for number, value in usage.arguments(create_optimizer).items():
        if number in ("learning_rate", "beta1", "beta2", "eps") and not callable(value):
            check_number(f"create_optimizer.{number}", value, ends="[)")
    return settings


def network(
    agent_class: type, on_torso: type, torso: Torso, settings: dict[str, Any], task: Task
) -> Any:
    """The one that gin binds, or else Dopamine's own where `torso` describes it."""
    shape = task.observation_shape
    torso.check(shape, settings["stack_size"])
    if "network" in gin.get_bindings(agent_class):
        if torso.option_names():
            raise ConfigError(
                f"Torso.padding, layer_norm and dueling do not apply to {agent_class.__name__}"
                ".network, which is bound too. Unset them, or it."
            )
        return settings["network"]
    layers = dataclasses.asdict(torso)
    is_stock = layers == {field.name: field.default for field in dataclasses.fields(Torso)}
    if is_stock and len(shape) == 2:
        return settings["network"]
    return functools.partial(on_torso, **layers | {"channels_first": torso.moves_channels(shape)})
