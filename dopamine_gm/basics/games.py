"""One spelling for each game, however a user or a results file writes it."""

import re

_PREFIX = re.compile(r"^(ale|minatar)/", re.IGNORECASE)
_SUFFIX = re.compile(r"(noframeskip|deterministic)?-v\d+$", re.IGNORECASE)


def key(name: str) -> str:
    """The same for 'space_invaders', 'SpaceInvaders' and 'ALE/SpaceInvaders-v5'."""
    return re.sub(r"[\s_.'*-]", "", _SUFFIX.sub("", _PREFIX.sub("", name.strip()))).lower()


def title(rom: str) -> str:
    """'SpaceInvaders' for 'space_invaders'."""
    return rom.title().replace("_", "")
