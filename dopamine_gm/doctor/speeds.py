"""Times the runner's own loop on Asterix, under GM's Table 2 and with the fast settings."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any

from dopamine_gm.config import gin_tables, loading
from dopamine_gm.training import factory
from dopamine_gm.training.runner import ResumableRunner
from dopamine_gm.training.timing import phase_rates

SECONDS = 2.0
_FULL_RUN = {"train": 50e6, "eval": 25e6}  # steps, for 200 million frames under Table 2
_WARM_UP = 64
# Past the warm-up and the fall of epsilon at once, and too short a run to need a replay.
_BINDINGS = [
    "game = 'Asterix'",
    "replay_capacity = 4096",
    f"min_replay_history = {_WARM_UP}",
    "epsilon_decay_period = 1",
    "ResumableRunner.evaluation_episodes = None",
]


def time_all(on_gpu: bool) -> Iterator[dict[str, Any]]:
    """Dopamine's QR-DQN first, then our agents at each width, and last fast GM-DQN."""
    yield (peer := measure("qr_dqn", 1)) | {"to_qr_dqn": 1.0}
    widths = (1, 16, 64) if on_gpu else (1, 4, 16)
    for agent, width in [*itertools.product(("gm_dqn", "mmdqn"), widths), ("gm_dqn_fast", 32)]:
        found = measure(agent, width)
        yield found | {"to_qr_dqn": found["train_rate"] / peer["train_rate"]}


def measure(agent: str, width: int) -> dict[str, Any]:
    """Steps a second, and the hours of a run of 200 million frames."""
    with gin_tables.set_aside():
        bindings = [*_BINDINGS, f"ResumableRunner.num_envs = {width}"]
        loading.parse([f"gin_configs/atari/{agent}.gin"], bindings)
        runner = ResumableRunner("never_written")
        with contextlib.closing(runner.iteration_factory()) as iterations:
            rates = phase_rates(iterations, runner.agent.info, SECONDS)
        method = factory.method_name(runner.agent)
    seconds = sum(steps / rates[phase] for phase, steps in _FULL_RUN.items())
    return {
        "method": method,
        "num_envs": width,
        "device": runner.agent.info.device,
        "train_rate": rates["train"],
        "eval_rate": rates["eval"],
        "hours": seconds / 3600,
    }
