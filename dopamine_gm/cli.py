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
from dopamine_gm.basics.names import column_titles, names_a_function
from dopamine_gm.output import notices

if TYPE_CHECKING:
    from dopamine_gm.trained.policy import Policy

_USUAL_LEVELS = (0.05, 0.25, 0.5, 0.95)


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
    for name in ("plot", "tails", "frontier"):
        if (path := given[name]) and path.suffix not in (".png", ".pdf", ".svg"):
            raise errors.ConfigError(f"--{name} must end in .png, .pdf or .svg, not {path.name!r}.")
    for output in (options.json, options.plot, options.tails, options.frontier):
        if output not in (None, "-"):
            refuse_as_output(Path(output))
    if options.plot and all(map(names_a_function, options.runs)):
        raise errors.ConfigError("--plot draws a run's calibration, and a function has none.")
    policies = _policies(options.runs, options.weights, options.gin_bindings)
    from dopamine_gm.trained import evaluation, evaluation_views

    results = evaluation.evaluate(
        *(policies, options.episodes, options.seed, options.alpha),
        *(options.calibration or options.plot is not None, options.num_envs),
        task=options.task,
        below=options.below,
        levels=options.levels or (_USUAL_LEVELS if options.frontier else ()),
    )
    asked = {"weights": options.weights, "gin_bindings": options.gin_bindings}
    results = [{"run": run} | asked | x for run, x in zip(options.runs, results, strict=True)]
    as_json = json.dumps(results if len(results) > 1 else results[0], indent=2)
    print(as_json if options.json == "-" else evaluation_views.describe(results))
    if options.json not in (None, "-"):
        with files.output_file(Path(options.json)) as path:
            path.write_text(as_json + "\n")
    if options.plot:
        evaluation_views.plot_calibration([x for x in results if "calibration" in x], options.plot)
    if options.tails:
        evaluation_views.plot_tails(results, options.tails)
    if options.frontier:
        evaluation_views.plot_frontier(results, options.frontier)


def _assess(logs: Path, policies: list[str], columns: list[str], out: Path, **others: Any) -> None:
    from dopamine_gm.logs import episodes, sources

    titles = column_titles(columns, episodes.ROLES, sources.EXAMPLE)
    named = dict(zip(policies, _policies(policies, "latest", []), strict=True))
    print(result := dopamine_gm.assess(logs, named, columns=titles, **others))
    result.write(out)
    print(f"\nThe table, its JSON and a figure of the tails are in {out}")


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


def _policies(names: Sequence[str], weights: str, gin_bindings: list[str]) -> list[Any]:
    """For each run's folder its policy, and for each 'module:function' that function."""
    _guard_imports([name for name in names if not names_a_function(name)])
    with notices.dropped():
        from dopamine_gm.trained import rules
    return [
        rules.find(x) if names_a_function(x) else _policy(x, weights, gin_bindings) for x in names
    ]


def _numbers(text: str) -> list[float]:
    return list(map(float, _names(text)))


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
    add = command(_evaluate, "play seeded episodes with trained agents or your own rules", override)
    add(
        "runs",
        nargs="+",
        metavar="POLICY",
        help="a run's folder or module:function; each is compared with the first",
    )
    add("--task", help="for functions: an id or module:Class (default: the first run's task)")
    add("--episodes", type=int, default=30, help="default: 30")
    add("--seed", type=int, default=0)
    add(
        "--num_envs",
        type=int,
        metavar="N",
        help="episodes at once (default: 16 on Atari, 64 on MinAtar, and otherwise 1)",
    )
    add("--alpha", type=float, default=0.1, help="the level of each CVaR (default: 0.1)")
    add("--below", type=float, metavar="X", help="also give the chance of a score under this")
    add("--frontier", type=_path, metavar="FILE", help="draw each policy's mean against its CVaR")
    add(
        "--levels",
        type=_numbers,
        help="comma-separated values of α at which an EpisodeCVaR run also plays (default with "
        f"--frontier: {','.join(map(str, _USUAL_LEVELS))})",
    )
    add("--calibration", action="store_true", help="compare predicted returns with real ones")
    add("--plot", type=_path, metavar="FILE", help="calibrate, and draw the PIT histograms")
    add("--tails", type=_path, metavar="FILE", help="draw the lower tail of each run's scores")
    add("--json", nargs="?", const="-", metavar="FILE", help="print JSON, or also write it to FILE")

    add = command(_assess, "estimate policies' totals from logged episodes, with no simulator")
    add("logs", type=_path, metavar="LOGS", help="a CSV or Parquet file, or a Minari data set")
    add(
        "--policy",
        action="append",
        required=True,
        dest="policies",
        help="a run's folder or module:function; repeatable",
    )
    add("--alpha", type=float, default=0.1, help="the level of each CVaR (default: 0.1)")
    add("--below", type=float, metavar="X", help="also give the chance of a total under this")
    add("--observation", type=_names, help="comma-separated columns (default: all the others)")
    add(
        "--columns",
        action="append",
        default=[],
        metavar="NAME=TITLE,...",
        help='for other titles than episode, step, action, reward and done, as in "reward=Profit"',
    )
    add("--complete", action="store_true", help="every episode is logged to its real end")
    add("--seed", type=int, default=0)
    add("--out", type=_path, default=Path("runs/assessment"), help="default: %(default)s")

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
