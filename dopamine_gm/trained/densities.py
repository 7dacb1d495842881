"""Return distributions as curves, for the video and for a policy's plot."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dopamine_gm.distributions import Categorical, GaussianMixture, Particles
from dopamine_gm.errors import ConfigError
from dopamine_gm.output import style

BINS = 200
MAX_ROWS = 18
MAX_PANELS = 24


def smooth(returns: Any, scale: float | None) -> GaussianMixture:
    """Particles are blurred by half of Silverman's bandwidth, and atoms by half their spacing."""
    if isinstance(returns, Particles):
        width = 0.53 * returns.stddev() * returns.values.shape[-1] ** -0.2
    elif isinstance(returns, Categorical):
        width = returns.spacing() / 2
    else:
        return returns
    atoms, least = returns.as_mixture(), 1e-3 * (scale or 1)
    return GaussianMixture(atoms.weights, atoms.means, atoms.stddevs + width[..., None] + least)


def edges_for(returns: GaussianMixture) -> np.ndarray:
    """Of bins that hold nearly all of every distribution in a batch."""
    low, high = (np.percentile(returns.quantile(alpha), 100 * alpha) for alpha in (0.005, 0.995))
    return np.linspace(low - 0.05 * (high - low), high + 0.05 * (high - low), BINS + 1)


def shares(returns: GaussianMixture, edges: np.ndarray) -> np.ndarray:
    """Probability by action and bin, which unlike the density misses no narrow component."""
    return np.diff(returns.cdf(edges[:, None]), axis=0).T


def plot(returns: GaussianMixture, names: Sequence[str], titles: Sequence[str]) -> Figure:
    """For batch [B, A]: a panel for each state, with a row for each action, or for the best 18."""
    if len(titles) > MAX_PANELS:
        raise ConfigError(f"A plot takes up to {MAX_PANELS} observations. Give fewer at a time.")
    columns = min(len(titles), 3)
    lines, height = math.ceil(len(titles) / columns), 1.2 + 0.4 * min(len(names), MAX_ROWS)
    with style.applied():
        figure = Figure((4.2 * columns, height * lines), layout="constrained")
        for index, title in enumerate(titles):
            axes, each = figure.add_subplot(lines, columns, index + 1), returns[index]
            edges, means = edges_for(each), each.mean().numpy()
            rows = np.sort(np.argsort(-means)[:MAX_ROWS])
            floors = np.arange(len(rows))[::-1]
            for floor, heights in zip(floors, shares(each, edges)[rows], strict=True):
                top = floor + 0.9 * heights / max(heights.max(), 1e-9)
                axes.stairs(top, edges, baseline=floor, fill=True, color=style.COLOURS[0])
            axes.plot(means[rows], floors + 0.1, "k|", markersize=9)
            axes.set_yticks(floors + 0.4, [names[row] for row in rows])
            axes.grid(False, axis="y")
            axes.set(title=title, xlabel="discounted return (the tick is the mean)")
    return figure
