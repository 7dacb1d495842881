"""The counterexamples of docs/papers.md. Distances are squared."""

import numpy as np
import pytest

from dopamine_gm import kernels, metrics
from dopamine_gm.analysis.dynamic_programming import evaluate_policy
from dopamine_gm.analysis.mdp import MDP, BellmanOperator
from dopamine_gm.analysis.projection import project
from dopamine_gm.distributions import GaussianMixture, MultivariateGaussianMixture, Particles
from tests.maths import METRICS, add_independent, random_mixture, value_and_gradients

MW2 = METRICS["mw2"]


def unit_mixture(weights, means):
    return GaussianMixture(weights, means, np.ones(np.shape(means)))


def one_state(weights, means):
    return MDP.from_arrays([[[1.0]]], unit_mixture([[weights]], [[means]]))


def test_the_projection_can_expand():
    p, q = (unit_mixture([1 / 3] * 3, [0, middle, 10]) for middle in (4, 6))
    assert float(MW2(p, q)) == pytest.approx(4 / 3)
    assert float(MW2(project(p, 2), project(q, 2))) == pytest.approx(44 / 3)


def test_the_projection_onto_one_component_does_not():
    rng = np.random.default_rng(0)
    p, q = random_mixture(rng, 3, (200,)), random_mixture(rng, 4, (200,))
    assert np.all(MW2(project(p, 1), project(q, 1)) <= MW2(p, q))


@pytest.mark.parametrize("multivariate", [False, True])
def test_dynamic_programming_can_cycle(multivariate):
    mdp = one_state([0.5, 0.5], [0, 1])
    if multivariate:  # Theorem 11
        rewards = MultivariateGaussianMixture(
            [[[0.5, 0.5]]], [[[[0], [1]]]], np.ones((1, 1, 2, 1, 1))
        )
        mdp = MDP.from_arrays([[[1.0]]], rewards)
    result = evaluate_policy(mdp, [0], 0.75, 2)
    assert (result.status, result.period) == ("cycled", 2)

    members = [result.returns, project(BellmanOperator(mdp, [0], 0.75)(result.returns), 2)]
    members = [member.weighted_sum([1]) if multivariate else member for member in members]
    found = sorted(np.ravel(list(member.parameters.values())).tolist() for member in members)
    stddevs = [np.sqrt(16 / 7)] * 2
    expected = [[1 / 3, 2 / 3, 6 / 5, 12 / 5, *stddevs], [2 / 3, 1 / 3, 8 / 5, 14 / 5, *stddevs]]
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_dynamic_programming_can_have_two_fixed_points():
    mdp = one_state([1 / 2, 3 / 8, 1 / 8], [0, 2, 5])
    starts = [unit_mixture([[0.5, 0.5]], [[0, 3.0]]), unit_mixture([[7 / 8, 1 / 8]], [[1, 6.0]])]
    first, second = (evaluate_policy(mdp, [0], 0.25, 2, initial=start) for start in starts)
    assert first.status == second.status == "converged"
    assert MW2(first.returns, second.returns) > 0.1


def test_theorem_3_fails_for_the_square_weight_and_holds_for_one():
    x, y, noise = (GaussianMixture([1.0], [m], [s]) for m, s in [(0, 1), (1, 1), (0, 0.1)])
    shifted = add_independent(x, noise), add_independent(y, noise)
    assert float(METRICS["jt_x2"](*shifted)) == pytest.approx(0.233, abs=1e-3)
    assert float(METRICS["jt_x2"](x, y) * noise.moment(2) ** 2) == pytest.approx(2.3e-5, abs=1e-6)
    assert METRICS["jt"](*shifted) < METRICS["jt"](x, y)


def test_sample_gradients_are_biased_even_for_one_component():
    model = unit_mixture([1.0], [0.0])
    draws = np.random.default_rng(0).normal(size=(100, 1))
    samples = GaussianMixture(np.ones_like(draws), draws, np.zeros_like(draws))
    sampled = value_and_gradients(lambda p: MW2(p, samples), model)[1][2] / len(draws)
    true = value_and_gradients(lambda p: MW2(p, unit_mixture([1.0], [0.0])), model)[1][2]
    assert (float(sampled[0]), float(true[0])) == pytest.approx((2, 0))


def rbf_ratio(h, x, y, gamma=0.9):
    metric = metrics.MMD(kernels.RBF(1 / (h * np.sqrt(2))))
    x, y = Particles(x), Particles(y)
    return float(metric(x.affine(0, gamma), y.affine(0, gamma)) / metric(x, y))


def test_rbf_expands_inside_the_corollarys_bound():
    bound = np.log(0.9) / ((0.9**2 - 1) * 0.1**2)
    assert bound == pytest.approx(55.45, abs=0.01)
    assert rbf_ratio(0.1, [0.0, 10.0], [40.0, 50.0]) == pytest.approx(1.056, abs=1e-3)


def test_rbf_expands_under_the_proofs_reading_of_the_bound_too():
    """The signed measure on ten atoms that expands most is a generalised eigenvector."""
    import mpmath

    with mpmath.workdps(60):
        atoms = mpmath.linspace(0, 0.5, 10)
        differences = mpmath.matrix(np.diff(np.eye(10), axis=0).tolist())

        def gram(scale):
            values = [[mpmath.exp(-((scale * (a - b)) ** 2)) for a in atoms] for b in atoms]
            return differences * mpmath.matrix(values) * differences.T

        whiten = mpmath.cholesky(gram(1)) ** -1
        ratios = mpmath.eigsy(whiten * gram(mpmath.mpf("0.9")) * whiten.T, eigvals_only=True)
    assert np.log(0.9) / (0.9**2 - 1) > 0.5
    assert float(max(ratios)) == pytest.approx(1.014, abs=1e-3)
