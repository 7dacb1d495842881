"""`config.gin` and `run.json`: what a run was trained with, for people and for reports."""

import contextlib
import importlib.metadata
import io
import itertools
import json
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dopamine_gm
from dopamine_gm.config import statements
from dopamine_gm.errors import RunError
from dopamine_gm.output import files
from dopamine_gm.runs import checkpoints, migrations
from dopamine_gm.runs.folder import FORMAT_VERSION, RunFolder

# An iteration's `training_steps` and `evaluation_steps`.
Budget = Sequence[int]

_PACKAGES = (
    *("dopamine-rl", "tensorflow", "jax", "flax", "optax", "numpy", "gin-config", "pot"),
    *("ale-py", "gymnasium", "minatar"),
)


def stored_config(folder: RunFolder) -> str | None:
    """That of a run with a checkpoint, which is read only if `config.gin` is gone."""
    if folder.has_checkpoint() and folder.config.exists():
        return open_config(folder.config).read()
    return _checkpoints_config(folder)


def was_begun_by_another_release(folder: RunFolder) -> bool:
    with contextlib.suppress(OSError, RunError, LookupError):
        return folder.read_info()["starts"][0]["packages"]["dopamine-gm"] != dopamine_gm.__version__
    return False


def implied_bindings(folder: RunFolder) -> list[str]:
    """What a run of release 0.1.0 did without saying so, and must go on doing."""
    return [migrations.CHANNELS_LAST] * (
        migrations.CHANNELS_LAST in (_checkpoints_config(folder) or "")
    )


def _checkpoints_config(folder: RunFolder) -> str | None:
    if not (checkpoint := checkpoints.open_newest(folder.checkpoints, lambda _: None, ())):
        return None
    with checkpoint:
        return checkpoint.manifest["config"]


def is_config(path: str) -> bool:
    """Whether that is the `config.gin` of a run."""
    folder = RunFolder(Path(path).parent)
    return Path(path).name == folder.config.name and folder.config.exists() and folder.info.exists()


def open_config(path: str | Path) -> io.StringIO:
    """A run's `config.gin`, as gin can read it today."""
    file = io.StringIO(migrations.config(Path(path).read_text("utf-8-sig", "replace")))
    file.name = str(path)
    return file


def budget_in(values: Mapping[str, Any]) -> Budget:
    evaluates = values.get("create_runner.schedule") != "continuous_train"
    return [values["Runner.training_steps"], values["Runner.evaluation_steps"] * evaluates]


def describe(budget: Budget) -> str:
    return f"training_steps = {budget[0]} and evaluation_steps = {budget[1]}"


def start(iteration: int, device: str, **arithmetic: bool) -> dict[str, Any]:
    return {"iteration": iteration, "device": device, **arithmetic, **software()}


def software() -> dict[str, Any]:
    versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
    return {
        "platform": platform.platform(),
        "python": platform.python_version(),
        "packages": {"dopamine-gm": dopamine_gm.__version__, **versions},
    }


def write(
    folder: RunFolder,
    config: str,
    info: Mapping[str, Any],
    ran: Sequence[Budget],
    new_start: dict[str, Any] | None = None,
) -> None:
    """Adds what each iteration `ran` to both files. One that is up to date is left alone."""
    starts = []
    with contextlib.suppress(OSError, RunError, KeyError):
        starts = folder.read_info()["starts"]
    stated = budget_in(statements.expanded(statements.values(config), {}))
    stretches, remarks, done = [], [], 0
    for budget, group in itertools.groupby(ran):
        first, done = done + 1, done + len(list(group))
        lengths = {"training_steps": budget[0], "evaluation_steps": budget[1]}
        stretches.append({"iterations": done - first + 1, **lengths})
        if budget != stated and all(isinstance(length, int) for length in stated):
            remarks.append(f"# Iterations {first} to {done} ran with {describe(budget)}.\n")
    starts += [new_start] if new_start else []
    whole = {"format_version": FORMAT_VERSION, **info, "ran": stretches, "starts": starts}
    for path, text in {
        folder.config: "".join(remarks) + config,
        folder.info: json.dumps(whole, indent=2) + "\n",
    }.items():
        if not path.exists() or path.read_bytes() != text.encode():
            files.write_text(path, text)


def check_unused(folder: RunFolder) -> None:
    """Refuses to start afresh over earlier work, or over the user's files of the same names."""
    work = [folder.scores, *folder.checkpoints.glob("[!.]*"), *folder.logs.glob("[!.]*")]
    for found in (path for path in work if path.exists() and path != folder.under_way):
        raise RunError(
            f"{folder.path} holds earlier work, such as {found}, but no usable checkpoint of this "
            "plugin. Nothing was changed. Restore a checkpoint, or use another base_dir."
        )
    for path, mark in (
        (folder.config, b"\nRunner.log_every_n = "),
        (folder.info, b"settings_digest"),
    ):
        if path.exists() and mark not in path.read_bytes():
            raise RunError(
                f"A run writes its own {path.name}, which would replace your {path}. Rename that, "
                "or use another base_dir."
            )
