"""Finite MDPs with Gaussian-mixture rewards, and their exact distributional Bellman operator."""

import dataclasses
from typing import Any, Self

import numpy as np

from dopamine_gm.distributions import GaussianMixture, MultivariateGaussianMixture
from dopamine_gm.errors import ConfigError, check_number

AnyMixture = GaussianMixture | MultivariateGaussianMixture
# In one Bellman step: states x the most outcomes of a state x K x the numbers in a component.
MAX_NUMBERS = 50_000_000


@dataclasses.dataclass
class MDP:
    """A list of outcomes, each with one Gaussian reward. Build it with a `from_` method."""

    num_states: int
    num_actions: int
    states: np.ndarray
    actions: np.ndarray
    probabilities: np.ndarray
    next_states: np.ndarray
    terminals: np.ndarray
    reward_means: np.ndarray  # [outcomes], or [outcomes, D]
    reward_variances: np.ndarray  # [outcomes], or [outcomes, D, D]

    def __post_init__(self) -> None:
        totals = np.zeros((self.num_states, self.num_actions))
        np.add.at(totals, (self.states, self.actions), self.probabilities)
        _check_probabilities("The transitions of each state and action", self.probabilities, totals)
        if not (np.isfinite(self.reward_means).all() and np.isfinite(self.reward_variances).all()):
            raise ConfigError("rewards must be finite.")

    @classmethod
    def from_arrays(cls, transitions: Any, rewards: Any, terminal: Any = None) -> Self:
        """
        Args:
            transitions: P(next | state, action), shape [S, A, S].
            rewards: a scalar or multivariate mixture, or an array of certain rewards, with batch
                shape [S, A], or [S, A, S] if they depend on the next state.
            terminal: shape [S], true for the states whose entry ends the episode.
        """
        transitions = np.asarray(transitions, float)
        if transitions.ndim != 3 or transitions.shape[0] != transitions.shape[2]:
            raise ConfigError(f"transitions must have shape [S, A, S], not {transitions.shape}.")
        if not isinstance(rewards, AnyMixture):
            values = np.asarray(rewards, float)[..., None]
            rewards = GaussianMixture(np.ones_like(values), values, np.zeros_like(values))
        if rewards.batch_shape not in (transitions.shape[:2], transitions.shape):
            raise ConfigError(
                f"rewards must have batch shape {transitions.shape[:2]} or {transitions.shape}, "
                f"not {rewards.batch_shape}."
            )
        ends = np.zeros(len(transitions), bool) if terminal is None else np.asarray(terminal, bool)
        if ends.shape != transitions.shape[:1]:
            raise ConfigError(
                f"terminal must have shape {transitions.shape[:1]}, not {ends.shape}."
            )

        where = np.nonzero(transitions)
        weights, means, variances = (
            a[where[: rewards.batch_shape.rank]] for a in _moments(rewards)
        )
        outcome, component = np.nonzero(weights)
        states, actions, next_states = (index[outcome] for index in where)
        return cls(
            transitions.shape[0],
            transitions.shape[1],
            states,
            actions,
            transitions[where][outcome] * weights[outcome, component],
            next_states,
            ends[next_states],
            means[outcome, component],
            variances[outcome, component],
        )

    @classmethod
    def from_gymnasium(cls, env: Any) -> Self:
        """From a toy-text task's table `P`, as FrozenLake, CliffWalking and Taxi have."""
        table = getattr(env.unwrapped, "P", None)
        if table is None:
            raise ConfigError(f"{env.unwrapped} has no transition table P. Use MDP.from_arrays.")
        outcomes = [(s, a, *outcome) for s in table for a in table[s] for outcome in table[s][a]]
        states, actions, probabilities, next_states, rewards, ends = map(
            np.array, zip(*outcomes, strict=True)
        )
        variances = np.zeros(rewards.shape + rewards.shape[1:])
        return cls(
            len(table),
            len(table[0]),
            states,
            actions,
            probabilities,
            next_states,
            ends,
            1.0 * rewards,
            variances,
        )

    def zero_returns(self) -> AnyMixture:
        """A point mass at 0 for each state."""
        shapes = ((), self.reward_means.shape[1:], self.reward_variances.shape[1:])
        weights, means, variances = (np.zeros((self.num_states, 1, *shape)) for shape in shapes)
        return _mixture(weights + 1, means, variances)


