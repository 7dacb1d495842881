"""What rollouts gain on Asterix: each fast agent in turns with tuned GM-DQN, on one core.

python -m benchmarks.fast [--rounds 15] [--seconds 1.5] [GIN_NAME ...]
"""

import argparse
import contextlib
import os

import numpy as np

from benchmarks.speed import in_turns, ratio
from benchmarks.worker import Worker, recording
from dopamine_gm.machine import cpu

NAMES = ["minatar/gm_dqn_fast", "minatar/mmdqn_fast", "minatar/pqn", "atari/gm_dqn_fast"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="GIN_NAME", default=NAMES)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of one turn")
    options = parser.parse_args()
    os.sched_setaffinity(0, cpu.cores()[:1])

    print("| agent | steps/s | peak GB | tuned GM-DQN's steps/s | ratio: median (quartiles) |")
    print("|---" * 5 + "|")
    has_atari = any(name.startswith("atari/") for name in options.names)
    with recording() if has_atari else contextlib.nullcontext() as recorded:
        for name in options.names:
            peer = f"{name.partition('/')[0]}/gm_dqn_tuned"
            workers = [Worker(recorded, each, ["game = 'Asterix'"]) for each in (name, peer)]
            for worker in workers * 2:
                worker.ask("rate", 1.0)  # compiles
            peak = workers[0].ask("peak_bytes") / 1e9
            rates = in_turns(workers, options.rounds, "rate", options.seconds)
            ours, theirs = map(np.median, rates)
            print(
                f"| {name} | {ours:,.0f} | {peak:.2f} | {theirs:,.0f} | {ratio(*rates)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
