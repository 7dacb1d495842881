"""How near `assess` comes to known answers, how often its intervals hold them, and what it costs.

python -m benchmarks.assess [press] [fleet] [sepsis] [coverage] [size]

`sepsis` needs `pip install icu-sepsis`.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import dopamine_gm
from dopamine_gm.analysis import figures
from tests import fleet, press

SEEDS, SMALL_LOGS, SMALL = (1, 2, 3), 40, 500


def proposed(row: dict[str, Any]) -> int:
    return press.proposed(row["wear"])


def exact_for_proposed() -> dict[str, float]:
    chances = press.exact_chances(lambda week, wear, _: press.proposed(wear))
    return dict(zip(("mean", "cvar"), press.mean_and_cvar(chances), strict=True))


def show(title: str, logs: Any, policy: Any, truth: dict[str, float], **options: Any) -> Any:
    started = time.process_time()
    row = dopamine_gm.assess(logs, {"new": policy}, **options).table.loc["new"]
    cells = (
        f"{x} {row[x]:.5g} [{row[f'{x}_low']:.5g}, {row[f'{x}_high']:.5g}], truly {value:.5g}"
        for x, value in truth.items()
    )
    cost = f"{time.process_time() - started:.0f} s"
    print(f"{title}, {cost}: {'; '.join(cells)}; {row.verdict} {row.declined}", flush=True)
    return row


def on_press() -> None:
    for seed in SEEDS:
        show(f"press, seed {seed}", press.logs(2000, seed), proposed, exact_for_proposed())


def on_fleet() -> None:
    totals = fleet.totals(fleet.by_rule(fleet.careful), 100_000, 0)
    truth = figures.values(totals, 0.1, None)
    for seed in SEEDS:
        show(f"fleet, seed {seed}", fleet.played(fleet.habit, 4000, seed), fleet.careful, truth)


def on_sepsis() -> None:
    from benchmarks import sepsis

    for seed in SEEDS:
        logs, greedy, survival = sepsis.logs_of_clinicians(20_000, seed)
        show(f"sepsis, seed {seed}", logs, lambda x, a=greedy: a[x["state"]], {"mean": survival})


def on_coverage() -> None:
    truth, seeds = exact_for_proposed(), range(2000, 2000 + SMALL_LOGS)
    rows = [show(f"log {x}", press.logs(SMALL, x), proposed, truth, seed=x) for x in seeds]
    for name, value in truth.items():
        held = sum(row[f"{name}_low"] <= value <= row[f"{name}_high"] for row in rows)
        print(f"The interval of the {name} held the truth for {held} of {len(rows)} logs.")


def on_size() -> None:
    """The whole command, from a CSV file."""
    with tempfile.TemporaryDirectory() as folder:
        for episodes in (22_500, 225_000):
            (logs := fleet.played(fleet.habit, episodes, 1)).round(4).to_csv(
                path := Path(folder, "logs.csv"), index=False
            )
            command = [sys.executable, "-m", "dopamine_gm", "assess", str(path), f"--out={folder}"]
            started = time.monotonic()
            subprocess.run([*command, "--policy=tests.fleet:careful"], check=True)
            peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
            print(f"{len(logs):,} rows: {time.monotonic() - started:.0f} s, {peak:.2f} GB")


CASES = {x.__name__[3:]: x for x in (on_press, on_fleet, on_sepsis, on_coverage, on_size)}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        CASES[case]()
