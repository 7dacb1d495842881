"""Each target and each control, against NumPy or Dopamine."""

import jax
import numpy as np
import optax
import pytest
import tensorflow as tf
from dopamine.jax.agents.rainbow import rainbow_agent
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special, stats

from dopamine_gm import risk
from dopamine_gm.acting.state import State
from dopamine_gm.agents.gm_dqn import GMDQNAgent
from dopamine_gm.distributions import Categorical, GaussianMixture, Particles
from dopamine_gm.experience.steps import Transitions
from dopamine_gm.learning import targets
from dopamine_gm.losses import KullbackLeibler
from dopamine_gm.networks.base import Inputs
from dopamine_gm.networks.forecast import Forecast
from dopamine_gm.networks.heads import CategoricalHead
from dopamine_gm.plugin.baseline_networks import CategoricalNetwork
from tests.experience.test_replay import plain
from tests.learning.test_learner import batches, filled, stretches
from tests.maths import seeds

B, A, K = 6, 3, 4
ROWS = np.arange(B)
NOW, NEXT = 0, 1


def tables(rng, scale=1.0):
    """Weights, means and stddevs, by state (now or next), transition, action and component."""
    shape = (2, B, A, K)
    return (
        rng.dirichlet(np.ones(K), shape[:-1]),
        rng.normal(0, scale, shape),
        rng.uniform(0.1, 2, shape),
    )


def network(kind, *parameters):
    return lambda states, training=False: kind(*(each[states.frames] for each in parameters))


def transitions(rng):
    states = State(NOW), State(NEXT)
    return Transitions(rng.integers(A, size=B), rng.normal(size=B), 0.9 * (ROWS > 0), *states)


def quantile(alpha):
    def of(weights, means, stddevs):
        return optimize.brentq(
            lambda x: weights @ stats.norm.cdf(x, means, stddevs) - alpha, -50, 50
        )

    return np.vectorize(of, signature="(k),(k),(k)->()")


