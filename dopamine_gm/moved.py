"""Keeps released import paths working, for programs, gin files and pickled Slurm jobs."""

import functools
import importlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any

# A released module or package, or "module:name" for a name that went elsewhere than the rest.
# An empty value is a package that is gone. Gin selectors stay as released, through `module=`.
MOVED = {
    "settings": "config.loading",
    "run_folder": "runs.folder",
    "run_folder:LOCK_WAIT": "runs.locks:WAIT",
    "run_folder:busy": "runs.locks",
    "run_folder:only_writer": "runs.locks",
    "run_folder:atomic_write": "output.files",
    "run_folder:write_text": "output.files",
    "agents.agent": "agents.distributional_dqn",
    "agents.agent:Agent": "agents.distributional_dqn:DistributionalDQN",
    "plugin.checkpoints": "runs.checkpoints",
    "plugin.clipping": "training.clipping",
    "plugin.configuration": "plugin.stock",
    "plugin.configuration:arguments": "config.usage",
    "plugin.configuration:snapshot": "config.usage",
    "plugin.configuration:check_unchanged": "runs.identity",
    "plugin.configuration:digest": "runs.release_1",
    "plugin.console": "output.console",
    "plugin.console:Progress": "training.progress",
    "plugin.environments": "environments",
    "plugin.episodes": "training.episodes",
    "plugin.export": "trained.export",
    "plugin.factory": "training.factory",
    "plugin.factory:AnyAgent": "agents.interface:Agent",
    "plugin.factory:RunSettings": "training.bindings:RunnerBindings",
    "plugin.history": "runs.history",
    "plugin.memory": "machine.memory",
    "plugin.policy": "trained.policy",
    "plugin.policy:load": "trained.loading",
    "plugin.runner": "training.runner",
    "plugin.stopping": "training.stopping",
    "experiments": "",
    "experiments.aggregates": "reports.aggregates",
    "experiments.atari_scores": "reports.atari_scores",
    "experiments.comparison": "reports.comparison",
    "experiments.comparison:brief": "reports.lengths",
    "experiments.evaluation": "trained.evaluation",
    "experiments.grid": "sweeps.grid",
    "experiments.grid:FORMAT_VERSION": "runs.manifest",
    "experiments.grid:MANIFEST": "runs.manifest",
    "experiments.grid:read_manifest": "runs.manifest",
    "experiments.grid:write_manifest": "runs.manifest",
    "experiments.plots": "reports.plots",
    "experiments.preflight": "sweeps.preflight",
    "experiments.processes": "sweeps.processes",
    "experiments.readers": "reports.readers",
    "experiments.readers.published:read_dopamine": "reports.readers.published:read_json",
    "experiments.readers.tables": "output.tables",
    "experiments.report": "reports.report",
    "experiments.results": "reports.results",
    "experiments.slurm": "sweeps.slurm",
    "experiments.status": "sweeps.status",
    "experiments.studies": "studies.commands",
    "experiments.style": "output.style",
    "experiments.sweep": "sweeps.sweep",
    "experiments.text_table": "output.text_table",
    "experiments.video": "trained.video",
}
_MOVED_WHOLE = ("plugin.environments", "experiments.readers")
_PACKAGE = "dopamine_gm."
# Modules from outside the package that a stored run may import.
_MOVED_IN = {"benchmarks.quantile_huber": "losses"}


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives the very module that an old path became, so that classes and patches stay one."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name in _MOVED_IN:
            return importlib.machinery.ModuleSpec(name, self)
        new = _new_name(name.removeprefix(_PACKAGE)) if name.startswith(_PACKAGE) else None
        return (
            None if new is None else importlib.machinery.ModuleSpec(name, self, is_package=not new)
        )

    def exec_module(self, module: ModuleType) -> None:
        if moved := _MOVED_IN.get(module.__name__):
            sys.modules[module.__name__] = importlib.import_module(_PACKAGE + moved)
            return
        old = module.__name__.removeprefix(_PACKAGE)
        if new := _new_name(old):
            sys.modules[_PACKAGE + old] = module = importlib.import_module(_PACKAGE + new)
        vars(module).setdefault("__getattr__", names_of(old))


def names_of(old: str) -> Any:
    """A module's `__getattr__`, for the names and the submodules that have left it."""
    return functools.partial(_find_name, old)


def _new_name(old: str) -> str | None:
    package, _, module = old.rpartition(".")
    if old not in MOVED and package in _MOVED_WHOLE:
        inside = f"{MOVED[package]}.{module}"
        return inside if importlib.util.find_spec(_PACKAGE + inside) else None
    return MOVED.get(old)


def _find_name(old: str, name: str) -> Any:
    if (submodule := f"{old}.{name}".lstrip(".")) in MOVED:
        return importlib.import_module(_PACKAGE + submodule)
    if (moved := MOVED.get(f"{old}:{name}")) is None:
        raise AttributeError(f"module {(_PACKAGE + old).rstrip('.')!r} has no attribute {name!r}")
    module, _, new_name = moved.partition(":")
    return getattr(importlib.import_module(_PACKAGE + module), new_name or name)


def install() -> None:
    sys.meta_path.insert(0, _Finder())
