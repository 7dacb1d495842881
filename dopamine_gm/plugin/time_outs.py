"""Lets Dopamine's agents learn from the steps before a time-out, as ours do.

Their replay keeps no last observation, and so leaves out every step that would need it. Here that
observation takes a slot of its own. Both it and the step before it are stored as terminal, under
codes of their own, and a sampled batch gets its bootstrap back.
"""

from typing import Any

import numpy as np

# In the replay's column of terminal flags, beside Dopamine's 0 and 1.
_TIMED_OUT, _LAST_OBSERVATION = 2, 3


def install(agent: Any) -> None:
    replay, sample = agent._replay, agent._sample_from_replay_buffer
    flags, is_valid = replay._store["terminal"], replay.is_valid_transition
    horizon, gamma = agent.update_horizon, agent.gamma
    # An agent discounts by γⁿ (1 - terminal). These make that γᵏ, for a time-out after k steps.
    short_by = np.arange(horizon, dtype=float)[::-1]
    shortened = 1 - gamma**-short_by if gamma**horizon > 1e-30 else np.ones(horizon)

    def sample_with_time_outs() -> None:
        sample()
        batch = agent.replay_elements
        ahead = flags[(batch["indices"][:, None] + np.arange(horizon)) % len(flags)]
        end = (ahead != 0).argmax(1)
        timed_out = ahead[np.arange(len(end)), end] == _TIMED_OUT
        batch["terminal"] = np.where(timed_out, shortened[end], batch["terminal"]).astype(
            np.float32
        )

    replay.is_valid_transition = lambda index: is_valid(index) and flags[index] != _LAST_OBSERVATION
    agent._sample_from_replay_buffer = sample_with_time_outs


def store(agent: Any, reward: float, last_observation: np.ndarray) -> None:
    """In place of the agent's `end_episode`."""
    replay = agent._replay
    agent._store_transition(agent._observation, agent.action, reward, False)
    replay._store["terminal"][replay.cursor() - 1] = _TIMED_OUT
    never_drawn = {"priority": 0.0} if hasattr(replay, "sum_tree") else {}
    observation = np.reshape(last_observation, agent.observation_shape)
    agent._store_transition(observation, 0, 0.0, _LAST_OBSERVATION, episode_end=True, **never_drawn)
