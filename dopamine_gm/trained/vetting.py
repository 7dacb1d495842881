"""Keeps a run's stored configuration from running code of its own choice as the run is loaded.

It may name the user's own modules. From Python's library and from installed packages it may name
only tasks, wrappers and what is registered with gin. Nothing is imported from the run's folder.
"""

import importlib.util
import inspect
import itertools
import re
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import gin
import gymnasium
from gin.config_parser import BindingStatement, ImportStatement

from dopamine_gm.config import gin_tables, statements
from dopamine_gm.environments import making
from dopamine_gm.errors import ConfigError
from dopamine_gm.runs import user_modules
from dopamine_gm.runs.folder import RunFolder

# A module that has no such line can hold no task or wrapper, and registers nothing with gin.
_HAS_A_PART = re.compile(
    rb"^\s*(import|from) [\w., ]*\b(gin|\w*gym\w*|dopamine\w*)\b", re.MULTILINE
)


class Vetter:
    """What the caller's own `bindings` name is trusted."""

    def __init__(self, folder: RunFolder, bindings: Sequence[str]) -> None:
        self._folder = folder
        given = list(statements.Sources((), bindings).statements())
        self._trusted = {each.module for each in given if isinstance(each, ImportStatement)} | {
            leaf
            for each in given
            if isinstance(each, BindingStatement)
            for leaf in statements.leaves(each.value)
            if isinstance(leaf, str)
        }

    def check_imports(self, config: str) -> None:
        """Call it before gin parses the text, since gin imports as it reads."""
        for statement in statements.of_text(config):
            if isinstance(statement, BindingStatement):
                continue
            if not isinstance(statement, ImportStatement) or "__gin__" in statement.module:
                raise ConfigError(
                    f"The configuration stored in {self._folder.path} has a line that no run "
                    f"writes: {statement.location.line_content.strip()}. It was not loaded."
                )
            if statement.module not in self._trusted:
                self._check_module(statement.module, statement.format())

    def check_references(self, config: str) -> None:
        """Dopamine registers its runners too, which would unpickle files from any folder."""
        for leaf in statements.leaves(list(statements.values(config).values())):
            if isinstance(leaf, statements.Reference):
                found = gin_tables.configurable(leaf.name)
                module = getattr(found, "__module__", "")
                is_part = "network" in module or (inspect.isfunction(found) and "agents" in module)
                if module.startswith("dopamine.") and not is_part:
                    raise ConfigError(
                        f"The configuration stored in {self._folder.path} refers to {leaf!r}, "
                        "which is no part of a policy. It was not loaded."
                    )

    def check_name(self, name: str) -> None:
        """For a `game` or a wrapper, such as 'module:Task' or 'module.Wrapper'."""
        if name in self._trusted:
            return
        self._check_module(name.partition(":")[0], repr(name))
        found = making.named(name)
        if callable(found) and not _is_harmless(found):
            raise self._refusal(
                repr(name),
                "is not a task or a wrapper, and is not in a module of your own",
                "bind the same game or wrappers yourself",
            )

    def _check_module(self, path: str, asked: str) -> None:
        """Each package is checked before the search for its module imports it."""
        for name in itertools.accumulate(path.split("."), "{}.{}".format):
            if name in sys.modules:
                continue
            try:
                spec = importlib.util.find_spec(name)
            except ImportError, ValueError:
                spec = None
            if self._is_in_the_run(name, spec):
                raise ConfigError(
                    f"{self._folder.path} names {asked}, which is in the run's own folder. Nothing "
                    "is imported from there. If you trust it, move it to a folder of your own."
                )
            if spec is None:
                return  # An attribute follows, or else the import will say what is missing.
            if not user_modules.is_own_file(name, _files(spec)[0]) and not _may_have_a_part(spec):
                raise self._refusal(
                    asked,
                    "holds no task, no wrapper and nothing that is registered with gin",
                    "give the same line yourself",
                )

    def _is_in_the_run(self, name: str, spec: ModuleSpec | None) -> bool:
        if spec:
            return any(map(self._folder.holds, _files(spec)))
        beside = (Path(f"{name}.py"), Path(name))
        return any(path.exists() and self._folder.holds(path) for path in beside)

    def _refusal(self, asked: str, reason: str, remedy: str) -> ConfigError:
        return ConfigError(
            f"{self._folder.path} names {asked}, which {reason}. Loading a run executes nothing "
            f"that its files choose. If you trust it, {remedy}, with --gin_bindings."
        )


def _is_harmless(found: Any) -> bool:
    found = getattr(found, "func", found)
    if isinstance(found, type) and issubclass(found, gymnasium.Env):
        return True
    if user_modules.is_own(found):
        return True
    if str(getattr(found, "__module__", "")).startswith("dopamine"):
        return False
    try:
        return gin.get_configurable(found) is not None
    except ValueError, TypeError:
        return False


def _files(spec: ModuleSpec) -> list[Path]:
    """A package's folders, or a module's file. A built-in module counts as Python's own."""
    file = str(spec.origin if spec.has_location else re.__file__)
    return list(map(Path, spec.submodule_search_locations or [file]))


def _may_have_a_part(spec: ModuleSpec) -> bool:
    if spec.name.partition(".")[0] in sys.stdlib_module_names or spec.name.endswith("__main__"):
        return False
    files = (file for place in _files(spec) for file in [place, *place.rglob("*.py")])
    return any(file.is_file() and _HAS_A_PART.search(file.read_bytes()) for file in files)
