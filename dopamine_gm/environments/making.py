"""Makes a gymnasium task: from an id, from a class or function by name, or from one given."""

import contextlib
import dataclasses
import importlib
import pkgutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from dopamine_gm.errors import ConfigError, suggest

Maker = Callable[..., gymnasium.Env]

_UNNAMED = " (from Python)"


@dataclasses.dataclass
class _Context:
    maker: Maker | None = None
    vet: Callable[[str], None] = lambda name: None


_contexts = [_Context()]


def name_of(maker: Maker) -> str:
    """The `game` for it: 'module:name' if another process could import it by that."""
    if not callable(maker):
        raise ConfigError("task must be a class or a function that makes a new task at each call.")
    name = getattr(getattr(maker, "func", maker), "__name__", "task").strip("<>")
    module = getattr(maker, "__module__", "__main__")
    path = f"{module}:{name}"
    is_importable = module != "__main__" and named(path) is maker and not _own_ids(module, name)
    return path if is_importable else name + _UNNAMED


@contextlib.contextmanager
def given(maker: Maker | None, vet: Callable[[str], None] = _Context.vet) -> Iterator[None]:
    """Within it, `maker` makes the task that no other process could find by name.

    `vet` sees each name of a task or a wrapper before it is imported, and raises to refuse it.
    """
    _contexts.append(_Context(maker, vet))
    try:
        yield
    finally:
        _contexts.pop()


def find(game: str) -> EnvSpec | str:
    """What `gymnasium.make` takes for an id, 'module:Id-v0', 'module:Class' or a given task."""
    if not isinstance(game, str):
        raise ConfigError(f"game must be a gymnasium id such as 'CartPole-v1', not {game!r}.")
    if game.endswith(_UNNAMED):
        if not (maker := _contexts[-1].maker):
            raise ConfigError(
                f"The task {game} came from a function with no importable name. Give that again, "
                "as task=... to dopamine_gm.train or load_policy. For the command line, define it "
                "at the top level of a module."
            )
        return EnvSpec("Task", maker)
    module, colon, name = game.rpartition(":")
    if colon:
        _contexts[-1].vet(game)
    if colon and name.isidentifier():
        return _find_in(module, name)
    if game not in gymnasium.registry:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module("mo_gymnasium")
    return game


def mistaken_for(game: str) -> str | None:
    """The id that release 0.1.0 trained in place of a 'module:Class' of the same name, if any."""
    module, colon, name = game.rpartition(":")
    if not (colon and name.isidentifier() and _ids(name)):
        return None
    _contexts[-1].vet(game)
    named(game)  # The module may register ids of its own.
    newest = _ids(name)[-1]
    return None if newest in _own_ids(module, name) else newest.id


def make(game: str, found: EnvSpec | str, options: dict[str, Any]) -> gymnasium.Env:
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning), _seeded_at_birth():
            # The checker rejects vector rewards.
            return gymnasium.make(found, disable_env_checker=True, **options)
    except gymnasium.error.UnregisteredEnv:
        raise ConfigError(
            f"There is no gymnasium task {game!r}. {suggest(game, gymnasium.registry)} "
            "A multi-objective game needs the package's multi-objective extra."
        ) from None
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise ConfigError(f"gymnasium cannot make the game {game!r}: {error}") from None


def wrap(env: gymnasium.Env, wrappers: Sequence[Any]) -> gymnasium.Env:
    """Each is a callable or its dotted name, alone or in a pair with its keyword arguments."""
    if not isinstance(wrappers, list | tuple):
        raise ConfigError(f"GymnasiumEnvironment.wrappers must be a list, not {wrappers!r}.")
    for each in wrappers:
        is_pair = isinstance(each, list | tuple) and len(each) == 2 and isinstance(each[1], dict)
        wrapper, arguments = each if is_pair else (each, {})
        if isinstance(wrapper, str):
            _contexts[-1].vet(wrapper)
            wrapper = named(wrapper)
        if not callable(wrapper):
            raise ConfigError(
                f"GymnasiumEnvironment.wrappers holds {each!r}, which is no wrapper. Give one as "
                "@MyWrapper, or as ('gymnasium.wrappers.ClipReward', {'min_reward': -1})."
            )
        try:
            env = wrapper(env, **arguments)
        except TypeError as error:
            raise ConfigError(f"GymnasiumEnvironment.wrappers: {each!r} failed: {error}") from None
    return env


def layers(env: gymnasium.Env) -> list[gymnasium.Env]:
    """Its wrappers, from the outermost in, and then the task itself."""
    return [env, *layers(env.env)] if isinstance(env, gymnasium.Wrapper) else [env]


def named(path: str) -> Any:
    """What 'module:name' or 'module.name' stands for, or None."""
    try:
        return pkgutil.resolve_name(path)
    except ImportError, AttributeError, ValueError:
        return None


def _find_in(module: str, name: str) -> EnvSpec:
    """The id that the module registers under that name, or else its class or function."""
    try:
        found = getattr(importlib.import_module(module), name, None)
    except (ImportError, TypeError, ValueError) as error:
        raise ConfigError(
            f"The module of the game '{module}:{name}' cannot be imported: {error}. Start in the "
            "folder that holds it, or add that folder to PYTHONPATH."
        ) from None
    if own := _own_ids(module, name):
        return own[-1]
    if not callable(found):
        raise ConfigError(
            f"There is no gymnasium task '{module}:{name}': {module} has no class or function "
            f"{name}. For an id that it registers, add the version, as in '{module}:{name}-v0'."
        )
    return EnvSpec("Task", found)


def _ids(name: str) -> list[EnvSpec]:
    """Those registered under that name, with the newest version last."""
    specs = (s for s in gymnasium.registry.values() if s.name == name and s.namespace is None)
    return sorted(specs, key=lambda spec: spec.version or 0)


def _own_ids(module: str, name: str) -> list[EnvSpec]:
    """Of `_ids`, those whose task is made by that module's package."""

    def package(spec: EnvSpec) -> str:
        entry = getattr(spec.entry_point, "func", spec.entry_point)
        path = entry if isinstance(entry, str) else getattr(entry, "__module__", "")
        return path.replace(":", ".").partition(".")[0]

    return [spec for spec in _ids(name) if package(spec) == module.partition(".")[0]]


@contextlib.contextmanager
def _seeded_at_birth() -> Iterator[None]:
    """A constructor's `self.np_random` follows NumPy's global generator, which our caller seeds.

    Gymnasium would seed it from the system, since a task first hears of a seed in `reset`.
    """
    original = gymnasium.utils.seeding.np_random

    def seeded(seed: int | None = None) -> Any:
        return original(int(np.random.randint(2**31)) if seed is None else seed)

    gymnasium.utils.seeding.np_random = seeded
    try:
        yield
    finally:
        gymnasium.utils.seeding.np_random = original
