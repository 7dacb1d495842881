"""A run's complete gin configuration, as text, and how two of them differ."""

import ast
import hashlib
import inspect
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gin
from dopamine.discrete_domains import run_experiment

from dopamine_gm import games
from dopamine_gm.errors import ConfigError

# Dopamine's own configurables, as they are before registration wraps them.
STOCK_CREATE_AGENT = run_experiment.create_agent
STOCK_CREATE_RUNNER = run_experiment.create_runner
STOCK_RUNNER = run_experiment.Runner

_RUN_LENGTH = r"Runner\.(num_iterations|training_steps|evaluation_steps)|create_runner\.schedule"
_DEVICE = r".*\.(tf_device|jit_compile|jit_hidden|deterministic_ops)"
_LOGGING = (
    r"(Logger|CollectorDispatcher|\w+Collector)\..*|.*\.summary_writing_frequency"
    r"|create_agent\.debug_mode|Runner\.(log_every_n|logging_file_prefix|use_legacy_logger"
    r"|fine_grained_print_to_console|checkpoint_file_prefix)"
)
_MAY_CHANGE = re.compile(rf"(.*[./])?({_RUN_LENGTH}|{_DEVICE}|{_LOGGING})")
# A quoted string, to be passed over, or a macro's name.
_MACRO = re.compile(r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|%([\w./]+)""")
# A width at which gin wraps no value.
_ONE_LINE = 100_000


def arguments(configurable: Callable[..., Any]) -> dict[str, Any]:
    """What a configurable would be called with: its defaults, under gin's bindings."""
    function = configurable.__init__ if isinstance(configurable, type) else configurable  # type: ignore[misc]
    parameters = inspect.signature(function).parameters
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    return defaults | gin.get_bindings(configurable)


def snapshot() -> str:
    """A gin file with every binding, and every default that has been used so far."""
    runner_defaults = {
        f"Runner.{name}": repr(value)
        for name, value in arguments(STOCK_RUNNER).items()
        if isinstance(value, int | str)
    }
    bound = gin.config_str(_ONE_LINE)
    statements = runner_defaults | _parse(gin.operative_config_str(_ONE_LINE)) | _parse(bound)
    imports = [line for line in bound.splitlines() if line.startswith(("import ", "from "))]
    lines = list(dict.fromkeys([*imports, "import dopamine_gm.plugin"]))
    previous_owner = None
    for name in sorted(statements, key=lambda name: ("." in name, name)):
        if (owner := name.rpartition(".")[0]) != previous_owner:
            lines.append("")
        lines.append(f"{name} = {statements[name]}")
        previous_owner = owner
    return "\n".join(lines) + "\n"


def check_unchanged(stored: str, folder: Path) -> None:
    """Refuses settings that differ from a stored run's, but for run length, device and logging."""
    before, now = _resolved(stored), _resolved(snapshot())
    # A default that the stored run did not record is a setting newer than that run.
    names = before.keys() | _resolved(gin.config_str(_ONE_LINE)).keys()
    changes = [
        f"  {name}: {before.get(name, 'unset')} in the run, {now.get(name, 'unset')} now"
        for name in sorted(names)
        if not _MAY_CHANGE.fullmatch(name)
        and _meaning(name, before.get(name)) != _meaning(name, now.get(name))
    ]
    if changes:
        advice = "Put them back, or use another base_dir. Only length, device and logging may vary."
        raise ConfigError(
            "\n".join([f"{folder} holds a run with other settings:", *changes, advice])
        )


def digest(config: str) -> str:
    """Equal for runs of one method, whatever their game, seed, length, device and logging."""
    settings = [
        (name, _meaning(name, value))
        for name, value in _resolved(config).items()
        if not (_MAY_CHANGE.fullmatch(name) or name.endswith((".game", ".seed")))
    ]
    return hashlib.sha256(repr(settings).encode()).hexdigest()[:8]


def _parse(config: str) -> dict[str, str]:
    return dict(re.findall(r"^([\w./]+) = (.*)$", config.replace("\\\n", ""), re.MULTILINE))


def _resolved(config: str) -> dict[str, str]:
    """The bindings, with macros replaced by their values."""
    statements = _parse(config)

    def expand(match: re.Match[str]) -> str:
        return _MACRO.sub(expand, statements[match[1]]) if match[1] in statements else match[0]

    return {name: _MACRO.sub(expand, value) for name, value in statements.items() if "." in name}


def _meaning(name: str, text: str | None) -> Any:
    """Equal for 1 and 1.0, for a list and a tuple, and for two spellings of a game."""
    try:
        value = json.loads(json.dumps(ast.literal_eval(text or "")))
    except (ValueError, SyntaxError, TypeError):
        return text
    spelled_freely = name.endswith(".game") and "Gymnasium" not in name
    return games.key(value) if spelled_freely and isinstance(value, str) else value
