"""A user's functions, called with the figures of each iteration once it has been saved."""

from collections.abc import Callable
from typing import Any

from dopamine_gm.errors import ConfigError

Callback = Callable[[dict[str, Any]], object]


def checked(setting: str, callbacks: Any) -> list[Callback]:
    listed = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    if not all(map(callable, listed)):
        raise ConfigError(
            f"{setting} must be a list of functions, such as [@my_callback], not {callbacks!r}."
        )
    return listed
