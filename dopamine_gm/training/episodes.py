"""Plays an episode, for training and for evaluation alike."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from dopamine_gm.environments import checks
from dopamine_gm.environments.base import Environment, Reward
from dopamine_gm.errors import RunError, TaskError, blame_task
from dopamine_gm.runs.history import Episode
from dopamine_gm.training.bindings import RunnerBindings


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
    length = 0
    score: Reward = 0.0
    with _blamed(environment, steps_before):
        observation = checks.observation(environment, environment.reset())
    action = player.begin_episode(observation)
    while True:
        length += 1
        try:
            observation, reward, terminal, _ = environment.step(action)
            observation = checks.observation(
                environment, observation, terminal and environment.game_over
            )
            reward = checks.reward(environment, reward)
        except Exception:
            with _blamed(environment, steps_before + length):
                raise
        score = score + reward
        if settings.clip_rewards:
            reward = np.minimum(np.maximum(reward, -1.0), 1.0)
        after_step()
        if environment.game_over or length in (settings.max_steps_per_episode, cut_after):
            player.end_episode(reward, terminal, observation)
            return Episode(length, score)
        if terminal:  # a lost life
            player.end_episode(reward, terminal, observation)
            action = player.begin_episode(observation)
        else:
            action = player.step(reward, observation)


@contextlib.contextmanager
def _blamed(environment: Environment, step: int) -> Iterator[None]:
    try:
        with blame_task(f"{environment.game}, at step {step:,}."):
            yield
    except TaskError as error:
        what, remedy = error.args
        raise RunError(f"{environment.game} gave {what} at step {step:,}. {remedy}") from None
