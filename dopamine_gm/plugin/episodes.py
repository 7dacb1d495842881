"""Plays an episode, for training and for evaluation alike."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from dopamine_gm.errors import RunError
from dopamine_gm.plugin.environments.base import Environment, Reward
from dopamine_gm.plugin.factory import RunSettings


class Player(Protocol):
    def begin_episode(self, observation: np.ndarray) -> int: ...

    def step(self, reward: Reward, observation: np.ndarray) -> int: ...

    def end_episode(self, reward: Reward, terminal: bool, observation: np.ndarray) -> None: ...


class Episode(NamedTuple):
    length: int
    score: Reward  # undiscounted and unclipped, over all lives


def play(
    player: Player,
    environment: Environment,
    settings: RunSettings,
    after_step: Callable[[], None] = lambda: None,
    steps_before: int = 0,
) -> Episode:
    """As Dopamine's runner, but the player learns how the episode ended and what it saw last."""
    length = 0
    score: Reward = 0.0
    action = player.begin_episode(environment.reset())
    while True:
        observation, reward, terminal, _ = environment.step(action)
        length += 1
        score = score + reward
        if not np.isfinite(reward).all():
            raise RunError(
                f"{environment.game} gave a reward of {reward} at step {steps_before + length:,}. "
                "Nothing from this iteration was saved. Rewards must be finite."
            )
        if settings.clip_rewards:
            reward = np.minimum(np.maximum(reward, -1.0), 1.0)
        after_step()
        if environment.game_over or length == settings.max_steps_per_episode:
            player.end_episode(reward, terminal, observation)
            return Episode(length, score)
        if terminal:  # a lost life
            player.end_episode(reward, terminal, observation)
            action = player.begin_episode(observation)
        else:
            action = player.step(reward, observation)
