import numpy as np
import pytest
import tensorflow as tf
from scipy import integrate, special

from dopamine_gm import kernels
from dopamine_gm.errors import ConfigError
from dopamine_gm.maths import numerics


def expectation_by_quadrature(function, mean, stddev):
    kink = np.clip(-mean / stddev, -12, 12)
    near = [kink + sign * 10.0**power for sign in (-1, 1) for power in range(-6, 1)]
    value, _ = integrate.quad(
        lambda z: function(mean + stddev * z) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi),
        *(-14, 14),
        points=[kink, *near],
        epsabs=0,
        epsrel=1e-10,
        limit=500,
    )
    return value


def test_the_two_papers_rbf_mixtures():
    one = tf.constant(1.0)
    assert float(kernels.RBFMixture(kernels.GM_BANDWIDTHS)(one)) == pytest.approx(8.707, abs=1e-3)
    assert float(kernels.RBFMixture(kernels.MQ_BANDWIDTHS)(one)) == pytest.approx(7.684, abs=1e-3)


@pytest.mark.parametrize("h", [0.1, 1.0, 100.0])
@pytest.mark.parametrize("scaled", [False, True])
def test_multiquadric_quadrature(h, scaled):
    means, stddevs = np.meshgrid([0, 0.3, -7, 300, 1e4], [1e-3, 0.5, 20, 1e3, 1e4])
    expected = np.vectorize(expectation_by_quadrature)(
        lambda d: -np.hypot(1, h * d) / (h if scaled else 1), means, stddevs
    )
    result = kernels.Multiquadric(h, scaled).expectation(
        tf.constant(means), tf.constant(stddevs**2)
    )
    np.testing.assert_allclose(result, expected, rtol=1e-7)


@pytest.mark.parametrize(("mean", "stddev"), [(0, 13), (0, 1e3), (89, 13), (-120, 30), (60, 1)])
def test_laplacian_in_float32_where_the_printed_form_fails(mean, stddev):
    expected = expectation_by_quadrature(lambda d: np.exp(-abs(d)), mean, stddev)
    result = kernels.Laplacian().expectation(*tf.constant([mean, stddev**2], tf.float32))
    assert float(result) == pytest.approx(expected, rel=5e-6, abs=0)


def test_erfcx():
    x = np.concatenate([np.linspace(0, 30, 301), [1e3, 1e8]])
    np.testing.assert_allclose(numerics.erfcx(tf.constant(x)), special.erfcx(x), rtol=1e-12)


@pytest.mark.parametrize(
    "kernel",
    [kernels.Energy(), kernels.RBF(), kernels.Laplacian(), kernels.Multiquadric()],
    ids=str,
)
def test_default_expectation_agrees_with_each_closed_form(kernel):
    means, stddevs = map(tf.constant, np.meshgrid([0, 0.3, -2, 40], [0, 1e-3, 0.5, 5, 100.0]))
    general = kernels.Kernel.expectation(kernel, means, stddevs**2)
    np.testing.assert_allclose(general, kernel.expectation(means, stddevs**2), 1e-6, 1e-12)


@pytest.mark.parametrize("beta", [0.5, 1.5])
def test_unrectified_between_gaussians(beta):
    result = kernels.Unrectified(beta).expectation(*tf.constant([0.4, 4.0], tf.float64))
    assert float(result) == pytest.approx(
        expectation_by_quadrature(lambda d: -(abs(d) ** beta), 0.4, 2)
    )


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: kernels.Multiquadric(0), r"Multiquadric.h must be a number in \(0, inf\)"),
        (lambda: kernels.Multiquadric(float("nan")), "Multiquadric.h"),
        (lambda: kernels.RBF("1"), "RBF.bandwidth"),
        (lambda: kernels.RBFMixture([]), "must be a list"),
        (lambda: kernels.RBFMixture(2.0), "must be a list"),
        (lambda: kernels.RBFMixture([1, -1]), "Each of RBFMixture.bandwidths"),
        (lambda: kernels.Laplacian(-1), "Laplacian.rate"),
        (lambda: kernels.Unrectified(2.5), r"in \(0, 2\]"),
    ],
)
def test_bad_parameters(attempt, message):
    with pytest.raises(ConfigError, match=message):
        attempt()
