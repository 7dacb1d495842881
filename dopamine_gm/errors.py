"""The errors a user can put right, and the checks on settings that raise them."""

import contextlib
import difflib
import math
import numbers
from collections.abc import Collection, Iterator


class Error(Exception):
    """A problem whose message is all that the user needs: shown without a traceback."""


class ConfigError(Error, ValueError):
    """A setting or an input is wrong."""


class RunError(Error, RuntimeError):
    """A run cannot start or go on."""


class TaskError(RunError):
    """A task gave something that cannot be learned from: `args` are what, and the remedy."""

    def __str__(self) -> str:
        return f"The task gave {self.args[0].rstrip(',')}. {self.args[1]}"


_FROM_TASK = "Raised by the task "


@contextlib.contextmanager
def blame_task(when: str) -> Iterator[None]:
    """Marks an error of the task's own code, so that no handler takes it for one of ours."""
    try:
        yield
    except Exception as error:
        if not isinstance(error, Error):
            error.add_note(_FROM_TASK + when)
        raise


def is_from_task(error: BaseException) -> bool:
    return any(note.startswith(_FROM_TASK) for note in getattr(error, "__notes__", ()))


def message(error: BaseException) -> str:
    """The error's text, less the call chain that gin appends to it."""
    return str(error).split("\n  In call to configurable")[0]


def suggest(name: object, known: Collection[str]) -> str:
    """A sentence that offers the known names nearest to a wrong one."""
    by_case = {option.lower(): option for option in known}
    near = difflib.get_close_matches(str(name).lower(), by_case)
    if near:
        return f"Did you mean {' or '.join(repr(by_case[option]) for option in near)}?"
    return f"Choose from {', '.join(sorted(known)[:15])}{', ...' if len(known) > 15 else '.'}"


def check_choice(setting: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ConfigError(f"{setting} cannot be {value!r}. {suggest(value, choices)}")


def check_integer(setting: str, value: object, low: int = 1, high: float = math.inf) -> None:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    if not (whole and low <= value <= high):  # type: ignore[operator]
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high:,}"
        raise ConfigError(f"{setting} must be a whole number {bounds}, not {value!r}.")


def check_number(
    setting: str, value: object, low: float = 0, high: float = math.inf, ends: str = "()"
) -> None:
    """Requires a number in an interval; `ends` gives its brackets, such as "(]"."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        above = number >= low if ends[0] == "[" else number > low
        below = number <= high if ends[1] == "]" else number < high
        if above and below:
            return
    raise ConfigError(
        f"{setting} must be a number in {ends[0]}{low}, {high}{ends[1]}, not {value!r}."
    )


def check_flag(setting: str, value: object) -> None:
    if not isinstance(value, bool):
        raise ConfigError(f"{setting} must be True or False, not {value!r}.")


def check_instance(setting: str, value: object, kind: type, example: str) -> None:
    """Also catches gin's commonest slip: `@Name`, the class, for `@Name()`, an object."""
    if isinstance(value, type) or not isinstance(value, kind):
        raise ConfigError(
            f"{setting} must be an object such as @{example}(), with the parentheses, "
            f"not {value!r}."
        )
