"""Reads gin settings for the `dopamine-gm` commands."""

import contextlib
import tokenize
from collections.abc import Iterator, Sequence

import gin

from dopamine_gm.errors import ConfigError


def parse(files: Sequence[str], bindings: Sequence[str]) -> None:
    """Replaces gin's configuration. A binding may be a whole gin file's text."""
    gin.clear_config()
    try:
        gin.parse_config_files_and_bindings(files, bindings, finalize_config=False)
    except (OSError, ImportError, SyntaxError, ValueError, tokenize.TokenError) as error:
        raise ConfigError(f"Cannot read the gin settings: {error}") from None


@contextlib.contextmanager
def set_aside() -> Iterator[None]:
    """Puts the caller's gin configuration back afterwards, for which gin has no public call."""
    tables = [gin.config._CONFIG, gin.config._OPERATIVE_CONFIG, gin.config._IMPORTS]
    saved, locked = [table.copy() for table in tables], gin.config_is_locked()
    try:
        yield
    finally:
        gin.clear_config()
        for table, contents in zip(tables, saved, strict=True):
            table.update(contents)
        gin.config._set_config_is_locked(locked)
