"""The mixture's log loss: its value, its gradient, and the poor fits that it gets out of."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from scipy import integrate, stats

from dopamine_gm import metrics
from dopamine_gm.distributions import GaussianMixture
from dopamine_gm.learning import likelihood, spares, terms
from dopamine_gm.risk import CVaR
from tests.maths import seeds


def repeated(*parameters):
    return GaussianMixture(*(tf.tile(tf.identity(x)[None], [4096, 1]) for x in parameters))


def test_the_log_loss_and_its_gradient_against_quadrature():
    free = tf.Variable([[0.5, -0.2, -4.0], [0.0, 1, -3], [2, 3.0, 1]])
    q = np.float32([[0.3, 0.7], [-1, 2], [0.5, 1.5]])

    def exact(logits, means, stddevs):
        def at(y):
            own = np.exp(logits) / np.exp(logits).sum() @ stats.norm.pdf(y, means, stddevs)
            return -np.log(own) * (q[0] @ stats.norm.pdf(y, q[1], q[2]))

        return integrate.quad(at, -12, 15)[0]

    with tf.GradientTape() as tape:
        p = repeated(tf.nn.softmax(free[0]), free[1], free[2])
        loss = tf.reduce_mean(likelihood.log_loss(p, repeated(*q)))
    at, nudges = free.numpy().astype(float), 1e-4 * np.eye(9).reshape(9, 3, 3)
    slopes = np.reshape([(exact(*at + x) - exact(*at - x)) / 2e-4 for x in nudges], (3, 3))
    slopes[1] *= at[2] / np.sqrt(np.minimum(at[2], 2))
    weights = np.exp(at[0]) / np.exp(at[0]).sum()
    slopes[0] *= 2 / np.sqrt(weights + 1e-3)
    slopes[0] -= weights * slopes[0].sum()  # through the softmax
    assert float(loss) == pytest.approx(exact(*at), abs=1e-3)
    np.testing.assert_allclose(tf.convert_to_tensor(tape.gradient(loss, free)), slopes, atol=1e-3)


def test_only_the_log_loss_moves_a_light_component_to_a_rare_outcome():
    """Without its pull on means and stddevs, that component would only lose its weight."""
    means, weights, stddevs = tf.Variable([0.0, -3.0]), [1 - 1e-6, 1e-6], [0.3, 1.0]
    q = repeated([0.97, 0.03], [0.0, -8.0], [0.3, 0.3])

    def pull(loss):
        with tf.GradientTape() as tape:
            value = tf.reduce_mean(loss(repeated(weights, means, stddevs), q))
        return float(tape.gradient(value, means)[1])

    assert pull(likelihood.log_loss) == pytest.approx(0.03 * 5, 0.01)
    assert abs(pull(metrics.MMD().surrogate)) < 1e-5


@given(seeds)
def test_the_log_loss_leaves_the_right_mixture_alone(seed):
    rng = np.random.default_rng(seed)
    free = tf.Variable(
        np.float32([rng.uniform(-4, 0, 3), rng.normal(0, 3, 3), 0.5 + rng.random(3)])
    )
    with tf.GradientTape() as tape:
        p = repeated(tf.nn.softmax(free[0]), free[1], free[2])
        loss = tf.reduce_mean(likelihood.log_loss(p, p))
    np.testing.assert_allclose(tf.convert_to_tensor(tape.gradient(loss, free)), 0, atol=2e-3)


@given(seeds)
def test_crowding_parts_merged_components_and_moves_no_mean(seed):
    weights = np.random.default_rng(seed).dirichlet([3, 3, 3, 3]).astype(np.float32)
    means = tf.Variable([[0.0, 1e-3, 0.5, 2.6]])
    with tf.GradientTape() as tape:
        loss = likelihood.crowding(
            GaussianMixture(weights[None], means, np.float32([[2, 2, 2, 2]]))
        )
    steps = -tape.gradient(loss, means)[0].numpy()
    assert float(loss[0]) == 0
    assert steps[0] < 0 < steps[2]
    assert steps[3] == 0
    assert steps.sum() == pytest.approx(0, abs=1e-7)


def test_merged_components_come_apart_for_an_outcome_with_two_modes():
    """They start as the best single Gaussian, where the log loss alone is nearly flat."""
    q = repeated([0.7, 0.3], [8.0, -4.0], [0.5, 0.5])

    def steps_to_part(loss):
        free = tf.Variable([[0.0, 0.0], [4.401, 4.399], [1.7, 1.7]])

        @tf.function
        def descend():
            with tf.GradientTape() as tape:
                p = repeated(tf.nn.softmax(free[0]), free[1], tf.exp(free[2]))
                value = tf.reduce_mean(loss(terms.Pair(p, q, None)))
            free.assign_sub([[0.1], [1.0], [0.1]] * tape.gradient(value, free))
            return tf.abs(free[1, 0] - free[1, 1])

        return next((step for step in range(1000) if descend() > 6), 1000)

    alone = steps_to_part(lambda pair: likelihood.log_loss(*pair[:2]))
    assert steps_to_part(terms.likelihood(1.0)) < alone / 3


@pytest.mark.parametrize("rows", [1, 7, 32, 128])
@pytest.mark.parametrize("stddev", [0.02, 0.3, 3.0])
def test_blurring_neither_widens_nor_narrows_a_right_fit(rows, stddev):
    """A bias here would compound, as each step's fit is the target of the step before it."""
    stddevs = tf.Variable([stddev] * 3)
    with tf.GradientTape() as tape:
        p = repeated([0.2, 0.3, 0.5], [-100.0, 0.0, 100.0], stddevs)[:rows]
        loss = tf.reduce_mean(terms.likelihood(1.0)(terms.Pair(p, p, None)))
    np.testing.assert_allclose(tape.gradient(loss, stddevs) * stddev, 0, atol=1e-3)


