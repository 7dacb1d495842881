"""Tasks with nested observations and compound actions, as users write them."""

import json

import gin
import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import dopamine_gm
from dopamine_gm.environments import GymnasiumEnvironment
from dopamine_gm.environments.actions import action_table
from dopamine_gm.environments.spaces import Flattener
from dopamine_gm.errors import ConfigError, TaskError
from dopamine_gm.trained import export, export_inputs
from tests import runs
from tests.marks import slow_but

small = st.integers(1, 4)
leaves = st.one_of(
    st.builds(spaces.Discrete, small, start=st.integers(-3, 3)),
    st.builds(spaces.MultiBinary, small | st.lists(small, min_size=2, max_size=2)),
    st.builds(lambda n, start: spaces.MultiDiscrete([n, 3], start=[start, 0]), small, small),
    st.builds(
        spaces.Box,
        st.just(0),
        st.just(9),
        st.sampled_from([(), (2,), (2, 3)]),
        st.sampled_from([np.uint8, np.float64]),
    ),
)
nested = st.recursive(
    leaves,
    lambda parts: (
        st.lists(parts, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from("abc"), parts, min_size=1).map(spaces.Dict)
    ),
)


@given(nested)
def test_features_equal_gymnasiums_in_numpy_and_in_an_export(space):
    space.seed(0)
    flattener, samples = Flattener(space, "game"), [space.sample() for _ in range(3)]
    expected = np.float32([spaces.flatten(space, each) for each in samples])
    np.testing.assert_array_equal(list(map(flattener, samples)), expected)
    batch = tf.nest.map_structure(lambda *parts: tf.constant(np.array(parts)), *samples)
    tf.nest.assert_same_structure(batch, export_inputs._nested(flattener, False), check_types=False)
    np.testing.assert_array_equal(export_inputs.flatten(flattener, batch, np.float32), expected)


@given(
    leaves.filter(lambda space: not isinstance(space, spaces.Box) and spaces.flatdim(space) < 10)
)
def test_the_table_holds_each_action_once(space):
    table = action_table(space, "game")
    space.seed(0)
    assert all(action in space for action in table)
    assert len(np.unique(table, axis=0)) == len(table)
    assert {np.array(space.sample()).tobytes() for _ in range(50)} <= {a.tobytes() for a in table}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"b": 1}, r"no observation\['a'\]"),
        ({"a": ([1, 2, 3],), "b": 1}, r"observation\['a'\]\[0\] \[1, 2, 3\], which is not in Box"),
        ({"a": ([1, 2],), "b": -1}, "-1, which is not in Discrete"),
        ({"a": ([1, 2],), "b": 0.5}, "0.5, which is not in Discrete"),
        ({"a": ([1, 2],), "b": "x"}, "'x', which is not in Discrete"),
    ],
)
def test_a_wrong_entry_is_named(given, message):
    space = spaces.Dict(a=spaces.Tuple([spaces.Box(0, 9, (2,))]), b=spaces.Discrete(3))
    with pytest.raises(TaskError, match=message):
        Flattener(space, "game")(given)


