import numpy as np
import ot
import pytest
import tensorflow as tf

from dopamine_gm.errors import ConfigError
from dopamine_gm.maths import transport
from tests.marks import slow_but

SIZES = [(1, 1), (1, 4), (6, 1), (2, 2), (3, 7), (5, 5), (5, 10), (9, 4), (10, 10), (10, 20)]


def problems(rng, count, rows, columns):
    """A mix of generic problems with ones that have ties, zero weights and wide costs."""

    def marginal(size):
        generic = rng.dirichlet(np.ones(size), count)
        coarse = rng.multinomial(4, np.ones(size) / size, count) / 4
        kinds = [generic, coarse, np.full((count, size), 1 / size)]
        return np.choose(rng.integers(3, size=(count, 1)), kinds)

    shape = (count, rows, columns)
    points = rng.normal(size=(count, rows, 1, 2)) - rng.normal(size=(count, 1, columns, 2))
    kinds = [
        np.square(points).sum(-1),
        rng.integers(3, size=shape),
        10 ** rng.uniform(-3, 6, shape),
    ]
    return marginal(rows), marginal(columns), np.choose(rng.integers(3, size=(count, 1, 1)), kinds)


@pytest.mark.parametrize(("rows", "columns"), slow_but([(1, 4), (5, 5), (9, 4)], SIZES))
def test_compiled_simplex_equals_pot_on_a_thousand_problems(rows, columns):
    supply, demand, cost = problems(np.random.default_rng([rows, columns]), 1000, rows, columns)
    solve = tf.function(transport.simplex, jit_compile=True, autograph=False)
    plan, u, v = map(np.asarray, solve(supply, demand, cost))
    scale = 1 + cost.max((1, 2))

    value = (plan * cost).sum((1, 2))
    expected = np.array(list(map(ot.emd2, supply, demand, cost, strict=True)))
    assert np.max(np.abs(value - expected) / scale) < 1e-13
    assert plan.min() >= 0
    np.testing.assert_allclose(plan.sum(2), supply, atol=1e-14)
    np.testing.assert_allclose(plan.sum(1), demand, atol=1e-14)
    # The potentials are feasible and reach the same value, so they are optimal too.
    assert np.min((cost - u[:, :, None] - v[:, None, :]).min((1, 2)) / scale) > -1e-13
    assert np.max(np.abs((u * supply).sum(1) + (v * demand).sum(1) - value) / scale) < 1e-13


@pytest.mark.parametrize("solver", transport.SOLVERS.values())
def test_a_nan_cost_spoils_only_its_own_problem(solver):
    supply, demand, cost = problems(np.random.default_rng(0), 2, 3, 3)
    cost[0, 1, 1] = np.nan
    values = np.sum(solver(*map(tf.constant, (supply, demand, cost))).plan * cost, (1, 2))
    assert np.isnan(values[0])
    assert values[1] == pytest.approx(ot.emd2(supply[1], demand[1], cost[1]))


def test_too_large_a_problem_names_the_other_solver():
    with pytest.raises(ConfigError, match="solver = 'pot'"):
        transport.simplex(*map(tf.constant, problems(np.random.default_rng(0), 1, 150, 150)))
