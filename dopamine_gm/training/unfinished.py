"""The episodes that are under way when training stops on its budget, and run on afterwards."""

import dataclasses
import zlib
from collections.abc import Callable

import numpy as np

from dopamine_gm.basics.arrays import Arrays, Reader
from dopamine_gm.training.rounds import Rounds

PREFIX = "unfinished/"


@dataclasses.dataclass
class Unfinished:
    """For N environments. None is stored: its latest seed and its actions since bring it back.

    Each is seeded again at its first new episode in an iteration. So its trail of actions is no
    longer than its share of one iteration and one episode.
    """

    seeds: np.ndarray  # [N]
    ages: np.ndarray  # [N]: the rounds since that seed, or 0 if no episode is under way
    actions: np.ndarray  # [the greatest age, N]
    observations: np.ndarray  # [N, *observation]: the latest, and zeros where the age is 0
    starts: np.ndarray  # [N]: whether that is the first of a life
    checksum: np.ndarray  # of where the episodes stand

    @classmethod
    def of(
        cls, lanes: Rounds, seeds: np.ndarray, ages: np.ndarray, actions: np.ndarray
    ) -> Unfinished:
        is_playing = np.isin(np.arange(lanes.width), lanes.playing)
        ages, observations = ages * is_playing, np.array(lanes.observations)
        observations[~is_playing] = 0
        trails = actions[len(actions) - ages.max() :].copy()
        starts = np.array(lanes.starts) | ~is_playing
        return cls(seeds.copy(), ages, trails, observations, starts, np.array(_checksum(lanes)))

    @classmethod
    def read(cls, read: Reader) -> Unfinished:
        return cls(*(read(PREFIX + field.name) for field in dataclasses.fields(cls)))

    def state(self) -> Arrays:
        return {PREFIX + name: array for name, array in vars(self).items()}

    def retrace(self, lanes: Rounds, after_round: Callable[[], None]) -> bool:
        """Plays idle `lanes` along their trails. False if they then stand elsewhere."""
        for left, actions in zip(range(len(self.actions), 0, -1), self.actions, strict=True):
            joining = np.flatnonzero(self.ages == left).tolist()
            lanes.seed({lane: int(self.seeds[lane]) for lane in joining})
            lanes.start([lane for lane in lanes.idle if self.ages[lane] >= left])
            lanes.send(actions.tolist())
            lanes.receive()
            after_round()
        return _checksum(lanes) == self.checksum


def _checksum(lanes: Rounds) -> int:
    shown = lanes.observations, lanes.starts, lanes.lengths, lanes.scores
    parts = [lanes.playing, *([each[lane] for lane in lanes.playing] for each in shown)]
    return zlib.crc32(b"".join(np.array(part).tobytes() for part in parts))
