import numpy as np
import pytest
import tensorflow as tf
from dopamine.replay_memory.circular_replay_buffer import OutOfGraphReplayBuffer
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from dopamine_gm.basics.arrays import reader_of
from dopamine_gm.experience.replay import Replay
from dopamine_gm.experience.steps import Spec
from dopamine_gm.learning import packing
from tests.maths import seeds


def replay_of(batch_size, stack_size, horizon, capacity=100, reward_shape=()):
    return Replay(Spec(batch_size, stack_size, (), np.int32, reward_shape, (0, horizon)), capacity)


def plain(steps, gamma=0.5):
    """Whole stretches as transitions, in arrays, with frames for states."""
    batch = steps.transitions([max(steps.states)], gamma)
    return type(batch)(*map(np.asarray, batch[:3]), batch.states.frames, batch.next_states.frames)


@pytest.mark.parametrize(("stack_size", "horizon"), [(1, 1), (4, 1), (4, 3), (2, 5)])
def test_equals_dopamines_on_terminated_episodes(stack_size, horizon):
    rng = np.random.default_rng(0)
    theirs = OutOfGraphReplayBuffer((3, 2), stack_size, 1000, 1, horizon, 0.9)
    ours = Replay(Spec(180, stack_size, (3, 2), np.uint8, times=(0, horizon)), 1000)
    their_slots = []
    for _ in range(200):
        step = rng.integers(1, 255, (3, 2), np.uint8), rng.integers(9), rng.normal()
        terminal = rng.random() < 0.2
        ours.add(*step, terminal)
        theirs.add(*step, terminal)
        their_slots.append(theirs.cursor() - 1)

    batch = plain(ours.gather(np.arange(180)), 0.9)
    states, actions, rewards, next_states, _, _, terminals, _ = theirs.sample_transition_batch(
        180, their_slots[:180]
    )
    np.testing.assert_array_equal(batch.states, states)
    np.testing.assert_array_equal(batch.actions, actions)
    np.testing.assert_allclose(batch.rewards, rewards, atol=1e-6)
    np.testing.assert_allclose(batch.discounts, 0.9**horizon * (1 - terminals), rtol=1e-6)
    going_on = terminals == 0
    np.testing.assert_array_equal(batch.next_states[going_on], next_states[going_on])


def test_a_time_out_by_hand():
    replay = replay_of(batch_size=4, stack_size=2, horizon=2)
    for frame, reward in [(1, 10), (2, 20), (3, 40)]:
        replay.add(frame, 0, reward, terminal=False)
    replay.cut_off(4)
    for frame in (5, 6, 7):
        replay.add(frame, 0, 100, terminal=frame == 6)

    batch = plain(replay.gather(np.array([0, 1, 2, 4])))
    np.testing.assert_array_equal(batch.states, [[0, 1], [1, 2], [2, 3], [0, 5]])
    np.testing.assert_array_equal(batch.next_states[:3], [[2, 3], [3, 4], [3, 4]])
    np.testing.assert_array_equal(batch.rewards, [20, 40, 40, 150])
    np.testing.assert_array_equal(batch.discounts, [0.25, 0.25, 0.5, 0])


@given(seeds, st.integers(1, 4), st.integers(1, 4), st.integers(9, 30), st.integers(12, 90))
def test_samples_equal_a_plain_list_of_episodes(seed, stack_size, horizon, capacity, steps):
    """With wrapping, time-outs and vector rewards. Each frame is its own number."""
    rng = np.random.default_rng(seed)
    replay = replay_of(64, stack_size, horizon, capacity, reward_shape=(2,))
    episodes, frame = [{"frames": [], "rewards": [], "terminal": False}], 0
    for ending in rng.choice(["none", "terminal", "cut"], steps, p=[0.6, 0.2, 0.2]):
        frame += 1
        episode = episodes[-1]
        episode["frames"].append(frame)
        episode["rewards"].append(rng.integers(-9, 9, 2))
        episode["terminal"] = ending == "terminal"
        replay.add(frame, frame, episode["rewards"][-1], episode["terminal"])
        if ending == "cut":
            frame += 1
            episode["frames"].append(frame)
            replay.cut_off(frame)
        if ending != "none":
            episodes.append({"frames": [], "rewards": [], "terminal": False})

    for action, reward, discount, state, next_state in zip(*plain(replay.sample(rng)), strict=True):
        episode = next(episode for episode in episodes if action in episode["frames"])
        t = episode["frames"].index(action)
        padded = [0] * (stack_size - 1) + episode["frames"]
        rewards = episode["rewards"][t : t + horizon]
        assert list(state) == padded[t : t + stack_size]
        assert list(reward) == list(sum(0.5**i * r for i, r in enumerate(rewards)))
        if episode["terminal"] and t + horizon >= len(episode["frames"]):
            assert discount == 0
        else:
            assert discount == 0.5 ** len(rewards)
            assert list(next_state) == padded[t + len(rewards) :][:stack_size]


def test_sampling_is_uniform_over_whole_transitions():
    replay = replay_of(batch_size=20_000, stack_size=2, horizon=1, capacity=10)
    for frame in range(1, 16):
        replay.cut_off(frame) if frame == 11 else replay.add(frame, frame, 0, terminal=False)
    actions = plain(replay.sample(np.random.default_rng(0))).actions
    drawn, counts = np.unique(actions, return_counts=True)
    assert list(drawn) == [7, 8, 9, 10, 12, 13, 14]
    assert stats.chisquare(counts).pvalue > 0.01


def test_restores_in_mid_episode():
    first, second = (replay_of(8, 3, 2, capacity=10) for _ in range(2))
    for frame in range(14):
        first.add(frame, frame, frame, terminal=False)
    second.restore(reader_of(first.state()))
    for replay in (first, second):
        replay.add(99, 0, 0, terminal=False)
    np.testing.assert_equal(second.state(), first.state())


def test_an_atari_step_takes_one_frame_and_ten_bytes():
    assert Replay.nbytes(Spec(32, 4, (84, 84), np.uint8), 1000) == 1000 * (84 * 84 + 10)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_the_graph_reads_what_numpy_packed(dtype):
    rng = np.random.default_rng(0)
    like = Spec(3, 2, (5, 4), dtype, (2,), (0, 1, 4), ("stock",), weighted=True).blank()
    given = tf.nest.map_structure(
        lambda x: None if x is None else rng.uniform(0, 100, x.shape).astype(x.dtype),
        (like, np.zeros(3, np.float32)),
    )
    unpack = tf.function(
        lambda x: packing.unpack(x, like, given[1]), jit_compile=True, autograph=False
    )
    found = [x if x is None else x.numpy() for x in tf.nest.flatten(unpack(packing.pack(*given)))]
    np.testing.assert_equal(found, tf.nest.flatten(given))


@given(seeds, st.integers(1, 3), st.integers(1, 3))
def test_the_start_of_a_stretch_is_a_shorter_stretch(seed, short, more):
    rng, alone = np.random.default_rng(seed), replay_of(30, 2, short)
    both = Replay(Spec(30, 2, (), np.int32, times=(0, short, short + more)), 100)
    for frame, ending in enumerate(rng.choice(["none", "terminal", "cut"], 40, p=[0.6, 0.2, 0.2])):
        for replay in (alone, both):
            replay.add(frame, frame, frame, ending == "terminal")
            if ending == "cut":
                replay.cut_off(-frame)
    found, expected = (x.gather(np.arange(30)).transitions([short], 0.5) for x in (both, alone))
    for ours, theirs in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        np.testing.assert_array_equal(ours, theirs)
