"""Agents and parts from outside the package need no change to it."""

import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import dopamine_gm
from dopamine_gm import cli
from dopamine_gm.agents import Actor, register_agent
from dopamine_gm.agents.gm_dqn import GMDQNAgent
from dopamine_gm.errors import ConfigError
from dopamine_gm.experience.replay import Replay
from dopamine_gm.networks import compiled
from dopamine_gm.trained import export
from tests import runs
from tests.learning.test_learner import (
    SMALL,
    assert_same_steps,
    batches,
    filled,
    traced_update,
    weights_of,
)
from tests.maths import seeds
from tests.test_docs import examples

CHAIN = ["game = 'dopamine_gm/Chain-v0'", "Runner.training_steps = 500", "learning_rate = 0.1"]


@pytest.mark.learns
def test_a_new_agent_trains_resumes_and_is_evaluated(tmp_path, capsys):
    for name, lengths in [("resumed", [1, 3]), ("alone", [3])]:
        for length in lengths:
            runs.run(tmp_path / name, runs.LINEAR, [*CHAIN, f"Runner.num_iterations = {length}"])
    assert runs.outcome(tmp_path / "resumed") == runs.outcome(tmp_path / "alone")
    capsys.readouterr()
    assert cli.main(["evaluate", str(tmp_path / "resumed"), "--calibration", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["method"], result["mean"]) == ("Linear Q", 1)
    assert result["calibration"]["bias"] == pytest.approx(0, abs=0.01)
    assert cli.main(["export", str(tmp_path / "alone"), f"--out={tmp_path / 'model'}"]) == 1
    assert "LinearAgent cannot be exported" in capsys.readouterr().err


def test_a_name_is_not_taken_over():
    with pytest.raises(ConfigError, match="is the name of GM-DQN"):
        register_agent("gm_dqn", "Mine", GMDQNAgent.build)


@pytest.mark.learns
@pytest.mark.thorough
def test_the_manuals_network_trains_loads_and_exports(tmp_path, monkeypatch):
    for name, language in [("my_network.py", "python"), ("mine.gin", "gin")]:
        (tmp_path / name).write_text(*examples("docs/extending.md", language))
    assert sum(len(path.read_text().splitlines()) for path in tmp_path.iterdir()) < 25
    monkeypatch.syspath_prepend(tmp_path)
    short = ["Runner.num_iterations = 1", "Runner.evaluation_steps = 0", "epsilon_train = 1.0"]
    short += ["gamma = 0.9", "update_horizon = 1", "target_update_period = 50"]
    runs.run(tmp_path / "run", tmp_path / "mine.gin", [CHAIN[0], *short])
    policy = dopamine_gm.load_policy(tmp_path / "run")
    policy.act(policy.environment.reset())
    assert policy.method == "GM-DQN (Energy, Normalised)"
    np.testing.assert_allclose(policy.action_values(), [0.3, 0.81], atol=0.15)
    export.write(policy, tmp_path / "model")
    exported = tf.saved_model.load(str(tmp_path / "model"))(policy.state[None])
    np.testing.assert_allclose(exported["action_values"][0], policy.action_values(), atol=1e-5)


def every_pass(online, frozen, risk, batch):
    """A target that asks both networks about both states."""
    choice = tf.argmax(risk(online(batch.next_states)), -1)
    shift = batch.rewards + frozen(batch.states).select(batch.actions).mean()
    return frozen(batch.next_states).select(choice).affine(shift, batch.discounts)


@pytest.mark.thorough
def test_the_split_network_serves_any_target():
    agents = [filled(GMDQNAgent, target=every_pass, jit_compile=jit) for jit in (False, True)]
    start = weights_of(agents[0])
    for agent in agents:
        for batch in batches(agent, 3):
            agent.learner.update(batch)
    assert_same_steps(start, *map(weights_of, agents), 1e-3)
    operations = [op.type for op in traced_update(agents[0]).graph.get_operations()]
    assert (operations.count("Conv2D"), operations.count("Conv2DBackpropFilter")) == (4, 1)


def test_a_target_that_alters_states_is_told_why_it_cannot():
    def altering(online, frozen, risk, batch):
        return frozen(batch.next_states.map(tf.zeros_like))[:, 0]

    with pytest.raises(ConfigError, match="as it is"):
        GMDQNAgent(**SMALL, target=altering)


def test_acting_learns_nothing_and_the_replay_is_the_one_passed_in():
    class Mine(Replay):
        pass

    agent = filled(GMDQNAgent, create_replay=Mine, epsilon_fn=lambda *_: 0)
    before = {name: array.copy() for name, array in agent.state().items()}
    frames = np.random.default_rng(0).integers(0, 256, (50, 6, 6))
    together = agent.act(frames, [True] * 50)
    assert list(together) == [agent.act(frame[None], [True])[0] for frame in frames]
    np.testing.assert_equal(agent.state(), before)
    assert type(agent.buffer.replay) is Mine


@given(seeds, st.integers(1, 4), st.integers(1, 3))
def test_stacks_never_cross_environments_or_episodes(seed, width, size):
    rng, actor = np.random.default_rng(seed), Actor((), np.int32, size, 2)
    episodes = [[] for _ in range(width)]
    for frames in rng.integers(1, 99, (8, width)):
        starts = rng.random(width) < 0.3
        episodes = [
            [*e[: len(e) * (not s)], f] for e, s, f in zip(episodes, starts, frames, strict=True)
        ]
        assert actor.see(frames, starts).tolist() == [([0] * size + e)[-size:] for e in episodes]


def test_each_environment_explores_by_itself():
    actor = Actor((), np.int32, 1, 4)
    actor.see(np.zeros(20_000), [True] * 20_000)
    shares = np.bincount(actor.choose(lambda states: np.full(len(states), 2), 0.4)) / 20_000
    np.testing.assert_allclose(shares, [0.1, 0.1, 0.7, 0.1], atol=0.015)


@pytest.mark.parametrize(
    "bindings",
    [
        ["gamma = 0.5"],
        ["learning_rte = 0.1"],
        ["GMDQNAgent.risk = @ParetoDominance()"],
        ["replay_capacity = 10000000000000"],
    ],
)
def test_a_wrong_setting_is_refused_before_anything_is_traced(bindings, tmp_path, monkeypatch):
    monkeypatch.setattr(compiled, "Program", lambda *_: pytest.fail("It was traced."))
    folder = runs.released(tmp_path)
    with pytest.raises(ConfigError):
        runs.run(folder, folder / "config.gin", bindings)


def test_a_part_that_cannot_be_traced_stops_the_run_before_its_warm_up():
    agent = GMDQNAgent(**SMALL, risk=lambda p: p.mean().numpy())
    with pytest.raises(AttributeError, match="numpy"):
        agent.learn()
