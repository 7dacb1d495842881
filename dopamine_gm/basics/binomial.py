"""The uncertainty of a share of independent trials."""

import numpy as np
from scipy import stats


def interval(share: np.ndarray, trials: float | np.ndarray) -> np.ndarray:
    """Clopper and Pearson's (1934) 95% interval, of shape [2, ...]. `trials` need not be whole."""
    hits, misses = trials * share, trials * (1 - share)
    low = np.where(hits > 0, stats.beta.ppf(0.025, hits, misses + 1), 0)
    return np.array([low, np.where(misses > 0, stats.beta.ppf(0.975, hits + 1, misses), 1)])
