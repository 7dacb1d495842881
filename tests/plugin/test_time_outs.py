"""The bundled agents learn from the same steps as ours."""

import gymnasium as gym
import numpy as np
import pytest

import dopamine_gm
from dopamine_gm.acting import units
from tests import runs
from tests.marks import slow_but


class Numbered(gym.Env):
    """Each observation is new. Episodes of 2 to 6 steps end for real or time out."""

    observation_space = gym.spaces.Box(0, 1e6, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = [[float(self.np_random.integers(1, 10**6)), 0.0, False]]
        self.length, self.is_real = self.np_random.integers(2, 7), self.np_random.random() < 0.3
        PLAYED.append(self.steps)
        return np.float32(self.steps[0][:1]), {}

    def step(self, action):
        ends = len(self.steps) == self.length
        seen, reward = float(self.np_random.integers(1, 10**6)), self.np_random.normal()
        self.steps.append([seen, reward, ends and self.is_real])
        return np.float32([seen]), reward, ends and self.is_real, ends and not self.is_real, {}


PLAYED = []


@pytest.mark.parametrize(
    ("agent", "horizon", "stack"),
    slow_but(
        [("dqn", 1, 1), ("rainbow", 3, 4)],
        [("dqn", 1, 1), ("rainbow", 3, 4), ("iqn", 3, 1), ("qr_dqn", 1, 3)],
    ),
)
def test_every_step_is_drawn_with_its_true_return_and_bootstrap(agent, horizon, stack, tmp_path):
    bindings = [f"game = '{__name__}:Numbered'", f"update_horizon = {horizon}", "gamma = 0.5"]
    bindings += [f"stack_size = {stack}", "Runner.num_iterations = 1", "Runner.training_steps = 60"]
    bindings += ["Runner.evaluation_steps = 0", "batch_size = 64", "replay_capacity = 1000"]
    runner = runs.build(tmp_path, f"cartpole/{agent}", bindings)
    runner.run_experiment()
    episodes = PLAYED[-len(runner.history.logs["iteration_0"]["train_episode_lengths"]) :]

    def state(steps, time):
        return tuple(([0.0] * stack + [seen for seen, *_ in steps[: time + 1]])[-stack:])

    expected = {}
    for steps in episodes:
        for time in range(len(steps) - 1):
            end = min(time + horizon, len(steps) - 1)
            paid = sum(0.5**k * step[1] for k, step in enumerate(steps[time + 1 : end + 1]))
            discount = 0.5 ** (end - time) * (not steps[end][2])
            expected[state(steps, time)] = paid, discount, state(steps, end)

    drawn, bundled = set(), runner.agent.agent
    for _ in range(30):
        bundled._sample_from_replay_buffer()
        batch = [bundled.replay_elements[x] for x in ("state", "reward", "terminal", "next_state")]
        for now, reward, terminal, following in zip(*batch, strict=True):
            drawn.add(key := tuple(now[0].tolist()))
            paid, discount, then = expected[key]
            found = reward, bundled.cumulative_gamma * (1 - terminal)
            assert found == pytest.approx((paid, discount), abs=1e-5)
            assert not discount or tuple(following[0].tolist()) == then
    assert drawn >= set(list(expected)[:-horizon])


class Payout(gym.Env):
    """Its second step pays 1 for action 1, and times out where it began."""

    observation_space = action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        return 1, float(action) * (self.time == 2), False, self.time == 2, {}


@pytest.mark.learns
@pytest.mark.parametrize("agent", slow_but(["dqn"], ["dqn", "c51", "rainbow", "qr_dqn", "iqn"]))
@pytest.mark.thorough
def test_a_final_payout_is_learned(agent, tmp_path):
    bindings = ["Runner.num_iterations = 1", "Runner.training_steps = 2500", "gamma = 0.5"]
    bindings += ["min_replay_history = 200", "batch_size = 32", "update_period = 2", *runs.FORCED]
    bindings += ["never_ends = True", "total_steps = 2500"]
    run = dopamine_gm.train(tmp_path, f"gin_configs/gymnasium/{agent}.gin", bindings, Payout)
    # The last step bootstraps from itself: 1 + 1/2 + 1/4 and so on, less the first for action 0.
    np.testing.assert_allclose(run.policy.returns([1]).mean()[0], [1, 2], atol=0.2)


@pytest.mark.parametrize("agent", ["c51", "rainbow"])
def test_the_support_holds_a_typical_total(agent, tmp_path):
    bundled = runs.build(tmp_path, f"gymnasium/{agent}").agent.agent
    # The units let a typical total grow to twice its usual size before they follow it.
    assert bundled._support[-1] > 2 * units.TYPICAL_RETURN
