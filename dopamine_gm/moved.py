"""Keeps released import paths working, for programs, gin files and pickled Slurm jobs."""

import functools
import importlib
import importlib.abc
import importlib.machinery
import sys
from types import ModuleType
from typing import Any

# A released module, or "module:name" for a name that went elsewhere than the rest of its module.
MOVED = {
    "settings": "config.loading",
    "plugin.checkpoints": "runs.checkpoints",
    "plugin.console": "output.console",
    "plugin.memory": "machine.memory",
    "experiments.readers.tables": "output.tables",
}
_PACKAGE = "dopamine_gm."


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Gives the very module that an old path became, so that classes and patches stay one."""

    def find_spec(self, name: str, *_: Any) -> importlib.machinery.ModuleSpec | None:
        if name.startswith(_PACKAGE) and name.removeprefix(_PACKAGE) in MOVED:
            return importlib.machinery.ModuleSpec(name, self)
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__.removeprefix(_PACKAGE)
        sys.modules[module.__name__] = new = importlib.import_module(_PACKAGE + MOVED[old])
        vars(new).setdefault("__getattr__", names_of(old))


def names_of(old: str) -> Any:
    """A module's `__getattr__`, for the names that have left it."""
    return functools.partial(_find_name, old)


def _find_name(old: str, name: str) -> Any:
    if (moved := MOVED.get(f"{old}:{name}")) is None:
        raise AttributeError(f"module '{_PACKAGE}{old}' has no attribute {name!r}")
    module, _, new_name = moved.partition(":")
    return getattr(importlib.import_module(_PACKAGE + module), new_name or name)


def install() -> None:
    sys.meta_path.insert(0, _Finder())
