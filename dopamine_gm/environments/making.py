"""Makes a gymnasium task: from an id, from a class or function by name, or from one given."""

import contextlib
import importlib
import pkgutil
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from dopamine_gm.errors import ConfigError, suggest

Maker = Callable[..., gymnasium.Env]

_UNNAMED = " (from Python)"
_given: list[Maker] = []


def name_of(maker: Maker) -> str:
    """The `game` for it: 'module:name' if another process could import it by that."""
    name = getattr(getattr(maker, "func", maker), "__name__", "task").strip("<>")
    path = f"{getattr(maker, '__module__', '__main__')}:{name}"
    is_importable = not path.startswith("__main__:") and _unregistered(path) is maker
    return path if is_importable else name + _UNNAMED


@contextlib.contextmanager
def given(maker: Maker | None) -> Iterator[None]:
    """Within it, `maker` makes the task that no other process could find by name."""
    _given.extend([maker] if maker else [])
    try:
        yield
    finally:
        if maker:
            _given.pop()


def make(game: str, options: dict[str, Any]) -> gymnasium.Env:
    if not isinstance(game, str):
        raise ConfigError(f"game must be a gymnasium id such as 'CartPole-v1', not {game!r}.")
    if game.endswith(_UNNAMED) and not _given:
        raise ConfigError(
            f"The task {game} came from a function with no importable name. Give that again, as "
            "task=... to dopamine_gm.train or load_policy. For the command line, define it at the "
            "top level of a module."
        )
    maker = _given[-1] if game.endswith(_UNNAMED) else _unregistered(game)
    if not maker and game not in gymnasium.registry:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module("mo_gymnasium")
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            # The checker rejects vector rewards.
            spec = EnvSpec("Task", maker) if maker else game
            return gymnasium.make(spec, disable_env_checker=True, **options)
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
        if not callable(found := _named(wrapper) if isinstance(wrapper, str) else wrapper):
            raise ConfigError(
                f"GymnasiumEnvironment.wrappers holds {each!r}, which is no wrapper. Give one as "
                "@MyWrapper, or as ('gymnasium.wrappers.ClipReward', {'min_reward': -1})."
            )
        try:
            env = found(env, **arguments)
        except TypeError as error:
            raise ConfigError(f"GymnasiumEnvironment.wrappers: {each!r} failed: {error}") from None
    return env


def _unregistered(game: str) -> Maker | None:
    """What 'module:name' names, unless importing the module registers that as an id."""
    _, colon, name = game.rpartition(":")
    found = _named(game) if colon and name.isidentifier() else None
    is_registered = any(spec.name == name for spec in gymnasium.registry.values())
    return found if callable(found) and not is_registered else None


def _named(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError):
        return None
