"""Exact optimal transport for batches of small problems.

Both solvers minimise Σ plan * cost over plans with row sums `supply` and column sums `demand`.
They take shapes [B, M], [B, N] and [B, M, N], in float64, with marginals that each sum to 1.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from dopamine_gm.errors import ConfigError

# Memory is quadratic in M + N, and time about cubic.
MAX_SIMPLEX_SIZE = 200


class Solution(NamedTuple):
    """An optimal plan [B, M, N] and dual potentials [B, M] and [B, N]."""

    plan: tf.Tensor
    supply_potential: tf.Tensor
    demand_potential: tf.Tensor


class _Basis(NamedTuple):
    """A vertex of the polytope: R = M + N - 1 cells that span all rows and columns."""

    cells: tf.Tensor  # [B, R], indices into the flattened plan
    flows: tf.Tensor  # [B, R]
    inverse: tf.Tensor  # [B, R, M + N], maps the marginals to the flows
    potentials: tf.Tensor  # [B, M + N]


def simplex(supply: tf.Tensor, demand: tf.Tensor, cost: tf.Tensor) -> Solution:
    """The revised simplex method on all problems at once, in ops that compile under XLA.

    A transport problem is totally unimodular, so the basis inverse holds only 0 and ±1 and its
    updates are exact. Pivots follow Dantzig's rule, then Bland's, which cannot cycle.
    """
    rows, columns = cost.shape[1:]
    if rows + columns > MAX_SIMPLEX_SIZE:
        raise ConfigError(
            f"The simplex solver takes {MAX_SIMPLEX_SIZE} components in all, not {rows} + "
            f"{columns}. Set MixtureWasserstein.solver = 'pot'."
        )
    size = rows * columns
    every_cell = tf.range(size)
    flat_cost = tf.reshape(cost, [-1, size])
    tolerance = 1e-15 * (rows + columns) * tf.reduce_max(tf.abs(flat_cost), 1, keepdims=True)
    dantzig_pivots = 10 * (rows + columns)

    def reduced_costs(basis: _Basis) -> tf.Tensor:
        both = basis.potentials[:, :rows, None] + basis.potentials[:, None, rows:]
        return flat_cost - tf.reshape(both, [-1, size])

    def pivot(count: tf.Tensor, basis: _Basis, reduced: tf.Tensor) -> tuple:
        best = tf.reduce_min(reduced, 1, keepdims=True)
        eligible = (reduced < -tolerance) & (tf.equal(reduced, best) | (count >= dantzig_pivots))
        entering = tf.reduce_min(tf.where(eligible, every_cell, size), 1, keepdims=True)
        basis = _exchange(basis, entering, reduced, rows, columns)
        return count + 1, basis, reduced_costs(basis)

    start = _north_west_corner(supply, demand, flat_cost)
    _, basis, reduced = tf.while_loop(
        lambda count, _, reduced: (count < 100 * size) & tf.reduce_any(reduced < -tolerance),
        pivot,
        (0, start, reduced_costs(start)),
    )
    plan = _sum_where(tf.equal(basis.cells[:, :, None], every_cell), basis.flows[:, :, None], 1)
    # The pivot limit only bounds the loop. Were it reached, no plan may pass for optimal.
    unsolved = tf.reduce_any(reduced < -tolerance, 1, keepdims=True)
    plan = tf.where(unsolved, tf.constant(np.nan, plan.dtype), plan)
    return Solution(
        tf.reshape(plan, [-1, rows, columns]),
        basis.potentials[:, :rows],
        basis.potentials[:, rows:],
    )


def _north_west_corner(supply: tf.Tensor, demand: tf.Tensor, flat_cost: tf.Tensor) -> _Basis:
    """The first vertex: cut [0, 1] at the running sums of both marginals; each piece is a cell."""
    rows, columns = supply.shape[1], demand.shape[1]
    count = rows + columns - 2
    # Row c marks the marginals that sum to cut c.
    summands = np.zeros((count, rows + columns))
    summands[: rows - 1, :rows] = np.tri(rows - 1, rows)
    summands[rows - 1 :, rows:] = np.tri(columns - 1, columns)
    marginals = tf.concat([supply, demand], 1)
    cuts = tf.reduce_sum(marginals[:, None, :] * summands, 2)

    # Piece r lies past the cuts of rank below r. Equal cuts are ranked by index.
    earlier = np.tri(count, k=-1, dtype=bool)
    before = tf.where(
        earlier, cuts[:, None, :] <= cuts[:, :, None], cuts[:, None, :] < cuts[:, :, None]
    )
    ranks = tf.reduce_sum(tf.cast(before, tf.int32), 2)
    pieces = tf.range(count + 1)[:, None]
    passed = tf.cast(ranks[:, None, :] < pieces, tf.int32)
    row, column = (
        tf.reduce_sum(passed[..., : rows - 1], 2),
        tf.reduce_sum(passed[..., rows - 1 :], 2),
    )

    # A piece runs from the cut before it to the cut after it; the last, to the total supply.
    signs = tf.cast(tf.equal(ranks[:, None, :], pieces), tf.float64) - tf.cast(
        tf.equal(ranks[:, None, :], pieces - 1), tf.float64
    )
    total = np.zeros((count + 1, rows + columns))
    total[-1, :rows] = 1
    inverse = tf.matmul(signs, summands) + total

    cells = row * columns + column
    flows = tf.maximum(tf.reduce_sum(inverse * marginals[:, None, :], 2), 0)
    costs = tf.gather(flat_cost, cells, batch_dims=1)
    return _Basis(cells, flows, inverse, tf.reduce_sum(inverse * costs[:, :, None], 1))


def _exchange(
    basis: _Basis, entering: tf.Tensor, reduced: tf.Tensor, rows: int, columns: int
) -> _Basis:
    """Brings cell `entering` [B, 1] into the basis; past the last cell, it changes nothing."""
    size = rows * columns
    nodes = tf.range(rows + columns)
    ends = tf.equal(nodes, entering // columns) | tf.equal(nodes, rows + entering % columns)
    # +1 where flow falls as the new cell's rises, and -1 where it rises too.
    direction = _sum_where((ends & (entering < size))[:, None, :], basis.inverse, 2)

    falling = direction > 0
    room = tf.where(falling, basis.flows, tf.constant(2.0, tf.float64))
    blocking = falling & tf.equal(room, tf.reduce_min(room, 1, keepdims=True))
    first = tf.reduce_min(tf.where(blocking, basis.cells, size), 1, keepdims=True)
    leaving = tf.equal(basis.cells, first)

    change = direction - tf.cast(leaving, tf.float64)
    pivot_row = _sum_where(leaving[:, :, None], basis.inverse, 1)
    gain = _sum_where(tf.equal(tf.range(size), entering), reduced, 1)
    return _Basis(
        cells=tf.where(leaving, entering, basis.cells),
        flows=basis.flows - change * _sum_where(leaving, basis.flows, 1)[:, None],
        inverse=basis.inverse - change[:, :, None] * pivot_row[:, None, :],
        potentials=basis.potentials + gain[:, None] * pivot_row,
    )


def _sum_where(mask: tf.Tensor, values: tf.Tensor, axis: int) -> tf.Tensor:
    return tf.reduce_sum(tf.where(mask, values, tf.zeros((), values.dtype)), axis)


def pot(supply: tf.Tensor, demand: tf.Tensor, cost: tf.Tensor) -> Solution:
    """POT's network simplex, as in GM's Appendix F: on the host, one problem at a time."""
    plan, u, v = tf.numpy_function(
        _pot_loop, [supply, demand, cost], [tf.float64] * 3, stateful=False
    )
    return Solution(
        tf.ensure_shape(plan, cost.shape),
        tf.ensure_shape(u, supply.shape),
        tf.ensure_shape(v, demand.shape),
    )


def _pot_loop(supply: np.ndarray, demand: np.ndarray, cost: np.ndarray) -> list[np.ndarray]:
    import ot  # slow to import, and the default solver does without it

    plan, u, v = (np.full(array.shape, np.nan) for array in (cost, supply, demand))
    for i in np.flatnonzero(np.isfinite(cost.sum((1, 2)) + supply.sum(1) + demand.sum(1))):
        solved, log = ot.emd(supply[i], demand[i], cost[i], log=True)
        if log["warning"] is None:
            plan[i], u[i], v[i] = solved, log["u"], log["v"]
    # POT leaves slack in the potential of a zero weight; the derivative is the tight one.
    u = np.where(demand[:, None, :] > 0, cost - v[:, None, :], np.inf).min(2)
    return [plan, u, (cost - u[:, :, None]).min(1)]


SOLVERS = {"simplex": simplex, "pot": pot}
