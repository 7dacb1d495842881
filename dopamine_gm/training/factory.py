"""Builds the environment and the agent that gin names."""

import os
from typing import Any

import gin
import tensorflow as tf

from dopamine_gm import seeding
from dopamine_gm.agents import Agent, AgentInfo, Request, devices
from dopamine_gm.agents.registry import AGENTS
from dopamine_gm.agents.torso import Torso
from dopamine_gm.config import statements
from dopamine_gm.environments import Environment, making, workers
from dopamine_gm.environments.pool import Pool
from dopamine_gm.errors import ConfigError, blame_task, check_choice
from dopamine_gm.machine import cpu, nvidia
from dopamine_gm.output import console
from dopamine_gm.training.bindings import RunnerBindings, agent_name


def method_name(agent: Agent) -> str:
    """Such as 'GM-DQN (Energy)': what a report calls the run, unless told otherwise."""
    info = agent.info
    title = info.title or AGENTS[agent_name()].title
    return f"{title} ({', '.join(info.parts)})" if info.parts else title


def create_environment(settings: RunnerBindings, seed: int = 0) -> Environment:
    """`seed` fixes whatever its constructor draws from the global generators."""
    create = settings.create_environment_fn
    from_dopamine = getattr(create, "__module__", "").startswith("dopamine.")
    with blame_task("as it was made."), seeding.own_generators(seed % 2**32):
        environment = create() if callable(create) and not from_dopamine else None
    if not isinstance(environment, Environment):
        raise ConfigError(
            "Runner.create_environment_fn must be @AtariEnvironment, @MinAtarEnvironment, "
            "@GymnasiumEnvironment or another subclass of Environment, without parentheses. "
            "The files in gin_configs set it."
        )
    return environment


def open_pool(
    first: Environment, settings: RunnerBindings, seed: int, width: int, repeats: bool = True
) -> Pool:
    """All copies are made from one seed, and so are one task.

    A task that does not repeat may have seeded a generator of its own as it was made. Its copies
    get different seeds, or they would all play the same episodes.
    """
    return workers.open_pool(
        first, lambda lane: create_environment(settings, seed + lane * (not repeats)), width
    )


def with_the_real_game(manifest: dict[str, Any]) -> str:
    """A checkpoint's configuration, naming the task that it was really trained on."""
    config = manifest["config"]
    game = statements.expanded(statements.values(config), {}).get("GymnasiumEnvironment.game")
    if manifest.get("task") or not isinstance(game, str) or not (real := making.mistaken_for(game)):
        return config
    return config.replace(f"game = {game!r}\n", f"game = {real!r}\n")


def create_agent(
    environment: Environment,
    seed: int,
    check_memory: bool,
    device: str | None = None,
    for_acting: bool = False,
    num_envs: int = 1,
) -> Agent:
    name = agent_name()
    check_choice("create_agent.agent_name", name, AGENTS)
    if bool(environment.reward_shape) != AGENTS[name].vector_rewards:
        raise ConfigError(
            f"{environment.game} has {'vector' if environment.reward_shape else 'scalar'} "
            f"rewards, which the agent {name!r} cannot learn. Vector rewards go with "
            "'mo_gm_dqn', as in gin_configs/multi_objective, and scalar ones with the others."
        )
    request = {"check_memory": check_memory, "for_acting": for_acting, "num_envs": num_envs}
    return create_own_agent(name, environment, seed, device, **request)


def create_own_agent(
    name: str, environment: Any, seed: int = 0, device: str | None = None, **request: Any
) -> Agent:
    """Builds a registered agent, and makes sure of the `device` that was demanded."""
    if device is not None:
        check_choice("ResumableRunner.device", device := str(device).lower(), ("gpu", "cpu"))
    # Dopamine's train command turns TF2 off.
    tf.compat.v1.enable_v2_behavior()
    agent = AGENTS[name].build(Request(environment, seed, on_cpu=device == "cpu", **request))
    _check_device(agent.info, device)
    return agent


def _check_device(info: AgentInfo, device: str | None) -> None:
    asker, other_way = f"ResumableRunner.device is {device!r}", ""
    if device is None and info.library and not info.device_setting:
        asker, device = "This cell was handed a GPU", os.environ.get(nvidia.DEVICE_VARIABLE)
        other_way = " in Sweep.gin_bindings, or set CUDA_VISIBLE_DEVICES to nothing"
    if device is None or info.device.lower().startswith(device):
        return
    if info.device_setting:
        raise ConfigError(f"{asker}, but {info.device_setting}. Unset one.")
    why = f"{nvidia.why_unusable(info.library)} " if info.library else ""
    raise ConfigError(
        f"{asker}, but {info.library or 'the agent'} cannot use one. {why}To train on the CPU, "
        f"bind ResumableRunner.device = 'cpu'{other_way}."
    )


def warn_of_unused_gpu(info: AgentInfo) -> None:
    by_chance = info.device.startswith("CPU") and not info.device_setting
    if info.library and by_chance and nvidia.expects_gpu():
        console.warn(
            f"Training on the CPU, as {info.library} cannot use this machine's NVIDIA GPU. "
            + nvidia.why_unusable(info.library)
        )


def warn_of_slow_cpu(info: AgentInfo) -> None:
    remedy = cpu.onednn_remedy(devices.uses_onednn())
    if remedy and info.library == "TensorFlow" and info.device.startswith("CPU"):
        console.warn(remedy)


def keep_channel_order(stored_config: str, environment: Environment) -> None:
    """Release 0.1.0 took every image's last axis for its channels, and its runs go on so."""
    torso = Torso()
    if torso.channels_first is not None or not torso.moves_channels(environment.observation_shape):
        return
    if statements.values(stored_config).get("Torso.channels_first", False) is False:
        with gin.unlock_config():
            gin.bind_parameter("Torso.channels_first", False)
        console.warn(
            f"This run takes the last axis of {environment.observation_shape} for the channels. "
            "A new run would take the first."
        )
