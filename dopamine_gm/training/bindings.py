"""What gin binds on Dopamine's `Runner` and `create_agent`, which our runner follows."""

import dataclasses
from collections.abc import Callable
from typing import Any

import gin

from dopamine_gm.config import gin_tables, usage
from dopamine_gm.errors import ConfigError, check_flag, check_integer

# By name, as only the plugin imports Dopamine.
_DOPAMINE = "dopamine.discrete_domains.run_experiment"


@dataclasses.dataclass
class RunnerBindings:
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
    def from_gin(cls) -> RunnerBindings:
        bound = usage.arguments(gin_tables.configurable(f"{_DOPAMINE}.Runner"))
        return cls(*(bound[field.name] for field in dataclasses.fields(cls)))

    def __post_init__(self) -> None:
        if self.training_steps == 0:
            raise ConfigError(
                "Runner.training_steps is 0, so nothing would be trained. To only evaluate a "
                "trained run, use: dopamine-gm evaluate RUN"
            )
        for name in ("num_iterations", "training_steps", "log_every_n"):
            check_integer(f"Runner.{name}", getattr(self, name))
        check_integer("Runner.evaluation_steps", self.evaluation_steps, 0)
        if self.max_steps_per_episode is not None:
            check_integer("Runner.max_steps_per_episode", self.max_steps_per_episode)
        check_flag("Runner.clip_rewards", self.clip_rewards)


def agent_name() -> Any:
    return gin.get_bindings(f"{_DOPAMINE}.create_agent").get("agent_name")
