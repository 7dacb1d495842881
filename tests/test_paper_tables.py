"""The true entries of both papers' Table 1. A cross in a table is tested by a counterexample."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from dopamine_gm import kernels, metrics
from dopamine_gm.distributions import GaussianMixture, Particles
from tests.marks import slow_but
from tests.maths import METRICS, add_independent, random_mixture, seeds, value_and_gradients

BATCH = (16,)
scales = st.floats(0.05, 0.99)


def three_mixtures(seed):
    rng = np.random.default_rng(seed)
    return [random_mixture(rng, size, BATCH) for size in (2, 3, 2)]


def assert_at_most(low, high):
    assert np.all(low <= high * (1 + 1e-7) + 1e-12)


class TestGaussianMixturePaper:
    @pytest.mark.parametrize("name", ["energy", "mw2", "jt"])
    @given(seed=seeds)
    def test_sum_invariance(self, name, seed):
        x, y, noise = three_mixtures(seed)
        after = METRICS[name](add_independent(x, noise), add_independent(y, noise))
        assert_at_most(after, METRICS[name](x, y))

    def test_weighted_jensen_tsallis_is_not_sum_invariant(self):
        x, y, _ = three_mixtures(0)
        assert np.all(METRICS["jt_x2"](x.affine(50, 1), y.affine(50, 1)) > METRICS["jt_x2"](x, y))

    # The power of Jensen-Tsallis is negative: it is not scale-sensitive.
    @pytest.mark.parametrize(
        ("name", "power"), [("energy", 1), ("mw2", 2), ("jt_x2", 1), ("jt", -1)]
    )
    @given(seed=seeds, scale=scales)
    def test_scale_sensitivity(self, name, power, seed, scale):
        x, y, _ = three_mixtures(seed)
        after = METRICS[name](x.affine(0, scale), y.affine(0, scale))
        np.testing.assert_allclose(after, scale**power * METRICS[name](x, y), rtol=1e-8)

    def test_rbf_is_not_scale_sensitive(self):
        x, y = (GaussianMixture([1.0], [mean], [3.0]) for mean in (0.0, 50.0))
        assert METRICS["rbf"](x.affine(0, 0.5), y.affine(0, 0.5)) > METRICS["rbf"](x, y)

    @pytest.mark.parametrize(
        "name",
        slow_but(
            ["energy", "jt"], ["energy", "rbf", "laplacian", "jt", "jt_x2", "multiquadric_h1"]
        ),
    )
    @given(seed=seeds)
    def test_unbiased_sample_gradients(self, name, seed):
        np.testing.assert_allclose(*self.true_and_sampled_gradients(name, seed), atol=1e-9)

    def test_mixture_wasserstein_has_biased_sample_gradients(self):
        assert not np.allclose(*self.true_and_sampled_gradients("mw2", 0), atol=0.1)

    @staticmethod
    def true_and_sampled_gradients(name, seed):
        """The sample is one component of the target, so its expectation is a finite sum."""
        rng = np.random.default_rng(seed)
        model, target = random_mixture(rng, 2), random_mixture(rng, 3)
        samples = GaussianMixture(np.ones((3, 1)), target.means[:, None], target.stddevs[:, None])
        return [
            value_and_gradients(loss, model)[1]
            for loss in (
                lambda p: METRICS[name](p, target),
                lambda p: tf.reduce_sum(target.weights * METRICS[name](p, samples)),
            )
        ]


MULTIQUADRIC, RBF = kernels.Multiquadric(2.0), kernels.RBF(1.0)
LINEAR, QUADRATIC = kernels.Unrectified(1.0), kernels.Unrectified(2.0)


def three_particle_sets(seed):
    rng = np.random.default_rng(seed)
    return [Particles(rng.normal(0, 3, (*BATCH, size))) for size in (4, 5, 3)]


def particle_gradient(kernel, x, y):
    return value_and_gradients(metrics.MMD(kernel), Particles(x), Particles(y))[1][0].numpy()


class TestMultiquadricPaper:
    @pytest.mark.parametrize("kernel", [MULTIQUADRIC, RBF, LINEAR], ids=str)
    @given(seed=seeds)
    def test_is_a_metric(self, kernel, seed):
        x, y, z = three_particle_sets(seed)

        def distance(a, b):
            return np.sqrt(metrics.MMD(kernel)(a, b))

        centred = [a.affine(-a.mean(), 1) for a in (x, y)]
        assert np.all(distance(*centred) > 1e-3)
        assert not distance(x, x).any()
        np.testing.assert_allclose(distance(x, y), distance(y, x))
        assert_at_most(distance(x, z), distance(x, y) + distance(y, z))

    def test_the_quadratic_kernel_sees_only_means(self):
        assert metrics.MMD(QUADRATIC)(Particles([-1.0, 1.0]), Particles([0.0])) == 0

    @pytest.mark.parametrize("kernel", [MULTIQUADRIC, LINEAR, QUADRATIC], ids=str)
    @given(seed=seeds, gamma=scales)
    def test_bellman_step_contracts(self, kernel, seed, gamma):
        x, y, rewards = three_particle_sets(seed)
        stepped = [
            Particles(
                np.reshape(rewards.values[..., None] + gamma * a.values[:, None], (*BATCH, -1))
            )
            for a in (x, y)
        ]
        assert_at_most(metrics.MMD(kernel)(*stepped), gamma * metrics.MMD(kernel)(x, y))

    @given(seeds, scales)
    def test_the_multiquadric_contracts_on_mixtures_too(self, seed, gamma):
        x, y, rewards = three_mixtures(seed)
        stepped = [add_independent(a.affine(0, gamma), rewards) for a in (x, y)]
        metric = metrics.MMD(MULTIQUADRIC)
        assert_at_most(metric(*stepped), gamma * metric(x, y))

    @pytest.mark.parametrize("kernel", [MULTIQUADRIC, RBF, QUADRATIC, LINEAR], ids=str)
    @given(at=st.floats(-5, 5))
    def test_smooth_where_particles_cross_but_for_the_linear_kernel(self, kernel, at):
        left, right = (particle_gradient(kernel, [at + side], [at]) for side in (-1e-7, 1e-7))
        assert (abs(right - left) < 1e-5) == (kernel is not LINEAR)

    @pytest.mark.parametrize(("kernel", "steepest"), [(MULTIQUADRIC, 2), (RBF, 0.61), (LINEAR, 1)])
    @given(seed=seeds, spread=st.floats(1e-2, 1e6))
    def test_bounded_gradient(self, kernel, steepest, seed, spread):
        x, y = np.random.default_rng(seed).normal(0, spread, (2, 9))
        assert np.linalg.norm(particle_gradient(kernel, x, y)) <= 4 * steepest / 3

    def test_the_quadratic_kernels_gradient_is_unbounded(self):
        assert particle_gradient(QUADRATIC, [1e6], [0.0]) == pytest.approx(4e6)
