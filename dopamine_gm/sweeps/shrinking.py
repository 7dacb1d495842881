"""Bindings that make a cell short, for a smoke run or a timing."""

from collections.abc import Mapping

from dopamine_gm.config.usage import Usage

WARM_UP = 100
ITERATIONS = 2


def for_smoke(used: Usage) -> list[str]:
    """Two iterations that warm up, learn, sync the target, evaluate and save."""
    width = used.values["ResumableRunner.num_envs"]
    most = {
        "min_replay_history": WARM_UP,
        "replay_capacity": 5000 + 64 * width,
        "target_update_period": 100,
        "num_iterations": ITERATIONS,
        "evaluation_steps": 100,
        "evaluation_episodes": 2,
    }
    limit = min(used.values["Runner.max_steps_per_episode"] or 200, 200)
    return [
        *_capped(used, most),
        f"Runner.training_steps = {width * max(32, 320 // width)}",
        f"Runner.max_steps_per_episode = {limit}",
    ]


def for_timing(used: Usage) -> list[str]:
    """Past the warm-up and the fall of epsilon at once, and with an evaluation that goes on."""
    most = {"min_replay_history": WARM_UP, "epsilon_decay_period": 1}
    return [*_capped(used, most), "ResumableRunner.evaluation_episodes = None"]


def _capped(used: Usage, most: Mapping[str, int]) -> list[str]:
    """By argument, since its owner differs from agent to agent, and a file need not use macros."""
    return [
        f"{name} = {cap}"
        for name, value in used.values.items()
        if isinstance(value, int) and value > (cap := most.get(name.rpartition(".")[2], value))
    ]
