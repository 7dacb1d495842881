"""Lets one gin file give each game its own gradient clip."""

import gin

from dopamine_gm.basics import games


@gin.configurable
def clip_for_game(game: str, clips: dict[str, float], default: float | None) -> float | None:
    """The game's entry in `clips`, under any spelling, or else `default`."""
    return {games.key(name): clip for name, clip in clips.items()}.get(
        games.key(str(game)), default
    )
