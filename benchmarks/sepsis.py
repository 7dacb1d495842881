"""ICU-Sepsis (Choudhary et al. 2024), with its admissible actions as a mask, and its exact answers.

It needs `pip install icu-sepsis`.
"""

from typing import Any

import gymnasium as gym
import numpy as np
import pandas as pd

from dopamine_gm.acting.state import State

_DIED, _SURVIVED = 713, 714
_LONGEST = 200  # By then hardly a patient is left.


class Masked(gym.Wrapper):
    def action_masks(self) -> np.ndarray:
        task: Any = self.unwrapped
        return _legal(task, task._current_state)


def _legal(task: Any, state: int) -> np.ndarray:
    legal = np.zeros(task.num_actions, np.uint8)
    legal[task._admissible_actions[state]] = 1
    return legal


def survival_and_predicted_risk(policy: Any) -> tuple[float, float]:
    """The policy's exact chance of survival, and that of death which it predicts at the start."""
    task = policy.environment.env.unwrapped
    states, chances, survived = np.arange(task.num_states), task._d_0, 0.0
    frames = np.eye(len(states), dtype=np.float32)[..., None]
    legal = np.array([_legal(task, state) for state in states])
    for step in range(_LONGEST):
        chosen = policy.predictor(State(frames, np.full(len(states), step, np.int32), legal=legal))
        if not step:
            risk = chances @ chosen.returns.select(chosen.actions).cdf(0.5).numpy()
        chances = chances @ task._tx_mat[states, chosen.actions]
        survived += chances[_SURVIVED]
        chances[_DIED:] = 0
    return survived, risk


def logs_of_clinicians(episodes: int, seed: int) -> tuple[pd.DataFrame, np.ndarray, float]:
    """With the clinicians' likeliest action in each state, and its exact chance of survival."""
    task: Any = gym.make("icu_sepsis:Sepsis/ICU-Sepsis-v2").unwrapped
    rng, tables, patients = np.random.default_rng(seed), [], np.arange(episodes)

    def drawn(chances: np.ndarray) -> np.ndarray:
        sums = chances.cumsum(1)
        return (sums < rng.random((len(sums), 1)) * sums[:, -1:]).sum(1)

    states = rng.choice(task.num_states, episodes, p=task._d_0)
    while len(patients):
        actions = drawn(task._expert_policy[states])
        after = drawn(task._tx_mat[states, actions])
        columns = {"episode": patients, "step": len(tables), "state": states, "action": actions}
        tables.append(pd.DataFrame(columns | {"reward": (after == _SURVIVED) * 1}))
        patients, states = patients[after < _DIED], after[after < _DIED]
    greedy = task._expert_policy.argmax(1)
    moves = task._tx_mat[np.arange(_DIED), greedy[:_DIED]]
    survival = np.linalg.solve(np.eye(_DIED) - moves[:, :_DIED], moves[:, _SURVIVED])
    return pd.concat(tables, ignore_index=True), greedy, task._d_0[:_DIED] @ survival
