"""Bindings that make a cell short, for a smoke run or a timing."""

from collections.abc import Mapping

from dopamine_gm.config import roles
from dopamine_gm.config.roles import Role
from dopamine_gm.config.statements import Reference
from dopamine_gm.config.usage import Usage
from dopamine_gm.environments.pool import AUTO_ENVS

WARM_UP = 100
ITERATIONS = 2


def for_smoke(used: Usage) -> list[str]:
    """Two iterations that warm up, learn, sync the target, evaluate and save."""
    width = used.values["ResumableRunner.num_envs"]
    width = AUTO_ENVS if width == "auto" else width
    most: dict[Role | str, int] = {
        Role.WARM_UP: WARM_UP,
        Role.CAPACITY: 5000 + 64 * width,
        Role.TARGET_PERIOD: 100,
        "Runner.num_iterations": ITERATIONS,
        "Runner.evaluation_steps": 100,
        "ResumableRunner.evaluation_episodes": 2,
        "ResumableRunner.check_steps": 100,
    }
    limit = min(used.values["Runner.max_steps_per_episode"] or 200, 200)
    rounds = max(32, 320 // width, used.values.get("Rollouts.steps", 0) // width + 2)
    return [
        *_capped(used, most),
        f"Runner.training_steps = {width * rounds}",
        f"Runner.max_steps_per_episode = {limit}",
    ]


def for_timing(used: Usage) -> list[str]:
    """Past the warm-up and the fall of epsilon at once, and with an evaluation that goes on."""
    capped = _capped(used, {Role.WARM_UP: WARM_UP, Role.DECAY_PERIOD: 1})
    return [*capped, "ResumableRunner.evaluation_episodes = None"]


def _capped(used: Usage, most: Mapping[Role | str, int]) -> list[str]:
    """A setting goes by its name, or by its role where its owner differs from agent to agent."""
    return [
        f"{name} = {cap}"
        for key, cap in most.items()
        for name in (roles.having(key, used.values) if isinstance(key, Role) else [key])
        if isinstance(used.values[name], Reference) or (used.values[name] or 0) > cap
    ]