class BellmanOperator:
    """T^π: maps each state's return to the exact mixture of R + gamma * Z(next state).

    `policy` is an action for each state, shape [S], or their probabilities, shape [S, A].
    """

    def __init__(self, mdp: MDP, policy: Any, gamma: float) -> None:
        check_number("gamma", gamma, 0, 1, "[]")
        policy = np.asarray(policy)
        if policy.shape == (mdp.num_states,) and np.isin(policy, range(mdp.num_actions)).all():
            policy = np.eye(mdp.num_actions)[policy.astype(int)]
        if policy.shape != (mdp.num_states, mdp.num_actions):
            raise ConfigError(
                f"policy must be {mdp.num_states} actions below {mdp.num_actions}, or "
                f"probabilities of shape ({mdp.num_states}, {mdp.num_actions})."
            )
        _check_probabilities("The policy's probabilities in each state", policy, policy.sum(1))

        # The outcomes that can happen, as a table with a row for each state, filled up with zeros.
        chances = mdp.probabilities * policy[mdp.states, mdp.actions]
        possible = np.flatnonzero(chances)
        possible = possible[np.argsort(mdp.states[possible], kind="stable")]
        rows = mdp.states[possible]
        columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
        self._outcomes = np.zeros((mdp.num_states, columns.max() + 1), int)
        self._chances = np.zeros(self._outcomes.shape)
        self._outcomes[rows, columns], self._chances[rows, columns] = possible, chances[possible]
        self._mdp, self._gamma = mdp, gamma

    def __call__(self, returns: AnyMixture) -> AnyMixture:
        """From batch [S] with K components to batch [S] with K for each outcome."""
        mdp, outcomes = self._mdp, self._outcomes
        weights, means, variances = _moments(returns)
        if (len(weights), *means.shape[2:]) != (mdp.num_states, *mdp.reward_means.shape[1:]):
            raise ConfigError(
                "The returns need one mixture for each state, of the rewards' dimension."
            )
        if outcomes.size * variances[0].size > MAX_NUMBERS:
            raise ConfigError(
                f"{mdp.num_states} states with up to {outcomes.shape[1]} outcomes and "
                f"{weights.shape[1]} components are too many. Use fewer components or "
                "sparser transitions."
            )
        # An ended episode moves to one more state, whose return is 0.
        following = np.where(mdp.terminals, mdp.num_states, mdp.next_states)[outcomes]
        weights = np.concatenate([weights, np.eye(1, weights.shape[1])])
        means, variances = (np.concatenate([a, np.zeros_like(a[:1])]) for a in (means, variances))
        weights = self._chances[..., None] * weights[following]
        parts = (
            weights / weights.sum((1, 2), keepdims=True),
            mdp.reward_means[outcomes][:, :, None] + self._gamma * means[following],
            mdp.reward_variances[outcomes][:, :, None] + self._gamma**2 * variances[following],
        )
        return _mixture(*(part.reshape(mdp.num_states, -1, *part.shape[3:]) for part in parts))


def _moments(mixture: AnyMixture) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights, means, and variances or covariances."""
    weights, means, spreads = (np.asarray(t, float) for t in mixture.parameters.values())
    return weights, means, spreads**2 if isinstance(mixture, GaussianMixture) else spreads


def _mixture(weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> AnyMixture:
    if means.ndim == weights.ndim:
        return GaussianMixture(weights, means, np.sqrt(variances))
    return MultivariateGaussianMixture(weights, means, variances)


def _check_probabilities(subject: str, each: np.ndarray, totals: np.ndarray) -> None:
    if (each < 0).any() or not np.allclose(totals, 1, atol=1e-6):
        raise ConfigError(f"{subject} must be non-negative and sum to 1.")
