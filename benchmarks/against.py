"""Training speed on Asterix, as a ratio to that of an earlier commit. The two take turns.

python -m benchmarks.against COMMIT [--rounds 30] [--seconds 1.5] [NAME ...]

A NAME is one from `benchmarks.speed`, or a shipped file such as minatar/gm_dqn.
"""

import argparse

import numpy as np

from benchmarks.speed import CONTENDERS, OURS, PEER, in_turns, ratio
from benchmarks.worker import Worker, checkout, recording


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("names", nargs="*", default=[OURS, "mmdqn_multiquadric", PEER])
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of one turn")
    options = parser.parse_intermixed_args()

    with checkout(options.commit) as earlier, recording() as recorded:
        print(f"| agent | steps/s | at {options.commit} | ratio: median (quartiles) |")
        print("|---" * 4 + "|")
        for name in options.names:
            workers = [
                Worker(recorded, *CONTENDERS.get(name, (name, [])), tree=tree)
                for tree in (".", earlier)
            ]
            for worker in workers:
                worker.ask("rate", 1.0)  # compiles
            rates = in_turns(workers, options.rounds, "rate", options.seconds)
            now, then = map(np.median, rates)
            print(f"| {name} | {now:.1f} | {then:.1f} | {ratio(*rates)} |", flush=True)


if __name__ == "__main__":
    main()
