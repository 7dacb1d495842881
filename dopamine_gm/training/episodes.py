"""Plays one episode, through Dopamine's interface for one environment."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from dopamine_gm.environments.base import Environment, Reward
from dopamine_gm.environments.pool import Pool
from dopamine_gm.runs.history import Episode
from dopamine_gm.training.bindings import RunnerBindings
from dopamine_gm.training.rounds import Rounds


class Player(Protocol):
    def begin_episode(self, observation: np.ndarray) -> int: ...

    def step(self, reward: Reward, observation: np.ndarray) -> int: ...

    def end_episode(self, reward: Reward, terminal: bool, observation: np.ndarray) -> None: ...


def play(
    player: Player,
    environment: Environment,
    settings: RunnerBindings,
    after_step: Callable[[], None] = lambda: None,
    steps_before: int = 0,
    cut_after: int | None = None,
) -> Episode:
    """As Dopamine's runner, but the player learns how the episode ended and what it saw last."""
    rounds = Rounds(Pool([environment]), settings, steps_before)
    rounds.start([0])
    action: Any = player.begin_episode(rounds.observations[0])
    while True:
        rounds.send([action])
        (reward,), _, _, (terminal,) = rounds.receive()
        (observation,) = rounds.observations
        after_step()
        if rounds.ended or rounds.steps == cut_after:
            player.end_episode(reward, terminal, observation)
            return Episode(rounds.steps, rounds.scores[0])
        if terminal:  # a lost life
            player.end_episode(reward, terminal, observation)
            action = player.begin_episode(observation)
        else:
            action = player.step(reward, observation)
