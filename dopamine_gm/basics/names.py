"""Names that users type on the command line."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from dopamine_gm.errors import ConfigError, check_choice


def names_a_function(name: str) -> bool:
    """Whether it is 'module:function', and not a run's folder."""
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", name)) and not Path(name).exists()


def column_titles(options: Sequence[str], known: Collection[str], example: str) -> dict[str, str]:
    """From the texts of --columns, which are like the `example`, to each known name's title."""
    titles = {}
    for pair in (pair for text in options for pair in re.split(r",(?=\s*\w+\s*=)", text)):
        name, _, title = (part.strip() for part in pair.partition("="))
        if not title:
            raise ConfigError(f'--columns must be like "{example}", not {pair!r}.')
        check_choice("A name in --columns", name.lower(), known)
        titles[name.lower()] = title
    return titles
