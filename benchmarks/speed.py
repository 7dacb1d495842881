"""Training speed on Asterix under GM's Table 2, as ratios to Dopamine's QR-DQN.

    python -m benchmarks.speed [--rounds 15] [--seconds 1.5] [NAME ...]

Each contender takes turns with QR-DQN and with GM-DQN (energy), so that a ratio compares
stretches a few seconds apart. It needs 12 GB of memory, and uses a GPU if there is one.
"""

import argparse
import itertools
from collections.abc import Sequence

import numpy as np

from benchmarks.worker import Worker, recording

PEER, OURS = "qr_dqn", "gm_energy"
CONTENDERS = {
    PEER: ("qr_dqn", []),
    OURS: ("gm_dqn", []),
    "gm_rbf_mixture": ("gm_dqn", ["MMD.kernel = @RBFMixture()"]),
    "gm_laplacian": ("gm_dqn", ["MMD.kernel = @Laplacian()"]),
    "gm_multiquadric": ("gm_dqn", ["MMD.kernel = @Multiquadric()"]),
    "gm_jensen_tsallis": ("gm_dqn", ["GMDQNAgent.metric = @JensenTsallis()"]),
    "gm_wasserstein": ("gm_dqn", ["GMDQNAgent.metric = @MixtureWasserstein()"]),
    "gm_expectile": ("gm_dqn", ["GMDQNAgent.risk = @Expectile()", "Expectile.alpha = 0.05"]),
    "gm_bfloat16": ("gm_dqn", ["GMDQNAgent.precision = 'bfloat16'"]),
    "gm_hidden_inside_xla": ("gm_dqn", ["GMDQNAgent.jit_hidden = True"]),
    "gm_hidden_outside_xla": ("gm_dqn", ["GMDQNAgent.jit_hidden = False"]),
    "gm_prioritized": ("gm_dqn", ["GMDQNAgent.replay_scheme = 'prioritized'"]),
    "gm_munchausen_forecast": (
        "gm_dqn",
        ["GMDQNAgent.target = @Munchausen()", "GMDQNAgent.forecast = @Forecast()"],
    ),
    "mmdqn_multiquadric": ("mmdqn", []),
    "mmdqn_rbf_mixture": ("mmdqn", ["MMD.kernel = @RBFMixture()"]),
    "mmdqn_prioritized": ("mmdqn", ["MMDQNAgent.replay_scheme = 'prioritized'"]),
    "iqn": ("iqn", []),
}
AT_ONCE = 4


def in_turns(workers: Sequence[Worker], count: int, *request: object) -> list[list[float]]:
    """Two workers' answers, with each going first in turn. It closes them."""
    rates: list[list[float]] = [[], []]
    for turn in range(count):
        for side in (turn % 2, 1 - turn % 2):
            rates[side].append(workers[side].ask(*request))
    for worker in workers:
        worker.close()
    return rates


def ratio(ours: list[float], theirs: list[float]) -> str:
    low, median, high = np.percentile(np.divide(ours, theirs), [25, 50, 75])
    return f"{median:.2f} ({low:.2f}-{high:.2f})"


def row(name: str, worker: Worker, rates: dict[str, list[float]]) -> str:
    evaluation = np.median([worker.ask("rate", 0.3, True) for _ in range(4)][1:])
    peak = worker.ask("peak_bytes")
    rate, flops = np.median(rates[name]), worker.ask("flops_per_step")
    share = f"{rate * flops / worker.ask('matmul_flops'):.0%}" if flops else ""
    return (
        f"| {name} | {rate:.1f} | {ratio(rates[name], rates[PEER])} | "
        f"{ratio(rates[name], rates[OURS])} | {evaluation:.0f} | {share} | {peak / 1e9:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(list(CONTENDERS)[2:])}")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--seconds", type=float, default=1.5, help="the length of one turn")
    options = parser.parse_args()
    names = iter(options.names or list(CONTENDERS)[2:])

    with recording() as recorded:
        peers = {name: Worker(recorded, *CONTENDERS[name]) for name in (PEER, OURS)}
        print("Devices:", {name: worker.ask("device") for name, worker in peers.items()})
        print(
            "| agent | train steps/s | to QR-DQN: median (quartiles) | to GM-DQN (energy) "
            "| eval steps/s | share of limit | peak GB |\n" + "|---" * 7 + "|"
        )
        pooled: dict[str, list[float]] = {PEER: [], OURS: []}
        while group := list(itertools.islice(names, AT_ONCE)):
            workers = peers | {name: Worker(recorded, *CONTENDERS[name]) for name in group}
            for worker in workers.values():
                worker.ask("rate", 1.0)  # compiles
            rates: dict[str, list[float]] = {name: [] for name in workers}
            rng = np.random.default_rng(0)
            for _ in range(options.rounds):
                for name in rng.permutation(list(workers)):
                    rates[name].append(workers[name].ask("rate", options.seconds))
            for name in group:
                print(row(name, workers[name], rates), flush=True)
                workers[name].close()
            for name in pooled:
                pooled[name] += rates[name]
        for name, worker in peers.items():
            print(row(name, worker, pooled))
        theirs, ours = (worker.ask("checkpoint_seconds") for worker in peers.values())
        print(f"Checkpoint: {ours:.2f} s, Dopamine's {theirs:.2f} s, ratio {ours / theirs:.3f}")
        for worker in peers.values():
            worker.close()


if __name__ == "__main__":
    main()
