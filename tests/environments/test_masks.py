"""No illegal action is ever taken, or counted in a target, whichever way a task gives its mask."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import dopamine_gm
from dopamine_gm.environments import actions, masks
from dopamine_gm.errors import ConfigError, RunError, TaskError
from dopamine_gm.trained import evaluation, export, video
from tests import runs
from tests.marks import slow_but
from tests.maths import seeds
from tests.training.test_stopping import run_for


class Doors(gym.Env):
    """Two rooms. In each, a random door is shut, and the others pay their own numbers."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(3)

    def shown(self):
        return self.room, {"action_mask": self.open}

    def enter(self, room):
        self.room, self.open = room, np.ones(3, np.int8) * (room < 2)
        self.open[self.np_random.integers(3)] = 0
        return self.shown()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.enter(0)

    def step(self, action):
        assert self.open[action], "That door is shut."
        observation, info = self.enter(self.room + 1)
        return observation, float(action), False, self.room == 2, info


class DoorsInSight(Doors):
    observation_space = spaces.Dict(room=spaces.Discrete(3), action_mask=spaces.MultiBinary(3))

    def shown(self):
        return {"room": self.room, "action_mask": self.open}, {}


class DoorsOnRequest(Doors):
    def shown(self):
        return self.room, {}

    def action_masks(self):
        return (self.open > 0).tolist()


def on(task, *more):
    return [*runs.TINY, f"game = '{__name__}:{task.__name__}'", *more]


@given(seeds, st.lists(st.integers(1, 4), min_size=1, max_size=3), st.booleans())
def test_a_mask_for_each_part_allows_what_gymnasium_would_draw(seed, sizes, joined):
    rng, space = np.random.default_rng(seed), spaces.MultiDiscrete(sizes, start=[-1] * len(sizes))
    parts = tuple(np.int8((rng.random(n) < 0.5) | (np.arange(n) == rng.integers(n))) for n in sizes)
    table = actions.action_table(space, "a task")
    allowed = masks.legal(np.concatenate(parts) if joined else parts, space, table)
    expected = set(itertools.product(*(np.flatnonzero(part) - 1 for part in parts)))
    assert set(map(tuple, table[allowed])) == expected
    assert tuple(space.sample(parts)) in expected


@pytest.mark.parametrize(
    ("mask", "message"),
    [([0, 0, 0], "no legal action"), ([1, 0], "each of the 3"), ([0, 2, 1], "a 0 or a 1")]
    + [(odd, "each of the 3") for odd in ("abc", {"a": 1}, [[1], [1, 0]], [0, -np.inf, 0])],
)
def test_a_mask_that_cannot_be_meant_is_refused(mask, message):
    with pytest.raises(TaskError, match=message):
        masks.legal(mask, spaces.Discrete(3), np.arange(3))


class DeadEnd(Doors):
    def shown(self):
        return self.room, {"action_mask": self.open * (self.room == 0)}


class LateMask(Doors):
    def shown(self):
        self.open[:] = 1
        return self.room, {"action_mask": self.open} if self.room else {}


@pytest.mark.parametrize(
    ("task", "message"),
    [(DeadEnd, "no legal action at step 1"), (LateMask, "none from reset.*masks = False")],
)
@pytest.mark.thorough
def test_a_run_names_the_step_of_a_bad_mask(tmp_path, task, message):
    with pytest.raises(RunError, match=message):
        runs.run(tmp_path, "gymnasium/gm_dqn", on(task))


CASES = {
    "info": (Doors, "gm_dqn"),
    "observation": (DoorsInSight, "gm_dqn_replay"),
    "method": (DoorsOnRequest, "qr_dqn"),
    **{agent: (Doors, agent) for agent in ("mmdqn", "dqn", "c51", "iqn")},
}


