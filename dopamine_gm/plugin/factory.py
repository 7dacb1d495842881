"""Builds the environment and the agent that gin names."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import gin
import tensorflow as tf

from dopamine_gm.agents import devices
from dopamine_gm.agents.agent import Agent
from dopamine_gm.agents.gm_dqn import GMDQNAgent, MOGMDQNAgent
from dopamine_gm.agents.mmdqn import MMDQNAgent
from dopamine_gm.agents.networks import Torso
from dopamine_gm.config import statements, usage
from dopamine_gm.errors import ConfigError, check_choice, check_flag, check_integer
from dopamine_gm.machine import memory, nvidia
from dopamine_gm.output import console
from dopamine_gm.plugin import baselines, configuration
from dopamine_gm.plugin.environments import Environment

AGENTS: dict[str, type[Agent]] = {
    "gm_dqn": GMDQNAgent,
    "mmdqn": MMDQNAgent,
    "mo_gm_dqn": MOGMDQNAgent,
}
_TITLES = {
    "gm_dqn": "GM-DQN",
    "mmdqn": "MMDQN",
    "mo_gm_dqn": "MO-GM-DQN",
    "jax_quantile": "QR-DQN",
    "jax_implicit_quantile": "IQN",
}
AnyAgent = Agent | baselines.Baseline


@dataclasses.dataclass
class RunSettings:
    """The `Runner.*` bindings that apply here, with Dopamine's defaults."""

    create_environment_fn: Callable[[], Any]
    num_iterations: int
    training_steps: int
    evaluation_steps: int
    max_steps_per_episode: int | None
    clip_rewards: bool
    logging_file_prefix: str
    log_every_n: int

    @classmethod
    def from_gin(cls) -> "RunSettings":
        bound = usage.arguments(configuration.STOCK_RUNNER)
        return cls(*(bound[field.name] for field in dataclasses.fields(cls)))

    def __post_init__(self) -> None:
        for name in ("num_iterations", "training_steps", "log_every_n"):
            check_integer(f"Runner.{name}", getattr(self, name))
        check_integer("Runner.evaluation_steps", self.evaluation_steps, 0)
        if self.max_steps_per_episode is not None:
            check_integer("Runner.max_steps_per_episode", self.max_steps_per_episode)
        check_flag("Runner.clip_rewards", self.clip_rewards)


def agent_name() -> Any:
    return gin.get_bindings(configuration.STOCK_CREATE_AGENT).get("agent_name")


def method_name(agent: AnyAgent) -> str:
    """Such as 'GM-DQN (Energy)': what a report calls the run, unless told otherwise."""
    title = _TITLES[agent_name()]
    if not isinstance(agent, Agent):
        return title
    parts = [
        getattr(agent.metric, "kernel", agent.metric),
        agent.risk,
        agent.learner.objective.update_rule,
    ]
    return f"{title} ({', '.join(filter(None, map(_short_name, parts)))})"


def _short_name(part: Any) -> str:
    """The class's name and any numbers that differ from its defaults; nothing for the usual."""
    name = getattr(part, "__name__", type(part).__name__)
    if name in ("Mean", "TemporalDifference"):
        return ""
    fields = dataclasses.fields(part) if dataclasses.is_dataclass(part) else ()
    values = {f.name: v for f in fields if (v := getattr(part, f.name)) != f.default}
    return " ".join([name, *(f"{k}={v}" for k, v in values.items() if isinstance(v, int | float))])


def create_environment(settings: RunSettings) -> Environment:
    create = settings.create_environment_fn
    from_dopamine = getattr(create, "__module__", "").startswith("dopamine.")
    environment = create() if callable(create) and not from_dopamine else None
    if not isinstance(environment, Environment):
        raise ConfigError(
            "Runner.create_environment_fn must be @AtariEnvironment, @MinAtarEnvironment, "
            "@GymnasiumEnvironment or another subclass of Environment, without parentheses. "
            "The files in gin_configs set it."
        )
    return environment


def create_agent(
    environment: Environment, seed: int, check_memory: bool, device: str | None = None
) -> AnyAgent:
    name = agent_name()
    check_choice("create_agent.agent_name", name, [*AGENTS, *baselines.BUNDLED])
    if bool(environment.reward_shape) != (name == "mo_gm_dqn"):
        raise ConfigError(
            f"{environment.game} has {'vector' if environment.reward_shape else 'scalar'} "
            f"rewards, which the agent {name!r} cannot learn. Vector rewards go with "
            "'mo_gm_dqn', as in gin_configs/multi_objective, and scalar ones with the others."
        )
    # Dopamine's train command turns TF2 off.
    tf.compat.v1.enable_v2_behavior()
    if name in baselines.BUNDLED:
        return baselines.Baseline(name, environment, seed, check_memory, _demanded(device))
    agent = create_own_agent(name, environment, seed, device)
    if check_memory:
        memory.check_replay(agent.replay_capacity, agent.replay_bytes)
    return agent


def create_own_agent(
    name: str, environment: Any, seed: int = 0, device: str | None = None, **arguments: Any
) -> Agent:
    """For one of our environments, or for any in Dopamine's style whose shapes gin gives."""
    arguments["seed"] = gin.get_bindings(AGENTS[name]).get("seed", seed)
    if (device := _demanded(device)) and not bound_device():
        arguments["tf_device"] = f"/{device}:0"
    if isinstance(environment, Environment):
        arguments["observation_shape"] = environment.observation_shape
        arguments["observation_dtype"] = environment.observation_dtype
        if environment.reward_shape:
            arguments["num_objectives"] = environment.reward_shape[0]
    return AGENTS[name](num_actions=int(environment.action_space.n), **arguments)


def bound_device() -> Any:
    """The `tf_device` of the agent in use, if it is one of ours."""
    kind = AGENTS.get(agent_name())
    return kind and gin.get_bindings(kind).get("tf_device")


def _demanded(device: str | None) -> str | None:
    """'gpu' or 'cpu', from the setting or else from a sweep, once it is known to be there."""
    asker, tf_device = "ResumableRunner.device is 'gpu'", bound_device()
    if device is None and not tf_device:
        asker, device = "This cell was handed a GPU", os.environ.get(nvidia.DEVICE_VARIABLE)
    if device is None:
        return None
    device = str(device).lower()
    check_choice("ResumableRunner.device", device, ("gpu", "cpu"))
    if tf_device and device not in str(tf_device).lower():
        raise ConfigError(
            f"ResumableRunner.device is {device!r}, but tf_device is {tf_device!r}. Unset one."
        )
    library = _library()
    if device == "gpu" and not (
        baselines.has_gpu() if library == "JAX" else "GPU" in devices.select(None)
    ):
        raise ConfigError(
            f"{asker}, but {library} cannot use one. {nvidia.why_unusable(library)} To train on "
            "the CPU, bind ResumableRunner.device = 'cpu'."
        )
    return device


def warn_of_unused_gpu(agent: AnyAgent) -> None:
    if agent.device.startswith("CPU") and nvidia.expects_gpu():
        console.warn(
            f"Training on the CPU, as {_library()} cannot use this machine's NVIDIA GPU. "
            + nvidia.why_unusable(_library())
        )


def _library() -> str:
    return "JAX" if agent_name() in baselines.BUNDLED else "TensorFlow"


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
