"""The agents that `create_agent.agent_name` can name. Each module registers its own."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from dopamine_gm.agents.interface import Agent
from dopamine_gm.errors import ConfigError


class Task(Protocol):
    """What an agent may know of its environment. One of Dopamine's own has a shape of None."""

    observation_shape: Any
    observation_dtype: Any
    reward_shape: tuple[int, ...]
    sees_step: bool  # whether a return depends on the step in the episode, so that it needs that
    has_mask: bool  # whether it will be told which actions are `legal`

    @property
    def action_space(self) -> Any: ...


@dataclasses.dataclass(frozen=True)
class Request:
    """What an agent is built for. Its other settings come from gin."""

    task: Task
    seed: int = 0  # for its first weights
    on_cpu: bool = False  # whether it must leave a GPU alone
    check_memory: bool = False  # whether to refuse a replay that would not fit in this machine
    for_acting: bool = False  # true for a loaded policy, which will never learn
    num_envs: int = 1  # how many it will learn from. An agent refuses more than it can take.

    @property
    def num_actions(self) -> int:
        return int(self.task.action_space.n)


class Registration(NamedTuple):
    title: str
    build: Callable[[Request], Agent]
    vector_rewards: bool


AGENTS: dict[str, Registration] = {}


def register_agent(
    name: str, title: str, build: Callable[[Request], Agent], vector_rewards: bool = False
) -> None:
    """Makes `create_agent.agent_name = name` train the agent, which reports call `title`."""
    # The same title again is a notebook's cell that has been run twice.
    if name in AGENTS and AGENTS[name].title != title:
        raise ConfigError(f"{name!r} is the name of {AGENTS[name].title}. Choose another.")
    AGENTS[name] = Registration(title, build, vector_rewards)
