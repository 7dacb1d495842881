"""The `dopamine-gm` command: parses, calls, prints. Each command imports only what it needs."""

import argparse
import functools
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dopamine_gm
from dopamine_gm import errors
from dopamine_gm.output import notices

if TYPE_CHECKING:
    from dopamine_gm.trained.policy import Policy


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # As under the train command, so that a gin file can import a module of the user's.
    sys.path.append(os.getcwd())
    try:
        return options.pop("call")(**options) or 0
    except BrokenPipeError as error:
        if errors.is_from_task(error):
            raise
        # As after `| head`. Python would flush once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except (errors.Error, OSError) as error:
        if errors.is_from_task(error):
            raise
        print(f"Error: {errors.message(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130


def _sweep(**options: Any) -> int:
    from dopamine_gm.sweeps import sweep

    return sweep.run(**options)


def _status(folder: Path) -> None:
    from dopamine_gm.sweeps import status

    print(status.describe(status.of_folder(folder), folder))


def _report(sources: list[str], out: Path, returns: str, columns: list[str], **others: Any) -> None:
    from dopamine_gm.reports import report, selection

    print(report.write(sources, out, selection.Options(**others), returns, columns))


def _evaluate(**given: Any) -> None:
    from dopamine_gm.output import files
    from dopamine_gm.runs.folder import refuse_as_output

    options = argparse.Namespace(**given)
    for flag, path in {"--plot": options.plot, "--tails": options.tails}.items():
        if path and path.suffix not in (".png", ".pdf", ".svg"):
            raise errors.ConfigError(f"{flag} must end in .png, .pdf or .svg, not {path.name!r}.")
    for output in (options.json, options.plot, options.tails):
        if output not in (None, "-"):
            refuse_as_output(Path(output))
    _guard_imports(options.runs)
    policies = [_policy(run, options.weights, options.gin_bindings) for run in options.runs]
    from dopamine_gm.trained import evaluation, evaluation_views

    calibrate = options.calibration or options.plot is not None
    results = [
        {"run": run, "weights": options.weights, "gin_bindings": options.gin_bindings}
        | evaluation.evaluate(
            policy, options.episodes, options.seed, options.alpha, calibrate, options.num_envs
        )
        for run, policy in zip(options.runs, policies, strict=True)
    ]
    as_json = json.dumps(results if len(results) > 1 else results[0], indent=2)
    print(as_json if options.json == "-" else evaluation_views.describe(results))
    if options.json not in (None, "-"):
        with files.output_file(Path(options.json)) as path:
            path.write_text(as_json + "\n")
    if options.plot:
        evaluation_views.plot_calibration(results, options.plot)
    if options.tails:
        evaluation_views.plot_tails(results, options.tails)


def _watch(out: Path, seed: int, steps: int, **which: Any) -> None:
    policy = _policy(**which)
    from dopamine_gm.trained import video

    print(f"Wrote {video.write(policy, out, seed, steps):,} steps to {out}")


def _export(out: Path, **which: Any) -> None:
    policy = _policy(**which)
    from dopamine_gm.trained import export

    export.write(policy, out)
    print(f"Wrote a SavedModel to {out}")


def _doctor(as_json: bool) -> int:
    with notices.dropped():
        from dopamine_gm.doctor import report
    from dopamine_gm.output import console

    found = report.examine((lambda _: None) if as_json else console.say)
    if as_json:
        print(json.dumps(found, indent=2))
    return 0 if found["passed"] else 1


def _study(name: str, **options: Any) -> None:
    with notices.dropped():
        from dopamine_gm.analysis import commands

    print(commands.run(name, **options))


def _guard_imports(runs: Sequence[str]) -> None:
    """For the whole command, as libraries try optional imports at any time."""
    from dopamine_gm.runs.folder import RunFolder

    for folder in map(RunFolder, runs):
        folder.require_checkpoint()
        sys.path[:] = [entry for entry in sys.path if not folder.holds(entry)]


def _policy(run: str, weights: str, gin_bindings: list[str]) -> "Policy":
    _guard_imports([run])
    with notices.dropped():
        import dopamine_gm.plugin
    return dopamine_gm.load_policy(run, weights, gin_bindings)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _path(text: str) -> Path:
    if "://" in text:
        raise argparse.ArgumentTypeError(f"{text} is a URL. Use a local or mounted disk.")
    return Path(text).expanduser()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dopamine-gm",
        description="Sweeps, reports and tools for GM-DQN and MMDQN. To train one run, use "
        "python -m dopamine.discrete_domains.train.",
    )
    parser.add_argument("--version", action="version", version=dopamine_gm.__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(call: Any, summary: str, gin: str = "", name: str = "") -> Callable[..., object]:
        subparser = commands.add_parser(
            name or call.__name__[1:], help=summary, description=summary
        )
        subparser.set_defaults(call=call)
        add = subparser.add_argument
        if gin:
            add(
                "--gin_bindings",
                action="append",
                default=[],
                metavar="B",
                help=f'repeatable; such as "{gin}"',
            )
        if call in (_evaluate, _watch, _export):
            add("--weights", choices=["latest", "best"], default="latest", help="default: latest")
        return add

    add = command(_sweep, "train methods x games x seeds, here or on Slurm", "Sweep.seeds = [0, 1]")
    add("gin_file", metavar="SWEEP.gin", help="such as gin_configs/sweeps/cartpole.gin")
    add("--base_dir", type=_path, required=True, help="use it again to resume")
    add("--jobs", type=int, default=1, help="cells at once on this machine (default: 1)")
    add("--slurm", action="store_true", dest="on_slurm", help="submit job arrays; see Slurm.*")
    add("--wait", action="store_true", help="with --slurm, stay until the jobs have ended")
    add("--dry-run", action="store_true", help="check and list the cells, and estimate their cost")
    add("--smoke", action="store_true", help="run a shrunken copy, in BASE_DIR/.smoke")
    add(
        "--drop-replays",
        action="store_true",
        help="save disk: finished cells keep only their weights, and cannot be extended",
    )

    add = command(_status, "show each cell's state, progress, score and time left")
    add("folder", type=_path, help="a sweep's or a run's")

    add = command(_report, "compare methods: an HTML page, figures, CSV files and a LaTeX table")
    add("sources", nargs="+", metavar="SOURCE", help="PATH or NAME=PATH, of a folder or a file")
    add("--out", type=_path, required=True, help="the folder to write to")
    add("--games", type=_names, default=[], help="comma-separated (default: all)")
    add(
        "--methods",
        action="append",
        default=[],
        help="only these, in this order: comma-separated, or repeated (default: all)",
    )
    add(
        "--intervals",
        choices=["student", "bootstrap"],
        default="student",
        help="bootstrap is Agarwal et al.'s, and too narrow for few seeds (default: student)",
    )
    add("--score", choices=["final", "best"], default="final", help="of each run (default: final)")
    add("--smooth", type=int, default=1, metavar="N", help="a running mean of N iterations")
    add(
        "--returns",
        choices=["train", "eval", "mixed"],
        help="mixed ranks both kinds together (default: eval if all have it, or else train)",
    )
    add(
        "--lengths",
        choices=["common", "own"],
        default="common",
        help="common scores a game's runs at the length of the shortest (default: common)",
    )
    add(
        "--columns",
        action="append",
        default=[],
        metavar="NAME=TITLE,...",
        help='what the columns of a table hold, such as "score=Value,frames=Step"',
    )
    add("--min-frames", type=float, metavar="N", help="leave out the runs that are shorter")
    add("--max-frames", type=float, metavar="N", help="cut every run there, such as 50e6")

    override = "Policy.risk = @CVaR()"
    add = command(_evaluate, "play seeded episodes with trained agents", override)
    add("runs", nargs="+", metavar="RUN", help="run folders, shown side by side")
    add("--episodes", type=int, default=30, help="default: 30")
    add("--seed", type=int, default=0)
    add(
        "--num_envs",
        type=int,
        metavar="N",
        help="episodes at once (default: 16 on Atari, 64 on MinAtar, and otherwise 1)",
    )
    add("--alpha", type=float, default=0.1, help="the level of each CVaR (default: 0.1)")
    add("--calibration", action="store_true", help="compare predicted returns with real ones")
    add("--plot", type=_path, metavar="FILE", help="calibrate, and draw the PIT histograms")
    add("--tails", type=_path, metavar="FILE", help="draw the lower tail of each run's scores")
    add("--json", nargs="?", const="-", metavar="FILE", help="print JSON, or also write it to FILE")

    add = command(_watch, "render an episode beside each action's return density", override)
    add("run", metavar="RUN")
    add("--out", type=_path, required=True, help="a .mp4 or .gif file")
    add("--steps", type=int, default=1000, help="at most (default: 1000)")
    add("--seed", type=int, default=0)

    add = command(_export, "write a policy as a TensorFlow SavedModel", override)
    add("run", metavar="RUN")
    add("--out", type=_path, required=True, help="the folder to write to")

    add = command(_doctor, "check this machine's devices and updates, and time it: 2 minutes")
    add("--json", action="store_true", dest="as_json", help="print JSON, for a bug report")

    for name, summary, example in [
        ("fit", "fit particles to a mixture with each kernel", "FitTest.steps = 500"),
        ("contraction", "measure how a Bellman step changes a metric", "Contraction.gamma = 0.5"),
    ]:
        add = command(functools.partial(_study, name), summary, example, name)
        add("--gin_files", action="append", default=[], metavar="FILE")
        add("--out", type=_path, default=Path("runs", name), help="default: %(default)s")
    return parser
