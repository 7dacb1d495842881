"""The standard Atari-57 scores of random and human play.

The figures are those that DQN Zoo (Quan and Ostrovski 2020) uses, as distributed with the results
of Nguyen-Tang, Gupta and Venkatesh (2021).
"""

import csv
from importlib import resources

from dopamine_gm.basics import games

_ROWS = csv.DictReader(
    resources.files(__package__).joinpath("atari_scores.csv").read_text().split()
)
RANDOM_AND_HUMAN = {row["game"]: (float(row["random"]), float(row["human"])) for row in _ROWS}
# Dopamine's suite also has five games for which there is no human score.
_NAMES = [*RANDOM_AND_HUMAN, "AirRaid", "Carnival", "ElevatorAction", "JourneyEscape", "Pooyan"]
_BY_KEY = {games.key(name): name for name in _NAMES}


def find(name: str) -> str | None:
    """The Atari game of that name, in any spelling. MinAtar's games are others."""
    return None if name.lower().startswith("minatar") else _BY_KEY.get(games.key(name))
