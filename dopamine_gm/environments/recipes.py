"""Describes what makes a task, so that two tasks of one name can be told apart.

A description names each part, such as a partial's argument, a method's code, or a variable that a
lambda reads. Numbers are given as they are. All else is a hash, as a variable may hold a secret.
"""

import argparse
import contextlib
import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import numbers
import pathlib
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import numpy as np

from dopamine_gm.runs import user_modules

_SHOWN_BY_REPR = (str, bytes, range, enum.Enum, pathlib.PurePath, np.dtype, gymnasium.Space)
_RECORDS = (types.SimpleNamespace, argparse.Namespace)
# How far into one variable's containers and objects a description looks.
_DEPTH = 12


def describe(maker: Any, with_modules: bool) -> dict[str, str]:
    """What can be imported by name is given by that name, unless it is the user's own code and
    `with_modules` asks for it.
    """
    describer = _Describer(with_modules)
    describer.add("task", maker)
    return describer.parts


def digest(*values: Any) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:12]


class _Describer:
    def __init__(self, with_modules: bool) -> None:
        self.parts: dict[str, str] = {}
        self._with_modules = with_modules
        self._seen: dict[int, str] = {}

    def add(self, name: str, value: Any) -> None:
        while name in self.parts:
            name += "'"
        self.parts[name] = ""  # taken, while its value's own parts are added
        if isinstance(value, functools.partial):
            self.parts[name] = self._text(value.func)
            for key, argument in [*enumerate(value.args, 1), *sorted(value.keywords.items())]:
                self.add(f"argument {key} of {name}", argument)
        else:
            self.parts[name] = self._text(value)

    def _text(self, value: Any, depth: int = 0) -> str:
        if isinstance(value, numbers.Real):
            return repr(value if isinstance(value, bool) else float(value)).removesuffix(".0")
        if value is None or isinstance(value, types.ModuleType):
            return getattr(value, "__name__", "None")
        if isinstance(value, type | types.FunctionType):
            return self._code(value)
        if isinstance(value, _SHOWN_BY_REPR):
            return digest(value)
        if hasattr(type(value), "__array__"):
            with contextlib.suppress(TypeError, ValueError, RuntimeError):  # as if it is on a GPU
                return _of_array(np.asarray(value))
        inside = (
            [self._text(each, depth + 1) for each in _contents(value)] if depth < _DEPTH else []
        )
        return digest(self._code(type(value)), sorted(inside) if isinstance(value, set) else inside)

    def _code(self, owner: Any) -> str:
        """Its name. If another process could not import it, this also adds its parts."""
        if id(owner) in self._seen:
            return self._seen[id(owner)]
        module = owner.__module__
        found = sys.modules.get(module) if module != "__main__" else None
        is_importable = getattr(found, owner.__qualname__, None) is owner
        key, owner = id(owner), owner if isinstance(owner, type) else inspect.unwrap(owner)
        is_own = user_modules.is_own(owner)
        # A library's modules move between its releases, and a script may become a notebook.
        name = f"{module}:{owner.__name__}" if is_importable and is_own else owner.__name__
        self._seen[key] = name
        if not isinstance(owner, type | types.FunctionType):
            return name
        if is_own and (self._with_modules or not is_importable):
            parts = _of_class(owner) if isinstance(owner, type) else _of_function(owner)
        elif isinstance(owner, types.FunctionType) and not is_importable:
            parts = _closure(owner)
        else:
            return name
        if isinstance(owner, types.FunctionType) and is_own:
            self.parts.setdefault(f"code of {name}", "")
            self.parts[f"code of {name}"] = _of_code(owner, self.parts[f"code of {name}"])
        for part, value in parts:
            self.add(f"{part} in {name}", value)
        return name


def _contents(value: Any) -> list[Any]:
    """What a container or an object holds. A library's objects, such as loggers, stay closed."""
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | set | frozenset):
        return sorted(value, key=repr) if isinstance(value, frozenset) else list(value)
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    attributes = getattr(value, "__dict__", {})
    if isinstance(value, _RECORDS) or user_modules.is_own(type(value)):
        return list(attributes.items())
    # Such are a frozen distribution of SciPy's, and a function under a cache.
    return [attributes.get(name) for name in ("args", "kwds", "__wrapped__")]


def _of_class(owner: type) -> Iterator[tuple[str, Any]]:
    yield "bases", owner.__bases__
    for name, value in sorted(vars(owner).items()):
        if isinstance(value, types.FunctionType) or not name.startswith(("__", "_abc_")):
            yield name, value


def _of_function(function: Any) -> Iterator[tuple[str, Any]]:
    yield from _closure(function)
    read = {
        step.argval
        for code in _nested(function.__code__)
        for step in dis.get_instructions(code)
        if step.opname == "LOAD_GLOBAL"
    }
    yield from (
        (name, function.__globals__[name]) for name in sorted(read & {*function.__globals__})
    )


def _closure(function: Any) -> Iterator[tuple[str, Any]]:
    if function.__defaults__ or function.__kwdefaults__:
        yield "defaults", (function.__defaults__, function.__kwdefaults__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # a variable that has no value yet
            yield name, cell.cell_contents


def _of_code(function: Any, earlier: str) -> str:
    """Comments, docstrings and line numbers do not count. It starts with Python's version."""
    pieces: list[Any] = [earlier]
    for code in _nested(function.__code__):
        for step in dis.get_instructions(code):
            argument = step.argval
            is_set = isinstance(argument, frozenset)
            shown = sorted(map(repr, argument)) if is_set else argument
            pieces.append((step.opname, None if isinstance(argument, types.CodeType) else shown))
    return f"{sys.implementation.cache_tag} {digest(pieces)}"


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _of_array(array: np.ndarray) -> str:
    content = repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
    return digest(array.shape, hashlib.sha256(content).digest())
