"""Policy evaluation on 500 states at K = 5, beside Monte Carlo estimates of the same returns.

python -m benchmarks.dynamic_programming
"""

import time

import gymnasium
import numpy as np

from dopamine_gm.analysis.dynamic_programming import evaluate_policy
from dopamine_gm.analysis.mdp import MDP
from dopamine_gm.distributions import GaussianMixture

STATES, GAMMA, ROLLOUTS = 500, 0.9, 1000


def random_mdp(rng: np.random.Generator) -> MDP:
    """Two actions, each with three next states and a reward of two components."""
    transitions = np.zeros((STATES, 2, STATES))
    for row in transitions.reshape(-1, STATES):
        row[rng.choice(STATES, 3, replace=False)] = rng.dirichlet(np.ones(3))
    shape = (STATES, 2, 2)
    rewards = GaussianMixture(
        rng.dirichlet([1, 1], shape[:2]), rng.normal(size=shape), rng.uniform(0.1, 1, shape)
    )
    return MDP.from_arrays(transitions, rewards)


def monte_carlo(mdp: MDP, rng: np.random.Generator) -> np.ndarray:
    """Returns [states, rollouts] of the uniform policy, for outcomes listed state by state."""
    running = np.cumsum(mdp.probabilities / mdp.num_actions)
    states = np.repeat(np.arange(mdp.num_states), ROLLOUTS)
    returns, discounts = np.zeros(len(states)), np.ones(len(states))
    for _ in range(66):  # gamma^66 < 0.001
        drawn = np.searchsorted(running[:-1], states + rng.random(len(states)))
        returns += discounts * rng.normal(
            mdp.reward_means[drawn], np.sqrt(mdp.reward_variances[drawn])
        )
        states, discounts = mdp.next_states[drawn], discounts * GAMMA * ~mdp.terminals[drawn]
    return returns.reshape(mdp.num_states, ROLLOUTS)


def main() -> None:
    rng = np.random.default_rng(0)
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi-"))
    for name, mdp in {
        "random": random_mdp(rng),
        taxi: MDP.from_gymnasium(gymnasium.make(taxi)),
    }.items():
        started = time.perf_counter()
        result = evaluate_policy(
            mdp, np.full((STATES, mdp.num_actions), 1 / mdp.num_actions), GAMMA, 5
        )
        ours = time.perf_counter() - started
        samples = monte_carlo(mdp, rng)
        peer = time.perf_counter() - started - ours
        gap = np.abs(result.returns.mean() - samples.mean(1)).max()
        print(
            f"{name}: {result.status} after {result.iterations} iterations, in {ours:.1f} s: "
            f"{ours / peer:.1f} times {ROLLOUTS} rollouts a state, whose means are within {gap:.2f}"
        )


if __name__ == "__main__":
    main()