@pytest.mark.parametrize(("task", "agent"), slow_but(["info", "observation", "method"], CASES))
@pytest.mark.thorough
def test_no_way_to_play_takes_an_illegal_action(tmp_path, task, agent):
    """The task itself fails on one."""
    runs.run(tmp_path / "run", f"gymnasium/{agent}", on(task, *runs.small_rollouts(agent)))
    policy = dopamine_gm.load_policy(tmp_path / "run")
    tried = evaluation.evaluate(policy, 60, calibrate=True, num_envs=4)["calibration"]["by_action"]
    assert len(tried) == 3
    assert sum(each["states"] for each in tried.values()) < 55  # A third could not be tried.
    assert video.write(policy, tmp_path / "play.gif") == 2

    export.write(policy, tmp_path / "export")
    model, own = tf.saved_model.load(str(tmp_path / "export")), task()
    for seed in range(8):
        observation, _ = own.reset(seed=seed)
        batch = tf.nest.map_structure(lambda x: np.array([x]), observation)
        mask = [] if task is DoorsInSight else [own.open]
        policy.reset()
        action = policy.act(observation, mask=next(iter(mask), None))
        assert own.open[action]
        assert model.act(batch, *np.float32(mask)[:, None])["action"][0] == action
        assert np.isfinite(policy.action_values()).tolist() == (own.open > 0).tolist()
        policy.reset()
        assert own.open[policy.act(observation, 1.0, mask=own.open)]


@pytest.mark.thorough
def test_a_policy_asks_for_a_mask_that_it_cannot_find(tmp_path):
    runs.run(tmp_path, "gymnasium/gm_dqn_replay", on(Doors))
    policy = dopamine_gm.load_policy(tmp_path)
    with pytest.raises(ConfigError, match=r"mask=info\['action_mask'\]"):
        policy.act(0)
    with pytest.raises(ConfigError, match="no legal action"):
        policy.act(0, mask=[0, 0, 0])
    for _ in range(10):
        policy.reset()
        policy.environment.step(policy.act(policy.environment.reset()))


@pytest.mark.parametrize("target", ["Greedy", "Double", "Munchausen"])
@pytest.mark.thorough
def test_a_target_ignores_an_illegal_actions_return(tmp_path, target):
    bindings = on(Doors, f"GMDQNAgent.target = @{target}()", "batch_size = 16")
    agent = runs.run(tmp_path, "gymnasium/gm_dqn_replay", bindings).agent
    learner, rng = agent.learner, np.random.default_rng(0)
    steps = agent.buffer.replay.sample(rng)
    steps = steps._replace(actions=steps.actions % 2)

    def targets(legal):
        states = {
            t: x._replace(legal=np.tile(np.uint8(legal), (16, 1))) for t, x in steps.states.items()
        }
        pair = learner.pairs(tf.constant(learner.pack(steps._replace(states=states), rng)))[0]
        return pair.target.mean().numpy()

    before = targets([1, 1, 0])
    for network in (learner.online, learner.target):
        bias = network.weights["bias_2"]
        bias.assign_add(np.float32(np.arange(45) // 5 == 7) * 5)  # the last action's means
    np.testing.assert_allclose(targets([1, 1, 0]), before, atol=1e-5)
    assert np.abs(targets([1, 1, 1]) - before).max() > 1


@pytest.mark.parametrize("agent", slow_but(["dqn"], ["dqn", "gm_dqn"]))
@pytest.mark.thorough
def test_a_stop_inside_an_episode_changes_nothing(tmp_path, agent):
    name, bindings = f"gymnasium/{agent}", on(Doors, *runs.small_rollouts(agent))
    runs.run(tmp_path / "alone", name, bindings)
    for rounds in (3, 6, None):
        run_for(rounds, tmp_path / "run", name, bindings)
    assert runs.outcome(tmp_path / "run") == runs.outcome(tmp_path / "alone")


@pytest.mark.learns
@pytest.mark.parametrize("agent", slow_but([], ["gm_dqn", "dqn"]))
def test_it_predicts_what_the_legal_actions_pay(tmp_path, agent):
    """The second room pays 2, or 1 if that door is shut. With no mask, a target would count 2."""
    bindings = ["total_steps = 20000", "Runner.evaluation_steps = 0", *runs.FORCED]
    run = dopamine_gm.train(tmp_path, f"gin_configs/gymnasium/{agent}.gin", bindings, Doors)
    np.testing.assert_allclose(run.policy.returns([0]).mean()[0], np.arange(3) + 5 / 3, atol=0.1)
