"""Compares predicted return distributions with the returns that then came."""

import math

import numpy as np

from dopamine_gm import metrics
from dopamine_gm.distributions import Categorical, Particles, Univariate

PIT_BINS = 10
# A return is full once what a time-out cut off is discounted below this.
NEGLIGIBLE_DISCOUNT = 0.01
_PAIRS = 1_000_000


def by_state(
    predictions: Univariate,
    outcomes: np.ndarray,
    alpha: float = 0.1,
    seed: int = 0,
    drawn: bool = False,
) -> dict[str, np.ndarray]:
    """Figures [T, ...] for predictions of batch shape [T] and outcomes [T], to be averaged.

    Intervals are the central ones. Particles count as the quantiles at (i - 1/2) / N or, if
    `drawn`, as random draws like IQN's. `realized_cvar` is q - max(q - outcome, 0) / alpha at the
    predicted quantile q. Its mean is the true CVaR where q is right, and lower where q is not.
    """
    levels = _pit(predictions, outcomes, drawn, np.random.default_rng(seed))
    crps, quantiles = np.empty((2, len(outcomes)))
    # In chunks, as both can be quadratic in the number of components, particles or atoms.
    size = max(1, _PAIRS // predictions[:1].as_mixture().means.shape[-1] ** 2)
    for start in range(0, len(outcomes), size):
        chunk = slice(start, start + size)
        crps[chunk] = metrics.Cramer()(predictions[chunk], Particles(outcomes[chunk, None]))
        quantiles[chunk] = predictions[chunk].quantile(alpha)
    bins = np.minimum(levels * PIT_BINS, PIT_BINS - 1).astype(int)
    return {
        "coverage_50": np.abs(levels - 0.5) <= 0.25,
        "coverage_90": np.abs(levels - 0.5) <= 0.45,
        "below_quantile": levels < alpha,
        "predicted_cvar": quantiles - predictions.shortfall(quantiles).numpy() / alpha,
        "realized_cvar": quantiles - np.maximum(quantiles - outcomes, 0) / alpha,
        "crps": crps,
        "bias": predictions.mean().numpy() - outcomes,
        "pit_histogram": bins[:, None] == np.arange(PIT_BINS),
    }


def _pit(
    predictions: Univariate, outcomes: np.ndarray, drawn: bool, rng: np.random.Generator
) -> np.ndarray:
    """The cdf at the outcome: for particles, a random level between those of its neighbours."""
    if isinstance(predictions, Categorical):
        return _pit_on_grid(predictions, outcomes, rng)
    if not isinstance(predictions, Particles):
        return np.clip(predictions.cdf(outcomes), 0, 1)
    values = predictions.values.numpy()
    count = values.shape[1]
    ranks = np.array(
        [(values < outcomes[:, None]).sum(1), (values <= outcomes[:, None]).sum(1) + 1]
    )
    if drawn:
        return rng.uniform(*(ranks / (count + 1)))
    levels = rng.uniform(*np.clip((ranks - 0.5) / count, 0, 1))
    # Nothing is predicted beyond the outermost, or one particle would cover 90% of any outcomes.
    return np.select([outcomes < values.min(1), outcomes > values.max(1)], [0.0, 1.0], levels)


def _pit_on_grid(
    predictions: Categorical, outcomes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """An outcome goes to one of its two nearest atoms, with the chances of C51's projection."""
    weights, values = predictions.weights.numpy(), predictions.values.numpy()
    half = predictions.spacing().numpy()[:, None] / 2
    moved = outcomes[:, None] + rng.uniform(-half, half)
    below, up_to = (
        (weights * side).sum(1) for side in (values < moved - half, values <= moved + half)
    )
    return np.clip(rng.uniform(below, up_to), 0, 1)


def discounted_returns(rewards: np.ndarray, terminals: np.ndarray, gamma: float) -> np.ndarray:
    """The return from each step of an episode; a terminal step, such as a lost life, ends one."""
    returns, following = np.zeros(len(rewards)), 0.0
    for t in reversed(range(len(rewards))):
        returns[t] = following = rewards[t] + gamma * following * (not terminals[t])
    return returns


def horizon(gamma: float) -> float:
    """How many steps must follow a state for its return to be full."""
    if gamma in (0, 1):
        return math.inf if gamma else 1
    return math.ceil(math.log(NEGLIGIBLE_DISCOUNT) / math.log(gamma))
