"""Builds the environment and the agent that gin names."""

import os
from typing import Any

import tensorflow as tf

from dopamine_gm.agents import Agent, AgentInfo, Request
from dopamine_gm.agents.registry import AGENTS
from dopamine_gm.basics import seeding
from dopamine_gm.config import statements
from dopamine_gm.environments import Environment, making, workers
from dopamine_gm.environments.pool import Pool
from dopamine_gm.errors import ConfigError, blame_task, check_choice
from dopamine_gm.machine import cpu, nvidia
from dopamine_gm.networks import devices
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


def why_no_copy(first: Environment, settings: RunnerBindings) -> str | None:
    """What stands in the way of a second environment beside this one, if anything does."""
    try:
        copy = create_environment(settings)
    except Exception as error:
        return f"a second {first.game} could not be made: {error}"
    if copy.simulator is first.simulator:
        return f"each call for {first.game} gives the same object."
    copy.close()
    return None


def with_the_real_game(manifest: dict[str, Any]) -> str:
    """A checkpoint's configuration, naming the task that it was really trained on."""
    config = manifest["config"]
    game = statements.expanded(statements.values(config), {}).get("GymnasiumEnvironment.game")
    if manifest["task"] or not isinstance(game, str) or not (real := making.mistaken_for(game)):
        return config
    return config.replace(f"game = {game!r}\n", f"game = {real!r}\n")


def create_agent(
    task: Any, seed: int, device: str | None, name: str | None = None, **request: Any
) -> Agent:
    """The one of that `name`, or else the one that gin names, on the `device` that is demanded."""
    check_choice("create_agent.agent_name", name := name or agent_name(), AGENTS)
    if (
        task.observation_shape is not None
        and bool(task.reward_shape) != AGENTS[name].vector_rewards
    ):
        raise ConfigError(
            f"{task.game} has {'vector' if task.reward_shape else 'scalar'} "
            f"rewards, which the agent {name!r} cannot learn. Vector rewards go with "
            "'mo_gm_dqn', as in gin_configs/multi_objective, and scalar ones with the others."
        )
    if device is not None:
        check_choice("ResumableRunner.device", device := str(device).lower(), ("gpu", "cpu"))
    # Dopamine's train command turns TF2 off.
    tf.compat.v1.enable_v2_behavior()
    agent = AGENTS[name].build(Request(task, seed, on_cpu=device == "cpu", **request))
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
