"""Mixture dynamic programming (GM, Algorithm 1): a Bellman step, a projection, and again."""

import collections
import dataclasses
import math
from typing import Any, Literal

import numpy as np

from dopamine_gm.analysis import projection
from dopamine_gm.analysis.mdp import MDP, AnyMixture, BellmanOperator
from dopamine_gm.errors import check_integer, check_number

MAX_PERIOD = 64
# Later iterations only refine the last answer: fresh searches would keep it from settling.
_SEARCHING_ITERATIONS = 32


@dataclasses.dataclass
class PolicyEvaluation:
    """Each state's return, with batch shape [S], and how the iteration ended."""

    returns: Any
    status: Literal["converged", "cycled", "max_iterations"]
    iterations: int
    period: int | None = None  # of a cycle, of which `returns` is one member


def evaluate_policy(
    mdp: MDP,
    policy: Any,
    gamma: float,
    num_components: int = 5,
    *,
    initial: AnyMixture | None = None,
    tolerance: float = 1e-10,
    max_iterations: int | None = None,
    restarts: int = 4,
    seed: int = 0,
) -> PolicyEvaluation:
    """The return distributions of `policy`: an action [S] or probabilities [S, A] for each state.

    The projection can expand distances, so the iteration may cycle, and its end may depend on
    `initial` (docs/papers.md). The means always converge. `tolerance` is relative to the
    largest mean or spread. `max_iterations` is by default twice what the means need to reach it.
    """
    check_number("tolerance", tolerance, 0, 1)
    bellman = BellmanOperator(mdp, policy, gamma)
    returns: Any = mdp.zero_returns() if initial is None else initial
    # A step of d leaves up to d / (1 - gamma) to go; rounding sets a floor.
    settled = max(tolerance * (1 - gamma), min(tolerance, 1e-13))
    if max_iterations is None:
        for_means = math.log(settled) / math.log(max(gamma, 0.5)) if gamma < 1 else math.inf
        max_iterations = int(min(2 * for_means + MAX_PERIOD, 100_000))
    check_integer("max_iterations", max_iterations)
    recent: collections.deque[np.ndarray] = collections.deque(maxlen=MAX_PERIOD)
    for iteration in range(1, max_iterations + 1):
        returns = projection.project(
            bellman(returns),  # type: ignore[type-var]
            num_components,
            restarts if iteration <= _SEARCHING_ITERATIONS else 0,
            seed,
            start=returns if iteration > 1 else None,
        )
        fingerprint, size = _fingerprint(returns)
        changes = [np.abs(fingerprint - earlier).max() / size for earlier in recent]
        if changes and changes[0] <= settled:
            return PolicyEvaluation(returns, "converged", iteration)
        for period, change in enumerate(changes[1:], 2):
            # A dying oscillation comes back near itself too, but its steps shrink alike.
            if change <= settled and changes[0] > 1e5 * settled:
                return PolicyEvaluation(returns, "cycled", iteration, period)
        recent.appendleft(fingerprint)
    return PolicyEvaluation(returns, "max_iterations", max_iterations)


def _fingerprint(returns: Any) -> tuple[np.ndarray, float]:
    """Averages of smooth functions of the components, which their order cannot change."""
    weights, points = projection.as_points(returns)
    size = np.abs(points).max() or 1.0
    directions = np.random.default_rng(0).normal(0, 4, (points.shape[2], 8))
    features = np.concatenate([points, size * np.sin(points @ directions / size + 1) / 4], 2)
    return np.einsum("sk,skf->sf", weights, features), size
