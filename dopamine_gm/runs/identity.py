"""What makes two runs one method: the values in use, not the text of their gin files."""

import hashlib
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dopamine_gm.basics import games
from dopamine_gm.config import roles, statements, usage
from dopamine_gm.config.roles import Role
from dopamine_gm.errors import ConfigError

# Version 1 was a hash of the gin text. `release_1` works its digests out again.
DIGEST_VERSION = 2

_PARENT = "ResumableRunner.initial_weights"


class OtherSettings(ConfigError):
    """A folder holds a run that was begun with other settings."""


class _Unset:
    def __repr__(self) -> str:
        return "unset"


_UNSET = _Unset()


def check_unchanged(stored: str, folder: Path, now: usage.Usage) -> None:
    """Refuses values that differ from a stored run's, but for run length, device and logging."""
    if changes := _changes(stored, now, _counts):
        advice = (
            "Only length, device and logging may vary. Put them back, or use another base_dir. If "
            "a gin file has changed since, go on with the run's own: "
            f"--gin_files {shlex.quote(str(folder / 'config.gin'))}"
        )
        raise OtherSettings(
            "\n".join([f"{folder} holds a run with other settings:", *changes, advice])
        )


def check_same_network(stored: str, folder: Path, now: usage.Usage) -> None:
    """Refuses values under which a stored run's weights would fit, but mean something else."""
    if changes := _changes(stored, now, lambda name: roles.of(name) & Role.NETWORK):
        advice = "Leave those bindings out, or train a new run with them."
        raise ConfigError(
            "\n".join([f"The weights in {folder} are another network's:", *changes, advice])
        )


def _changes(stored: str, now: usage.Usage, counts: Callable[[str], Any]) -> list[str]:
    """A line for each. A setting that either side lacks is at its default.

    Parts that are not in use now need no comparison: if the stored run used one, the binding
    that chose it differs.
    """
    before = statements.expanded(statements.values(stored), usage.constants())
    owners = {name.rpartition(".")[0] for name in now.values}
    unbound = {
        name
        for name in before.keys() - now.values.keys() - now.idle
        if name.rpartition(".")[0] in owners or not usage.is_part(name)
    }
    changes = []
    for name in sorted(filter(counts, now.values.keys() | unbound)):
        was, value = (
            side.get(name, now.defaults.get(name, _UNSET)) for side in (before, now.values)
        )
        if _meaning(name, was) != _meaning(name, value):
            changes.append(f"  {name}: {was!r} in the run, {value!r} now")
    return changes


def digest_of(used: usage.Usage) -> str:
    # A default in the user's own module can be edited, so there every value counts.
    fixed = {n: v for n, v in used.defaults.items() if n.rpartition(".")[0] in used.builtin}
    return digest(used.values, fixed)


def digest(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """Equal for runs of one method, whatever their game, seed, length, device and logging.

    Values at their default are left out, so a release can add settings.
    """
    if values.get(_PARENT):  # Each seed of one method may have its own.
        values = {**values, _PARENT: True}
    settings = [
        (name, _meaning(name, value))
        for name, value in sorted(values.items())
        if not roles.of(name) & (Role.MAY_CHANGE | Role.GAME | Role.SEED)
        and _meaning(name, value) != _meaning(name, defaults.get(name, _UNSET))
    ]
    if values.get("GymnasiumEnvironment.default_time_limit"):
        # Stored digests count this setting, which the files with that limit used to bind.
        settings = sorted([*settings, ("GymnasiumEnvironment.own_actions", True)])
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:8]


def _counts(name: str) -> bool:
    return not roles.of(name) & Role.MAY_CHANGE


def _meaning(name: str, value: Any) -> Any:
    """Equal for 1 and 1.0, a list and a tuple, and two spellings of a game or of a class."""
    if isinstance(value, dict):
        return {k: _meaning("", v) for k, v in sorted(value.items(), key=repr)}
    if isinstance(value, list | tuple):
        return [_meaning("", item) for item in value]
    if isinstance(value, statements.Reference):
        scope, slash, selector = value.name.rpartition("/")
        return statements.Reference(scope + slash + selector.rpartition(".")[2], value.called)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    is_game = isinstance(value, str) and Role.ANY_SPELLING in roles.of(name)
    return games.key(value) if is_game else value
