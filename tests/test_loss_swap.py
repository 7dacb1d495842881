"""The controls of docs/results.md swap what they say they swap."""

import jax
import numpy as np
import optax
import pytest
import tensorflow as tf
from dopamine.jax.agents.quantile import quantile_agent

from dopamine_gm import kernels, metrics
from dopamine_gm.distributions import Particles
from dopamine_gm.losses import QuantileHuber
from dopamine_gm.plugin.baseline_networks import QuantileNetwork


@pytest.mark.parametrize("kappa", [1.0, 0.01])
def test_the_loss_is_dopamines(kappa):
    rng = np.random.default_rng(0)
    states, rewards = rng.normal(size=(16, 3)), rng.normal(size=16).astype(np.float32)
    network = QuantileNetwork(2, (), (8,), 1.0, num_atoms=5)
    weights, sgd = network.init(jax.random.PRNGKey(0), states[0]), optax.sgd(0.0)
    batch = (states, np.zeros(16, int), states, rewards, np.ones(16))
    _, _, expected, _ = quantile_agent.train(
        network, weights, weights, sgd, sgd.init(weights), *batch, kappa, 5, 0.99
    )
    predicted = np.array([network.apply(weights, state).logits[0] for state in states])
    loss = QuantileHuber(kappa)(Particles(predicted), Particles(rewards[:, None]))
    np.testing.assert_allclose(loss, expected, rtol=1e-5)


def test_a_small_kappa_gives_the_energy_gradient_on_sorted_particles():
    rng, kappa, count = np.random.default_rng(0), 1e-9, 32
    values, target = tf.constant(np.sort(rng.normal(size=count))), Particles(rng.normal(size=count))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(values)
        quantile = QuantileHuber(kappa)(Particles(values), target) * 4 / (kappa * count)
        energy = metrics.MMD(kernels.Energy())(Particles(values), target)
    np.testing.assert_allclose(tape.gradient(quantile, values), tape.gradient(energy, values))
