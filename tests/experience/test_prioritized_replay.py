import numpy as np
import pytest
import tensorflow as tf
from dopamine.replay_memory import sum_tree
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats

from dopamine_gm import metrics
from dopamine_gm.agents.gm_dqn import GMDQNAgent
from dopamine_gm.experience.prioritized_replay import UPDATES_BETWEEN_PRIORITIES, PrioritizedReplay
from dopamine_gm.experience.steps import Spec
from dopamine_gm.experience.sum_tree import SumTree
from tests.learning.test_learner import batches, filled
from tests.maths import seeds


@given(seeds, st.sampled_from([1, 5, 64, 65, 5000]))
def test_the_tree_finds_the_leaves_that_dopamines_does(seed, size):
    rng, ours, theirs = np.random.default_rng(seed), SumTree(size), sum_tree.SumTree(size)
    for _ in range(3):
        indices = rng.integers(size, size=50)
        values = rng.exponential(size=50) * (rng.random(50) < 0.7)
        values[-1] = 1
        ours.set(indices, values)
        for index, value in zip(indices, values, strict=True):
            theirs.set(index, value)
    shares = rng.random(100)
    assert ours.find(shares).tolist() == [theirs.sample(share) for share in shares]
    assert ours.leaves[ours.find(np.array([0, np.nextafter(1, 0)]))].all()


def numbered(capacity, stack=1, horizon=1, size=32):
    return PrioritizedReplay(Spec(size, stack, (), np.int32, (), (0, horizon), (), True), capacity)


def drawn(replay, rng):
    sample = replay.sample(rng)
    return sample.states[0].frames[:, -1], sample.weights


def test_chances_and_weights_follow_the_priorities():
    replay, rng, priorities = numbered(20), np.random.default_rng(0), np.arange(1.0, 11)
    for step in range(11):
        replay.add(step, 0, 0, False)
    seen = [drawn(replay, rng)[0] for _ in range(UPDATES_BETWEEN_PRIORITIES)]
    assert replay.wants_priorities
    replay.set_priorities(priorities[np.array(seen)])
    # Step 10 becomes usable, with the highest priority so far.
    replay.add(11, 0, 0, False)
    priorities = np.append(priorities, 10)
    steps, weights = map(np.array, zip(*(drawn(replay, rng) for _ in range(300)), strict=True))
    shares = np.bincount(steps.ravel()) / steps.size
    np.testing.assert_allclose(shares, priorities / priorities.sum(), atol=0.004)
    expected = 1 / np.sqrt(priorities[steps])
    np.testing.assert_allclose(weights, expected / expected.max(1, keepdims=True), 1e-6)


@given(seeds, st.integers(1, 4), st.integers(1, 3), st.sampled_from([1, 3, 30]))
def test_exactly_the_whole_transitions_are_drawn_as_the_ring_wraps(seed, stack, horizon, period):
    replay, rng, cuts = numbered(16, stack, horizon, 64), np.random.default_rng(seed), set()
    for step in range(70):
        if step % 2 and rng.random() < 0.3:
            cuts.add(step)
            replay.cut_off(step)
        else:
            replay.add(step, 0, 0, rng.random() < 0.2)
        if step > 7 and step % period == 0:
            oldest = step - 16 + stack if step >= 16 else 0
            assert set(drawn(replay, rng)[0]) == set(range(oldest, step + 1 - horizon)) - cuts
            if replay.wants_priorities:
                replay.set_priorities(np.ones((UPDATES_BETWEEN_PRIORITIES, 64)))


def test_the_priority_is_the_cramer_distance_whatever_the_metric():
    agent = filled(GMDQNAgent, replay_scheme="prioritized", metric=metrics.JensenTsallis())
    learner, packed = agent.learner, batches(agent, 1)[0]
    (pair,) = learner.pairs(tf.constant(packed))
    x = np.linspace(-12, 12, 100_001)[:, None, None]
    p, q = (
        (d.weights.numpy() * stats.norm.cdf(x, d.means, np.maximum(d.stddevs, 1e-9))).sum(-1)
        for d in pair[:2]
    )
    learner.update(packed)
    expected = np.sqrt(integrate.trapezoid((p - q) ** 2, x.ravel(), axis=0))
    np.testing.assert_allclose(learner.distances()[-1], expected, atol=1e-3)


def test_a_transition_counts_by_its_weight():
    agent = filled(GMDQNAgent, replay_scheme="prioritized")
    learner = agent.learner

    def loss(steps, weights):
        weights = np.full(8, weights, np.float32)
        batch = agent.buffer.replay.gather(np.array(steps))._replace(weights=weights)
        return float(learner.loss(learner.pairs(tf.constant(learner.pack(batch, None))), weights))

    weighted = loss(range(8), [6, 2, 0, 0, 0, 0, 0, 0])
    assert weighted == pytest.approx(loss([0] * 6 + [1] * 2, 1), 1e-5)
    assert weighted != pytest.approx(loss(range(8), 1), 1e-2)
