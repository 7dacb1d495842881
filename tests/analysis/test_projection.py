import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dopamine_gm import ground_costs, metrics
from dopamine_gm.analysis.projection import as_points, project
from dopamine_gm.distributions import GaussianMixture
from tests.maths import random_mixture, random_multivariate, seeds

MW2, MW_F = metrics.MixtureWasserstein(), metrics.MixtureWasserstein(ground_costs.FrobeniusCost())


def least_cost(mixture, k):
    """By trying every labelling."""
    (weights,), (points,) = as_points(mixture)
    labellings = np.array(list(itertools.product(range(k), repeat=len(weights))))
    costs = 0
    for label in range(k):
        members = weights * (labellings == label)
        centres = members @ points / np.maximum(members.sum(1, keepdims=True), 1e-300)
        costs += (members * np.square(points - centres[:, None]).sum(2)).sum(1)
    return costs.min()


@given(seeds, st.integers(1, 7), st.integers(1, 4), st.booleans())
def test_small_projections_are_exact_and_keep_the_mean(seed, size, k, multivariate):
    rng = np.random.default_rng(seed)
    p = random_multivariate(rng, size, 2) if multivariate else random_mixture(rng, size)
    projected = project(p, k)
    assert projected.weights.shape == [k]
    distance = (MW_F if multivariate else MW2)(p, projected)
    assert float(distance) == pytest.approx(least_cost(p, k), abs=1e-10)
    np.testing.assert_allclose(projected.mean(), p.mean(), atol=1e-12)


def test_the_search_finds_well_separated_groups_and_repeats():
    rng = np.random.default_rng(0)
    groups = np.repeat([0.0, 30.0, 70.0, 200.0], 10)
    p = GaussianMixture(np.full(40, 1 / 40), groups + rng.normal(size=40), np.ones(40))
    np.testing.assert_allclose(project(p, 4).means, np.reshape(p.means, (4, 10)).mean(1))
    hard = random_mixture(rng, 40, (3,))
    np.testing.assert_array_equal(project(hard, 5, seed=1).means, project(hard, 5, seed=1).means)


def test_restarts_improve_the_search_to_near_the_optimum():
    p = random_mixture(np.random.default_rng(1), 10, (20,))
    best = np.array([least_cost(each, 3) for each in p])
    once, often = (MW2(p, project(p, 3, restarts)).numpy() / best for restarts in (1, 32))
    assert 1 - 1e-9 < often.min() <= often.mean() < min(1.01, once.mean())


def test_a_batch_equals_its_members_whatever_their_zero_weights():
    rng = np.random.default_rng(2)
    weights = rng.dirichlet(np.ones(14), 6) * (
        rng.random((6, 14)) < np.linspace(0.3, 1, 6)[:, None]
    )
    p = GaussianMixture(
        weights / weights.sum(1, keepdims=True), rng.normal(size=(6, 14)), np.ones((6, 14))
    )
    np.testing.assert_allclose(project(p, 3).means, [project(each, 3).means for each in p])
