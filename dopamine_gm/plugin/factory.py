"""Builds the environment and the agent that gin names."""

import dataclasses
from collections.abc import Callable
from typing import Any

import gin
import tensorflow as tf

from dopamine_gm.agents.agent import Agent
from dopamine_gm.agents.gm_dqn import GMDQNAgent, MOGMDQNAgent
from dopamine_gm.agents.mmdqn import MMDQNAgent
from dopamine_gm.errors import ConfigError, check_choice, check_flag, check_integer
from dopamine_gm.plugin import baselines, configuration, memory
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
        bound = configuration.arguments(configuration.STOCK_RUNNER)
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


def create_agent(environment: Environment, seed: int, check_memory: bool) -> AnyAgent:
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
        return baselines.Baseline(name, environment, seed, check_memory)
    agent = create_own_agent(
        name, environment, seed=gin.get_bindings(AGENTS[name]).get("seed", seed)
    )
    if check_memory:
        memory.check_replay(agent.replay_capacity, agent.replay_bytes)
    return agent


def create_own_agent(name: str, environment: Any, **arguments: Any) -> Agent:
    """For one of our environments, or for any in Dopamine's style whose shapes gin gives."""
    if isinstance(environment, Environment):
        arguments["observation_shape"] = environment.observation_shape
        arguments["observation_dtype"] = environment.observation_dtype
        if environment.reward_shape:
            arguments["num_objectives"] = environment.reward_shape[0]
    return AGENTS[name](num_actions=int(environment.action_space.n), **arguments)
