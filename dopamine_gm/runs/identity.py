"""What makes two runs one method: the values in use, not the text of their gin files."""

import hashlib
import re
import shlex
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dopamine_gm import games
from dopamine_gm.config import statements, usage
from dopamine_gm.errors import ConfigError

# Version 1 was a hash of the gin text. `release_1` works its digests out again.
DIGEST_VERSION = 2

_RUN_LENGTH = r"Runner\.(num_iterations|training_steps|evaluation_steps)|create_runner\.schedule"
_DEVICE = r".*\.(tf_device|jit_compile|jit_hidden|deterministic_ops)|ResumableRunner\.device"
_LOGGING = (
    r"(Logger|CollectorDispatcher|\w+Collector)\..*|.*\.summary_writing_frequency"
    r"|create_agent\.debug_mode|Runner\.(log_every_n|logging_file_prefix|use_legacy_logger"
    r"|fine_grained_print_to_console|checkpoint_file_prefix)"
    r"|OutOfGraphReplayBuffer\.(checkpoint_duration|keep_every)|"
    r"ResumableRunner\.(save_minutes|callbacks)"
)
_PARENT = "ResumableRunner.initial_weights"
_RETIRED = "GymnasiumEnvironment.own_actions"
_MAY_CHANGE = re.compile(f"{_RUN_LENGTH}|{_DEVICE}|{_LOGGING}|{_RETIRED}")
_NETWORK = re.compile(
    r"(Torso|CategoricalHead|Units)\..*"
    r"|\w+Agent\.(torso|network|representation|forecast|units|vmin|vmax)"
)


class _Unset:
    def __repr__(self) -> str:
        return "unset"


_UNSET = _Unset()


def check_unchanged(stored: str, folder: Path, now: usage.Usage | None = None) -> None:
    """Refuses values that differ from a stored run's, but for run length, device and logging."""
    if changes := _changes(stored, now or usage.current(), _counts):
        advice = (
            "Only length, device and logging may vary. Put them back, or use another base_dir. If "
            "a gin file has changed since, go on with the run's own: "
            f"--gin_files {shlex.quote(str(folder / 'config.gin'))}"
        )
        raise ConfigError(
            "\n".join([f"{folder} holds a run with other settings:", *changes, advice])
        )


def check_same_network(stored: str, folder: Path, now: usage.Usage) -> None:
    """Refuses values under which a stored run's weights would fit, but mean something else."""
    if changes := _changes(stored, now, lambda name: _NETWORK.fullmatch(statements.short(name))):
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
    if now.values.get("Torso.channels_first") is False:
        # What release 0.1.0 did, before there was such a setting.
        before.setdefault("Torso.channels_first", False)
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
        if _counts(name)
        and not name.endswith((".game", ".seed"))
        and _meaning(name, value) != _meaning(name, defaults.get(name, _UNSET))
    ]
    if values.get("GymnasiumEnvironment.default_time_limit"):
        # Stored digests count this setting, which the files with that limit used to bind.
        settings = sorted([*settings, (_RETIRED, True)])
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:8]


def _counts(name: str) -> bool:
    return not _MAY_CHANGE.fullmatch(statements.short(name))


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
    spelled_freely = name.endswith(".game") and "Gymnasium" not in name
    return games.key(value) if spelled_freely and isinstance(value, str) else value
