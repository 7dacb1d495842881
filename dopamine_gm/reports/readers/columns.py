"""`--columns`: what a table's own columns hold, where they have other names than ours."""

import shlex
from collections.abc import Sequence

from dopamine_gm.basics import names

# For each thing that a column can hold, the words that suggest it in a title, likeliest first.
_HINTS = {
    "method": ("agent", "algo"),
    "game": ("env", "task"),
    "seed": ("run", "trial"),
    "frames": ("frame", "step"),
    "iteration": ("iter", "epoch"),
    "score": ("eval", "return", "reward", "value"),
    "returns": (),
}


def parse(options: Sequence[str]) -> dict[str, str]:
    """From texts such as 'score=Value,frames=Step' to each of our names' title."""
    return names.column_titles(options, _HINTS, "score=Value,frames=Step")


def advice(titles: Sequence[str]) -> str:
    """Lists a table's columns, and shows how to name them, with a guess from their titles."""
    if not titles:
        return ""
    lowered = [title.lower() for title in titles]
    free, guesses = [title for title in titles if title.lower() not in _HINTS], {}
    for name, hints in _HINTS.items():
        alike = (title for hint in hints for title in free if hint in title.lower())
        if name not in lowered and (title := next(alike, None)):
            guesses[name] = title
            free.remove(title)
    if "score" not in lowered:
        guesses.setdefault("score", "COLUMN")
    example = ",".join(f"{name}={title}" for name, title in guesses.items()) or "seed=COLUMN"
    shown = ", ".join(title[:40] for title in titles[:30])
    return f" Its columns are {shown}. Say which is which, as in --columns {shlex.quote(example)}"
