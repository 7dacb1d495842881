"""Gin's own tables, where it has no public call. Only this module uses gin's private names."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import IO, Any

import gin

from dopamine_gm.basics import turns


def add_reader(read: Callable[[str], IO[str]], takes: Callable[[str], bool]) -> None:
    """It goes first in line, as gin's own reader takes every file."""
    gin.config._FILE_READERS.insert(0, (read, takes))


def open_file(name: str) -> IO[str] | None:
    """The file that gin would read under that name."""
    for prefix in gin.config._LOCATION_PREFIXES:
        for reader, exists in gin.config._FILE_READERS:
            if exists(path := os.path.join(prefix, name)):
                return reader(path)
    return None


def configurable(selector: str) -> Any:
    """The class or function of that name, or None if there is not exactly one."""
    registry = gin.config._REGISTRY
    matches = registry.matching_selectors(selector.rpartition("/")[2])
    return registry[matches[0]].wrapped if len(matches) == 1 else None


def count_as_called(configurable: Any) -> None:
    """For one whose bindings were read in place of a call, so that they count as used."""
    key = "", gin.config._inverse_lookup(configurable).selector
    gin.config._OPERATIVE_CONFIG.setdefault(key, {}).update(gin.config._CONFIG.get(key, {}))


def configurable_names() -> set[str]:
    return {selector.rpartition(".")[2] for selector, _ in gin.config._REGISTRY.items()}


def constants() -> dict[str, Any]:
    return dict(gin.config._CONSTANTS.items())


@contextlib.contextmanager
def set_aside() -> Iterator[None]:
    """Takes a turn at gin's tables, and puts the caller's configuration back afterwards."""
    config = gin.config
    tables = [config._CONFIG, config._OPERATIVE_CONFIG, config._IMPORTS, config._SINGLETONS]
    with turns.taken():
        saved, locked = [table.copy() for table in tables], gin.config_is_locked()
        try:
            yield
        finally:
            gin.clear_config()
            for table, contents in zip(tables, saved, strict=True):
                table.update(contents)
            config._set_config_is_locked(locked)