class Switches(gym.Env):
    """Pays for each switch that is set as the observation asks."""

    action_space = spaces.MultiDiscrete([2, 3], start=[1, -1])
    observation_space = spaces.Dict(
        wish=spaces.Tuple([spaces.Discrete(2, start=1), spaces.Box(900, 1100, ())]),
        note=spaces.Text(5),
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wish = self.np_random.integers([1, -1], [3, 2])
        return {"wish": (self.wish[0], np.float32(1000 + self.wish[1])), "note": "hello"}, {}

    def step(self, action):
        assert action in self.action_space
        reward = float(np.sum(action == self.wish))
        return self.reset()[0], reward, True, False, {}


@pytest.mark.learns
@pytest.mark.parametrize(
    "agent", slow_but(["gm_dqn_replay"], ["gm_dqn_replay", "mmdqn_replay", "qr_dqn", "iqn", "c51"])
)
@pytest.mark.thorough
def test_a_policy_and_its_export_take_and_give_the_tasks_own(tmp_path, capsys, agent):
    bindings = ["Runner.num_iterations = 1", "Runner.training_steps = 1000", "batch_size = 32"]
    bindings += ["total_steps = 1000", "FallingRate.first = 0.003"]  # for only 200 updates
    bindings += ["min_replay_history = 200", "Runner.evaluation_steps = 0", *runs.FORCED]
    run = dopamine_gm.train(
        tmp_path / "run", f"gin_configs/gymnasium/{agent}.gin", bindings, Switches
    )
    assert "does not see observation['note']" in capsys.readouterr().err
    policy, wishes = run.policy, action_table(Switches.action_space, "")
    observations = [{"wish": (a, 1000.0 + b), "note": ""} for a, b in wishes]
    np.testing.assert_array_equal(list(map(policy.act, observations)), wishes)
    best = policy.returns(observations).mean().numpy().max(1)
    np.testing.assert_allclose(best, 2, atol=0.3)
    features = policy.environment.reset()
    assert policy.environment.step(policy.act(features))[1] == 2

    export.write(policy, tmp_path / "export")
    model = tf.saved_model.load(str(tmp_path / "export"))
    found = model.act({"wish": (wishes[:, 0], 1000.0 + wishes[:, 1])})
    np.testing.assert_array_equal(found["action"], wishes)
    assert json.loads((tmp_path / "export/policy.json").read_text())["actions"] == wishes.tolist()


@gin.configurable
def doubled(env):
    return gym.wrappers.TransformReward(env, lambda reward: 2 * reward)


def test_wrappers_apply_in_order(tmp_path):
    named = "('gymnasium.wrappers.DiscretizeAction', {'bins': 5})"
    clip = "('gymnasium.wrappers.ClipReward', {'min_reward': 3, 'max_reward': 4})"
    wrappers = f"GymnasiumEnvironment.wrappers = [{named}, {clip}, @doubled]"
    task = runs.build(tmp_path, runs.LINEAR, ["game = 'Pendulum-v1'", wrappers]).environment
    task.reset()
    assert (len(task.action_names), task.step(4)[1]) == (5, 6)


class Panel(Switches):
    action_space = spaces.MultiBinary(11)


class Chat(Switches):
    observation_space = spaces.Text(5)


@pytest.mark.parametrize(
    ("game", "wrappers", "message"),
    [
        (f"{__name__}:Panel", [], "more than 1,024 combinations"),
        (f"{__name__}:Chat", [], "hold 0 numbers"),
        (f"{__name__}:Missing", [], "no gymnasium task"),
        ("task (from Python)", [], r"task=\.\.\."),
        ("CartPole-v1", "gymnasium.wrappers.ClipReward", "must be a list"),
        ("CartPole-v1", ["gymnasium.wrappers.Nothing"], "which is no wrapper"),
        ("CartPole-v1", [("gymnasium.wrappers.ClipReward", {"low": 0})], "failed.*'low'"),
    ],
)
def test_refusals(game, wrappers, message):
    with pytest.raises(ConfigError, match=message):
        GymnasiumEnvironment(game, wrappers=wrappers)


YEAR = ["game = 'tests.risky_tasks:Inventory'", "GymnasiumEnvironment.options = {'days': 365}"]
SHORT = "GymnasiumEnvironment.default_time_limit = 300"


@pytest.mark.parametrize(
    ("files", "bindings", "length", "setting"),
    [
        ("gymnasium", YEAR, 365, None),
        ("gymnasium", ["game = 'Acrobot-v1'", SHORT], 500, None),
        ("gymnasium", [*YEAR, SHORT], 300, "default_time_limit"),
        ("cartpole", YEAR, 200, "max_steps_per_episode"),
        ("cartpole", ["game = 'MountainCar-v0'"], 200, None),
    ],
)
@pytest.mark.thorough
def test_a_task_keeps_its_time_limit_or_hears_why_not(
    tmp_path, capsys, files, bindings, length, setting
):
    bindings = [*bindings, "Runner.num_iterations = 1", "Runner.training_steps = 1"]
    runner = runs.run(tmp_path, f"{files}/dqn", [*bindings, "Runner.evaluation_steps = 0"])
    assert runner.history.steps == length
    said = capsys.readouterr().err
    assert f"{setting} cut an episode at {length}" in said if setting else "cut an" not in said


@pytest.mark.slow
@pytest.mark.learns
def test_minigrid(tmp_path, capsys):
    bindings = ["game = 'minigrid:MiniGrid-Empty-5x5-v0'", "Runner.num_iterations = 3"]
    bindings += ["gamma = 0.9"]  # as the manual advises
    assert runs.run(tmp_path, "gymnasium/gm_dqn", bindings).history.scores[-1]["eval_return"] > 0.9
    assert "does not see observation['mission']" in capsys.readouterr().err
