"""What many environments at once gain on Asterix, each case in turns with its peer.

    python -m benchmarks.widths [--rounds 15] [--seconds 1.5] [CASE ...]

The peer is Dopamine's QR-DQN, or the same agent with one environment.
"""

import argparse
from typing import NamedTuple

import numpy as np

from benchmarks.speed import in_turns, ratio
from benchmarks.worker import Worker, recording

FOUR = ["ResumableRunner.num_envs = 4"]
# Half as many replayed transitions for each step, through a smaller network.
SIXTEEN = [
    "ResumableRunner.num_envs = 16",
    "batch_size = 64",
    "update_period = 16",
    "Torso.padding = 'valid'",
]


class Case(NamedTuple):
    agent: str
    bindings: list[str]
    peer: str | None = None  # None is the same agent, as its gin file has it
    job: str = "train"


CASES = {
    "minatar_4": Case("minatar/gm_dqn", FOUR),
    "minatar_16": Case("minatar/gm_dqn", SIXTEEN),
    "atari_4": Case("gm_dqn", FOUR, "qr_dqn"),
    "atari_16": Case("gm_dqn", SIXTEEN, "qr_dqn"),
    "atari_4_mmdqn": Case("mmdqn", FOUR, "qr_dqn"),
    "atari_16_mmdqn": Case("mmdqn", SIXTEEN, "qr_dqn"),
    "minatar_eval": Case("minatar/gm_dqn", ["ResumableRunner.num_eval_envs = 64"], job="eval"),
    "atari_eval": Case("gm_dqn", ["ResumableRunner.num_eval_envs = 16"], job="eval"),
    "atari_eval_qr_dqn": Case("qr_dqn", ["ResumableRunner.num_eval_envs = 16"], job="eval"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of one turn")
    options = parser.parse_args()

    print(
        "| case | steps/s | peer | its steps/s | ratio: median (quartiles) |\n" + "|---" * 5 + "|"
    )
    with recording() as recorded:
        for name in options.names or CASES:
            case = CASES[name]
            shared = ["game = 'Asterix'"]
            workers = [
                Worker(recorded, case.agent, shared + case.bindings),
                Worker(recorded, case.peer or case.agent, shared),
            ]
            for worker in workers * 2:
                worker.ask("rate", 1.0, case.job != "train")  # compiles
            rates = in_turns(workers, options.rounds, "rate", options.seconds, case.job == "eval")
            ours, theirs = map(np.median, rates)
            cells = (
                f"{ours:,.0f} | {case.peer or 'one environment'} | {theirs:,.0f} | {ratio(*rates)}"
            )
            print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
