import gymnasium
import numpy as np
import pytest
from scipy import stats

from dopamine_gm.analysis.dynamic_programming import evaluate_policy
from dopamine_gm.analysis.mdp import MDP, BellmanOperator
from dopamine_gm.distributions import GaussianMixture
from dopamine_gm.errors import ConfigError
from tests.maths import random_mixture, random_multivariate

RNG = np.random.default_rng(0)
TRANSITIONS = RNG.dirichlet(np.full(4, 0.3), (4, 2))
POLICY = RNG.dirichlet(np.ones(2), 4)
GAMMA = 0.5


def linear_solve(transitions, policy, mean_rewards, gamma):
    flow = np.einsum("sa,sat->st", policy, transitions)
    return np.linalg.solve(
        np.eye(len(flow)) - gamma * flow, np.einsum("sa,sa...->s...", policy, mean_rewards)
    )


def monte_carlo(rewards, count=20_000):
    """Returns from state 0."""
    rng, states, total = np.random.default_rng(1), np.zeros(count, int), 0
    for t in range(25):
        actions = (rng.random((count, 1)) > POLICY[states].cumsum(1)).sum(1)
        total += GAMMA**t * rewards.sample(count, rng).numpy()[np.arange(count), states, actions]
        states = (rng.random((count, 1)) > TRANSITIONS[states, actions].cumsum(1)).sum(1)
    return total


def test_means_solve_the_linear_system_and_the_cramer_distance_falls_with_k():
    rewards = random_mixture(np.random.default_rng(2), 2, (4, 2))
    rewards = GaussianMixture(rewards.weights, 2 * rewards.means, rewards.stddevs / 4)
    mdp, samples = MDP.from_arrays(TRANSITIONS, rewards), monte_carlo(rewards)
    grid, step = np.linspace(-30, 30, 3001, retstep=True)
    distances = []
    for k in (1, 2, 4, 8, 32):
        result = evaluate_policy(mdp, POLICY, GAMMA, k, max_iterations=200)
        exact = linear_solve(TRANSITIONS, POLICY, rewards.mean(), GAMMA)
        np.testing.assert_allclose(result.returns.mean(), exact, atol=1e-8)
        gaps = result.returns[0].cdf(grid) - stats.ecdf(samples).cdf.evaluate(grid)
        distances.append(np.sum(np.square(gaps)) * step)
    assert np.all(np.diff(distances) < 0)
    assert distances[-1] < distances[0] / 100


def test_vector_rewards():
    rewards = random_multivariate(np.random.default_rng(3), 2, 2, (4, 2))
    result = evaluate_policy(
        MDP.from_arrays(TRANSITIONS, rewards), POLICY, GAMMA, 40, max_iterations=40
    )
    exact = linear_solve(TRANSITIONS, POLICY, rewards.mean(), GAMMA)
    np.testing.assert_allclose(result.returns.mean(), exact, atol=1e-8)
    # The projection drops the spread within each cluster.
    np.testing.assert_allclose(
        result.returns[0].covariance(), np.cov(monte_carlo(rewards).T), atol=0.25
    )


def test_one_bellman_step_by_hand():
    rewards = GaussianMixture(
        np.ones((2, 1, 2, 1)), [[[[1.0], [2.0]]]] * 2, np.full((2, 1, 2, 1), 3.0)
    )
    mdp = MDP.from_arrays([[[0.25, 0.75]], [[0, 1]]], rewards, terminal=[False, True])
    returns = GaussianMixture([[1.0], [1.0]], [[10.0], [99.0]], [[8.0], [99.0]])
    stepped = BellmanOperator(mdp, [0, 0], 0.5)(returns)[0]
    np.testing.assert_allclose(list(stepped.parameters.values()), [[0.25, 0.75], [6, 2], [5, 3]])


def test_a_gymnasium_table():
    env = gymnasium.make("FrozenLake-v1")
    policy = [0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]
    result = evaluate_policy(MDP.from_gymnasium(env), policy, 0.9)
    flow, rewards = np.zeros((16, 16)), np.zeros(16)
    for state, action in enumerate(policy):
        for probability, following, reward, done in env.unwrapped.P[state][action]:
            flow[state, following] += probability * (not done)
            rewards[state] += probability * reward
    np.testing.assert_allclose(
        result.returns.mean(), np.linalg.solve(np.eye(16) - 0.9 * flow, rewards), atol=1e-9
    )


def test_it_says_how_it_ended():
    mdp = MDP.from_arrays([[[0, 1]], [[1, 0]]], [[1.0], [-1.0]])
    # The error changes sign at each step here, which is not a cycle.
    assert evaluate_policy(mdp, [0, 0], 0.97).status == "converged"
    short = evaluate_policy(mdp, [0, 0], 0.97, max_iterations=9)
    assert (short.status, short.iterations, short.period) == ("max_iterations", 9, None)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: MDP.from_arrays(TRANSITIONS / 2, POLICY), "sum to 1"),
        (lambda: MDP.from_arrays(POLICY, POLICY), r"\[S, A, S\]"),
        (lambda: MDP.from_arrays(TRANSITIONS, np.zeros(4)), "rewards must have batch shape"),
        (lambda: MDP.from_arrays(TRANSITIONS, POLICY * np.nan), "finite"),
        (lambda: MDP.from_gymnasium(gymnasium.make("CartPole-v1")), "no transition table"),
        (
            lambda: evaluate_policy(MDP.from_arrays(TRANSITIONS, POLICY), [0, 0, 0, 2], 0.9),
            "policy must",
        ),
        (lambda: evaluate_policy(MDP.from_arrays(TRANSITIONS, POLICY), POLICY, 1.1), "gamma"),
        (
            lambda: evaluate_policy(MDP.from_arrays(TRANSITIONS, POLICY), POLICY, 0.9, 0),
            "num_components",
        ),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(ConfigError, match=message):
        attempt()
