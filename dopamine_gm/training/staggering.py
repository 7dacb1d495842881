"""Spreads out environments whose long episodes keep in step with one another.

Where every episode has the same length, a rollout would hold only one stretch of it. The network
would then forget the other stretches, and predict too mild a tail or lose its policy.
"""

from collections.abc import Mapping, Sequence

from dopamine_gm.runs.history import Episode

# The rollouts of the gymnasium files cover an episode of up to this many steps whole.
_SHORT = 64
_CROWD = 0.25  # the share of all lanes that must end together, for that to be no coincidence


class Stagger:
    """When many lanes end long episodes together, it cuts their next ones at even spacings."""

    def __init__(self, width: int) -> None:
        self._crowd = _CROWD * width
        self._cuts: dict[int, int] = {}  # for some lanes, the length at which to cut

    def due(self, ended: Mapping[int, Episode], lengths: Sequence[int]) -> list[int]:
        """The lanes to cut after a round, from the episodes that it ended and all their lengths."""
        for lane in ended:
            self._cuts.pop(lane, None)
        due = [lane for lane, length in self._cuts.items() if lengths[lane] == length]
        for lane in due:
            del self._cuts[lane]
        together = [lane for lane, episode in ended.items() if episode.length > _SHORT]
        if len(together) >= self._crowd:
            for place, lane in enumerate(together[1:], 1):
                self._cuts[lane] = ended[lane].length * place // len(together)
        return due
