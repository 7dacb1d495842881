"""Loads gin settings. Importing this lets gin read a byte-order mark, and 1e5 as a whole number."""

import functools
import graphlib
import inspect
import logging
import os
import re
from collections.abc import Sequence
from typing import Any

import gin

from dopamine_gm.config import gin_tables, mistakes, roles, statements, usage
from dopamine_gm.config.roles import Role
from dopamine_gm.config.statements import Sources

_Config = dict[tuple[str, str], dict[str, Any]]
# Dopamine gives these neither a type nor a whole number as their default.
_WHOLE_IN_DOPAMINE = ("replay_capacity", "batch_size", "seed")


def parse(files: Sequence[str], bindings: Sequence[str]) -> Sources:
    """Replaces gin's configuration, and leaves it unlocked. A binding may be a file's text."""
    gin.clear_config()
    sources = Sources(files, bindings)
    with mistakes.explained(sources), gin.unlock_config():
        gin.parse_config_files_and_bindings(files, bindings)
    return sources


def on_any_device(config: str) -> list[str]:
    """The bindings that undo a configuration's choice of device, for use on another machine."""
    return [f"{name} = None" for name in roles.having(Role.DEVICE, statements.values(config))]


def _refuse_circles(config: _Config) -> None:
    """Gin would follow a macro that refers to itself until the stack overflows."""
    refers_to = {
        owner: [reference.config_key for reference in gin.config.iterate_references(bound)]
        for owner, bound in config.items()
        if owner[1] == "gin.macro"
    }
    graphlib.TopologicalSorter(refers_to).prepare()


def _whole_numbers(config: _Config) -> dict[tuple[str, ...], Any]:
    """New bindings for the whole floats that reach an integer argument of ours or Dopamine's."""
    changes = {}

    def as_whole(value: Any) -> Any:
        if isinstance(value, gin.config.ConfigurableReference) and repr(value).startswith("%"):
            # The macro itself is changed, so that a later binding of it still takes effect.
            convert((*value.config_key, "value"))
        elif isinstance(value, list | tuple):
            return type(value)(map(as_whole, value))
        return int(value) if isinstance(value, float) and value.is_integer() else value

    def convert(binding: tuple[str, ...]) -> None:
        value = config.get((binding[0], binding[1]), {}).get(binding[2])
        if repr(whole := as_whole(value)) != repr(value):
            changes[binding] = whole

    for (scope, selector), bound in config.items():
        if usage.is_builtin(owner := gin_tables.configurable(selector)):
            for name, parameter in usage.parameters(owner).items():
                if name in bound and _takes_integers(parameter):
                    convert((scope, selector, name))
    return changes


def _takes_integers(parameter: inspect.Parameter) -> bool:
    if parameter.annotation is parameter.empty:
        return type(parameter.default) is int or parameter.name in _WHOLE_IN_DOPAMINE
    return set(re.findall(r"\b(int|float)\b", str(parameter.annotation))) == {"int"}


gin_tables.add_reader(functools.partial(open, encoding="utf-8-sig"), os.path.isfile)
gin.config.register_finalize_hook(_refuse_circles)
gin.config.register_finalize_hook(_whole_numbers)
# Gin logs each place where it looks for a file, and a miss as an error.
logging.getLogger().addFilter(lambda record: record.module != "resource_reader")