def test_a_narrow_component_feels_a_mode_that_a_wide_one_covers():
    means, q = tf.Variable([0.0, 0.5]), repeated([1.0], [0.5], [0.02])

    def pull(loss):
        with tf.GradientTape() as tape:
            value = tf.reduce_mean(
                loss(terms.Pair(repeated([0.5, 0.5], means, [0.02, 2]), q, None))
            )
        return -float(tape.gradient(value, means)[0])

    assert abs(pull(lambda pair: likelihood.log_loss(*pair[:2]))) < 1e-6
    assert pull(terms.likelihood(1.0)) > 0.1


@pytest.mark.parametrize(
    ("weight", "mean", "stddev", "expected"),
    [
        (2e-4, -50, 0.1, True),
        (5e-5, -50, 0.1, False),
        (2e-4, 0, 30, True),
        (5e-3, 0.1, 1.1, False),
        (0.1, 0.1, 1.1, True),
    ],
)
def test_a_light_component_is_in_use_if_it_stands_out(weight, mean, stddev, expected):
    p = GaussianMixture(*np.float32([[[1 - weight, weight]], [[0, mean]], [[1, stddev]]]))
    assert spares.in_use(p).numpy().tolist() == [[True, expected]]


@given(seeds)
def test_a_spare_is_unused_in_all_the_rows_of_an_action_that_has_enough_of_them(seed):
    rng = np.random.default_rng(seed)
    actions = rng.choice(4, 40, p=[0.5, 0.3, 0.2, 0])
    is_used = rng.random((40, 5)) < 0.05
    rows = [is_used[actions == action] for action in actions]
    expected = [~own.any(0) & (len(own) >= 8) for own in rows]
    found = spares.spare_components(is_used, tf.one_hot(actions, 4))
    np.testing.assert_array_equal(found, expected)


def fitted(start, q, *losses):
    """By Adam, from the logits, means and logarithms of stddevs in `start`."""
    free, adam = (
        tf.Variable(np.float32(start)),
        keras.optimizers.Adam(0.02, beta_2=0.99, epsilon=1e-8),
    )

    def mixture():
        return repeated(tf.nn.softmax(free[0]), free[1], tf.exp(free[2]))[:64]

    @tf.function(jit_compile=True)
    def descend():
        with tf.GradientTape() as tape:
            pair = terms.Pair(mixture(), q[:64], None, tf.zeros(64, tf.int32))
            value = sum(tf.reduce_mean(loss(pair)) for loss in losses)
        adam.apply([tape.gradient(value, free)], [free])

    for _ in range(2000):
        descend()
    return mixture()[0]


def test_spares_wait_at_quantiles_of_the_target_and_leave_the_others_alone():
    start = [[-20, -10, 0, -10, -10], [3, 0, 1, -2, 5], [0, 3, math.log(4), -3, 0]]
    p = fitted(start, repeated([1.0], [2.0], [3.0]), terms.spares(1.0, 1))
    np.testing.assert_allclose(
        p.means, [2 - 2.1 * 3, 2 - 1.1 * 3, 1, 2 + 0.9 * 3, 2 + 1.9 * 3], 0.02
    )
    np.testing.assert_allclose(p.stddevs, [1.1, 1.1, 4, 1.1, 1.1], 0.02)
    assert 3e-5 < p.weights[0] < 1e-4


def test_spares_rescue_a_mixture_that_has_collapsed_to_one_gaussian():
    """Its other components are narrow, and lie between the two modes."""
    start = [[-14, -14, 0, -14, -14], [2, 2, 4.4, 2, 2], [-3, -3, math.log(5.5), -3, -3]]
    q, fit = repeated([0.7, 0.3], [8.0, -4.0], [0.05, 0.05]), terms.likelihood(1.0)
    assert float(CVaR(0.1)(fitted(start, q, fit))) < -5
    rescued = fitted(start, q, fit, terms.spares(1.0, 1))
    assert float(CVaR(0.1)(rescued)) == pytest.approx(float(CVaR(0.1)(q[0])), abs=0.05)
