"""A forecast's clock, from the replay's times to what the tools show."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import dopamine_gm
from dopamine_gm import cli
from dopamine_gm.agents import Outcomes
from dopamine_gm.agents.gm_dqn import GMDQNAgent
from dopamine_gm.basics.arrays import reader_of
from dopamine_gm.errors import ConfigError
from dopamine_gm.networks.forecast import Clock, Forecast
from dopamine_gm.networks.torso import Torso
from dopamine_gm.trained import evaluation
from tests import runs
from tests.agents.test_learning import TOY
from tests.learning.test_learner import batches, filled
from tests.maths import seeds

COUNTDOWN = [
    *TOY,
    "game = 'tests.tasks:Countdown-v0'",
    "gamma = 1.0",
    "Runner.training_steps = 8000",
    "GMDQNAgent.forecast = @Forecast()",
    "Forecast.horizon = 2",
    "Forecast.clock = True",
    "learning_rate = @FallingRate()",
    "FallingRate.first = 0.01",
    "FallingRate.updates = 3900",
]


@given(seeds, st.integers(1, 3), st.integers(1, 5))
@pytest.mark.thorough
def test_the_replay_gives_each_states_step_in_its_episode(seed, lanes, horizon):
    """Each frame is its own time. The ring wraps within episodes, and is restored on the way."""
    settings = {
        "observation_shape": (1,),
        "stack_size": 1,
        "torso": Torso([], [2]),
        "num_envs": lanes,
    }
    settings |= {"forecast": Forecast(horizon, clock=True), "batch_size": 64}
    settings |= {"replay_capacity": 60, "min_replay_history": 60, "epsilon_fn": lambda *_: 1}
    rng, agent, times = np.random.default_rng(seed), GMDQNAgent(2, **settings), np.zeros(lanes, int)
    for step in range(100):
        agent.act(times[:, None], times == 0)
        ends, terminals = rng.random(lanes) < [[0.1], [0.05]]
        agent.observe(Outcomes([0.0] * lanes, times[:, None] + 1, ends, terminals))
        times = (times + 1) * ~ends
        if step == 85:
            stored = agent.buffer.state() | agent.state_in_phase()
            agent = GMDQNAgent(2, **settings)
            agent.buffer.restore(reader_of(stored))
            agent.restore_in_phase(reader_of(stored))
    for state in agent.buffer.replay.sample(rng).states.values():
        np.testing.assert_array_equal(state.step, state.frames[:, 0, 0])


def test_offsets_are_linear_between_doublings_and_still_beyond_those_learned():
    clock, times = Clock([1, 1]), np.array([0, 1, 2, 3, 5, 7, 8, 10**9], np.int32)
    clock.kernel[:4, 0, 0].assign([5.0, 1.0, -2.0, 4.0])
    expected = np.interp(np.log2(1.0 + times), range(4), [5, 6, 4, 8])
    np.testing.assert_allclose(clock(tf.zeros([8, 1, 1]), times)[:, 0, 0], expected, atol=1e-5)


@pytest.mark.thorough
def test_a_clock_changes_no_other_weight():
    plain, timed = (filled(GMDQNAgent, forecast=Forecast(3, clock)) for clock in (False, True))
    for agent in (plain, timed):
        for batch in batches(agent, 3):
            agent.learner.update(batch)
    for name, weight in plain.learner.online.weights.items():
        np.testing.assert_allclose(timed.learner.online.weights[name], weight, atol=1e-6)
    assert timed.state()["online/kernel_clock"].any()


def test_a_clock_is_on_or_off():
    with pytest.raises(ConfigError, match=r"Forecast\.clock"):
        Forecast(clock="no")


@pytest.mark.learns
@pytest.mark.thorough
def test_the_tools_show_a_return_that_only_the_time_tells(tmp_path):
    run, model = str(tmp_path / "run"), str(tmp_path / "model")
    runs.run(run, "cartpole/gm_dqn", COUNTDOWN)
    policy, seen = dopamine_gm.load_policy(run), np.ones(3, np.float32)
    averse = dopamine_gm.load_policy(run, gin_bindings=["Policy.risk = @CVaR()"])
    assert cli.main(["export", run, f"--out={model}"]) == 0
    exported = tf.saved_model.load(model)
    for _ in range(2):
        policy.reset(), averse.reset()
        for time in range(4):
            policy.act(seen), averse.act(seen)
            returns = policy.returns()
            np.testing.assert_allclose(returns.mean(), 4 - time, atol=0.2)
            np.testing.assert_allclose(returns.stddev(), 0.3 * np.sqrt(4 - time), atol=0.2)
            np.testing.assert_allclose(averse.action_values(), averse.risk(returns), atol=1e-4)
            there = exported.at_step(policy.state[None], [time])
            np.testing.assert_allclose(there["means"][0], returns.means, atol=1e-5)

    # With no time, half of all states seem to go on after two steps: v = (2 + 1) / 4 + (2 + v) / 2.
    timeless = policy.returns([seen])
    np.testing.assert_allclose(timeless.mean(), 3.5, atol=0.3)
    np.testing.assert_allclose(exported(policy.state[None])["means"], timeless.means, atol=1e-5)

    by_time = evaluation.evaluate(policy, 400, calibrate=True, num_envs=7)["calibration"]["by_time"]
    assert len(by_time) == 3
    for found in by_time.values():
        assert found["coverage_90"] == pytest.approx(0.9, abs=0.07)
        assert abs(found["bias"]) < 0.15