MEASURES = {
    "mean": (risk.Mean(), lambda weights, means, _: (weights * means).sum(-1)),
    "quantile": (risk.Quantile(0.1), quantile(0.1)),
}


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("target", [targets.Greedy(), targets.Double()], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_greedy_and_double_on_mixtures(target, measure, seed):
    rng, (ours, value) = np.random.default_rng(seed), MEASURES[measure]
    online, frozen, batch = tables(rng), tables(rng), transitions(rng)
    chooser = online if isinstance(target, targets.Double) else frozen
    best = value(*(each[NEXT] for each in chooser)).argmax(1)
    weights, means, stddevs = (each[NEXT, ROWS, best] for each in frozen)
    found = target(*(network(GaussianMixture, *each) for each in (online, frozen)), ours, batch)
    np.testing.assert_allclose(found.weights, weights)
    np.testing.assert_allclose(found.means.numpy().T, batch.rewards + batch.discounts * means.T)
    np.testing.assert_allclose(found.stddevs.numpy().T, batch.discounts * stddevs.T)


@given(seeds)
def test_double_on_particles_under_cvar(seed):
    rng = np.random.default_rng(seed)
    online, frozen, batch = tables(rng)[1], tables(rng)[1], transitions(rng)
    best = np.sort(online[NEXT])[..., : K // 2].mean(-1).argmax(1)
    networks = (network(Particles, each) for each in (online, frozen))
    found = targets.Double()(*networks, risk.CVaR(0.5), batch).values.numpy()
    np.testing.assert_allclose(
        found.T, batch.rewards + batch.discounts * frozen[NEXT, ROWS, best].T
    )


def soft_parts(values, batch, tau, alpha, clip):
    """The shaped reward [B], π at the next state [B, A], and M-DQN's scalar target [B]."""
    soft_value = tau * special.logsumexp(values / tau, -1)
    advantage = values[NOW, ROWS, batch.actions] - soft_value[NOW]
    reward = batch.rewards + alpha * np.maximum(advantage, clip)
    return (
        reward,
        special.softmax(values[NEXT] / tau, -1),
        reward + batch.discounts * soft_value[NEXT],
    )


SHAPING = st.tuples(st.sampled_from([0.03, 1.0]), st.sampled_from([0, 0.9]), st.floats(-1, 0))


@given(seeds, SHAPING, st.sampled_from([0.05, 1.0, 300.0]))
def test_munchausen_is_the_exact_mixture_over_next_actions(seed, shaping, scale):
    rng, tau = np.random.default_rng(seed), shaping[0]
    (weights, means, stddevs), batch = tables(rng, scale), transitions(rng)
    values = (weights * means).sum(-1)
    reward, policy, scalar = soft_parts(values, batch, *shaping)
    frozen = network(GaussianMixture, weights, means, stddevs)
    found = targets.Munchausen(*shaping)(None, frozen, risk.Mean(), batch)
    np.testing.assert_allclose(found.mean(), scalar, atol=1e-9)
    log_policy = special.log_softmax(values[NEXT] / tau, -1)
    for b in ROWS[1:]:
        x = scalar[b] + rng.normal()
        next_return = (x - reward[b]) / batch.discounts[b] + tau * log_policy[b, :, None]
        levels = weights[NEXT, b] * stats.norm.cdf(next_return, means[NEXT, b], stddevs[NEXT, b])
        assert float(found[b].cdf(x)) == pytest.approx(policy[b] @ levels.sum(1), abs=1e-9)
    assert float(found[0].stddev()) == pytest.approx(0, abs=1e-6)


@given(seeds, SHAPING)
def test_munchausen_averages_the_quantiles_of_particles(seed, shaping):
    rng = np.random.default_rng(seed)
    values, batch = tables(rng)[1], transitions(rng)
    _, policy, scalar = soft_parts(values.mean(-1), batch, *shaping)
    found = targets.Munchausen(*shaping)(None, network(Particles, values), risk.Mean(), batch)
    centred = np.sort(values[NEXT]) - values[NEXT].mean(-1, keepdims=True)
    expected = scalar + batch.discounts * np.einsum("ba,bak->kb", policy, centred)
    np.testing.assert_allclose(found.values.numpy().T, expected, atol=1e-9)


def test_the_forecast_learns_its_own_longer_return_at_the_first_heads_action():
    agent = filled(GMDQNAgent, forecast=Forecast(4), target=targets.Munchausen(), gamma=0.5)
    learner, replay, steps = agent.learner, agent.buffer.replay, np.arange(8) * 9
    found = learner.pairs(tf.constant(learner.pack(replay.gather(steps), None)))[1].target
    for row, step in enumerate(steps):
        ends = np.flatnonzero(replay._kinds[step : step + 4])
        length = ends[0] + 1 if len(ends) else 4
        expected = replay._rewards[step : step + length] @ 0.5 ** np.arange(length)
        if not len(ends):
            state = np.moveaxis(replay._frames[step + 3 : step + 5], 0, -1)
            outputs = learner.target(Inputs(state[None])).numpy().reshape(3, 2, 3, 5)
            first, second = (special.softmax(outputs[:, :, 0], -1) * outputs[:, :, 1]).sum(-1).T
            expected += second[first.argmax()] / 16
        assert float(found[row].mean()) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("clip", [None, 0.01])
@pytest.mark.thorough
def test_a_forecast_changes_nothing_that_the_agent_acts_by(clip):
    plain, both = (
        filled(GMDQNAgent, forecast=f, gradient_clip=clip) for f in (None, Forecast(3, clock=True))
    )
    before = both.state()
    for steps in np.random.default_rng(0).integers(90, size=(3, 8)):
        for agent in (plain, both):
            agent.learner.update(agent.learner.pack(agent.buffer.replay.gather(steps), None))
    for name, weight in plain.learner.online.weights.items():
        np.testing.assert_allclose(both.learner.online.weights[name], weight, atol=1e-6)
    assert (both.state()["online/bias_forecast"] != before["online/bias_forecast"]).any()


@given(seeds, st.integers(2, 12), st.sampled_from([0.1, 3.0, 50.0]))
def test_the_projection_is_dopamines(seed, count, scale):
    rng = np.random.default_rng(seed)
    weights, values = rng.dirichlet(np.ones(count)), rng.normal(0, scale, count)
    values[0] = -2.0  # exactly on an atom
    expected = rainbow_agent.project_distribution(values, weights, np.linspace(-2, 5, count))
    found = Categorical(weights, values).project(-2, 5, count)
    np.testing.assert_allclose(found.weights, expected, atol=1e-5)


def test_the_categorical_head_takes_the_step_of_dopamines_c51():
    head, rate = CategoricalHead(7, -2.0, 3.0), 0.01
    agent = filled(GMDQNAgent, representation=head, metric=KullbackLeibler())
    online, (packed,) = agent.learner.online, batches(agent, 1)
    biases = [online.weights[f"bias_{index}"] for index in range(3)]
    layers = zip(("Conv_0", "Dense_0", "Dense_1"), online.kernels, biases, strict=True)
    weights = {"params": {n: {"kernel": k.numpy(), "bias": b.numpy()} for n, k, b in layers}}
    batch, adam = plain(stretches(agent, 1)[0]), optax.adam(rate, eps=0.01 / 32)
    _, expected, _, _ = rainbow_agent.train(
        CategoricalNetwork(3, **vars(agent.torso), num_atoms=7),
        *(weights, weights, adam, adam.init(weights)),
        *(batch.states, batch.actions, batch.next_states, batch.rewards, batch.discounts == 0),
        *(np.ones(8), np.linspace(-2, 3, 7), 0.99),
    )
    agent.learner.update(packed)
    found = [w for pair in zip(biases, online.kernels, strict=True) for w in pair]
    for ours, theirs in zip(found, jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=rate / 100)
