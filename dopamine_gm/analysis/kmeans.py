"""Weighted k-means for batches of small problems: weights [B, L] and points [B, L, F]."""

import functools
from collections.abc import Iterator

import numpy as np

# Every partition is tried up to these sizes: 8 points for any K, and 12 for K = 2.
_MAX_EXACT_POINTS = 12
_MAX_EXACT_PARTITIONS = 2500
_MAX_LLOYD_STEPS = 100
# Costs this close count as equal, so that rounding cannot flip a choice back and forth.
_TIE = 1e-12


def assign(
    weights: np.ndarray,
    points: np.ndarray,
    k: int,
    restarts: int,
    rng: np.random.Generator,
    start: np.ndarray | None = None,
) -> np.ndarray:
    """Each point's cluster, shape [B, L]: the best there is if few, or else the best found.

    The search runs Lloyd's method from the centres `start` [B, k, F], which win ties, and from
    `restarts` draws of k-means++.
    """
    batch, count = weights.shape
    if k == 1 or count <= k:
        return np.tile(np.arange(count) % k, (batch, 1))
    middle = centres(weights, points, np.zeros((batch, count), int), 1)[1]
    points = points - middle
    spread = np.einsum("bl,blf,blf->b", weights, points, points)
    if count <= _MAX_EXACT_POINTS and _count_partitions(count, k) <= _MAX_EXACT_PARTITIONS:
        return _best_partition(weights, points, k, spread)

    starts = [] if start is None else [start - middle]
    starts += [_seed_centres(weights, points, k, rng) for _ in range(restarts)]
    labels, costs = zip(*(_lloyd(weights, points, first) for first in starts), strict=True)
    return np.array(labels)[_first_least(np.transpose(costs), spread), np.arange(batch)]


def centres(
    weights: np.ndarray, points: np.ndarray, labels: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's weight [B, k] and mean [B, k, F]. An empty one sits on the first point."""
    members = weights[:, None, :] * (labels[:, None, :] == np.arange(k)[:, None])
    totals = members.sum(2, keepdims=True)
    means = np.divide(members @ points, totals, out=points[:, :1].repeat(k, 1), where=totals > 0)
    return totals[..., 0], means


def _first_least(costs: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return np.argmax(costs <= (costs.min(1) + _TIE * scale)[:, None], 1)


def _best_partition(
    weights: np.ndarray, points: np.ndarray, k: int, spread: np.ndarray
) -> np.ndarray:
    count = weights.shape[1]
    labels, blocks = _partitions(count, k)
    subsets = (np.arange(1, 2**count)[:, None] >> np.arange(count) & 1).astype(float)
    # A cluster costs its points' second moment, less |Σ w x|² / Σ w.
    explained = np.square(subsets @ (weights[..., None] * points)).sum(2) / (weights @ subsets.T)
    costs = np.negative(sum(explained[:, block - 1] for block in blocks))
    return labels[_first_least(costs, spread)]


@functools.cache
def _count_partitions(count: int, k: int) -> int:
    if k in (1, count):
        return 1
    return k * _count_partitions(count - 1, k) + _count_partitions(count - 1, k - 1)


@functools.cache
def _partitions(count: int, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Every split into k blocks, as labels [P, count] and as each block's bit mask [k, P]."""

    def grow(labels: list[int], used: int) -> Iterator[list[int]]:
        if len(labels) == count:
            yield labels
            return
        for label in range(min(used + 1, k)):
            if max(used, label + 1) + count - len(labels) - 1 >= k:
                yield from grow([*labels, label], max(used, label + 1))

    labels = np.array(list(grow([], 0)))
    return labels, (labels == np.arange(k)[:, None, None]) @ 2 ** np.arange(count)


def _seed_centres(
    weights: np.ndarray, points: np.ndarray, k: int, rng: np.random.Generator
) -> np.ndarray:
    """k-means++ (Arthur and Vassilvitskii 2007). All problems share the draws, so that a
    problem's answer does not depend on its batch.
    """
    chosen, nearest, odds = [], np.inf, weights
    for draw in rng.random(k):
        running = odds.cumsum(1)
        index = np.argmax(running >= draw * running[:, -1:], 1)
        chosen.append(points[np.arange(len(points)), index])
        nearest = np.minimum(nearest, np.square(points - chosen[-1][:, None]).sum(2))
        odds = weights * nearest
    return np.stack(chosen, 1)


def _lloyd(
    weights: np.ndarray, points: np.ndarray, means: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Labels [B, L] that are a local optimum, and their costs [B]."""
    k, means = means.shape[1], means.copy()
    labels, costs = np.full(weights.shape, -1), np.zeros(len(weights))
    active = np.arange(len(weights))
    for _ in range(_MAX_LLOYD_STEPS):
        w, x, m = weights[active], points[active], means[active]
        gaps = np.square(m).sum(2)[:, None, :] - 2 * x @ m.transpose(0, 2, 1)
        nearest = gaps.argmin(2)
        losses = w * np.square(x - np.take_along_axis(m, nearest[..., None], 1)).sum(2)
        moved = (nearest != labels[active]).any(1)
        labels[active], costs[active] = nearest, losses.sum(1)
        totals, m = centres(w, x, nearest, k)
        # An empty cluster starts again at the point that is served worst.
        worst = x[np.arange(len(x)), losses.argmax(1)]
        means[active] = np.where(totals[..., None] > 0, m, worst[:, None])
        if not len(active := active[moved]):
            break
    return labels, costs
