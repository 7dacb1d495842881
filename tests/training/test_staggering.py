"""Environments whose episodes are all equally long do not stay in step."""

import gymnasium as gym
import numpy as np
import pytest

import dopamine_gm
from dopamine_gm import risk
from tests import press, runs
from tests.tasks import Plain
from tests.training.test_stopping import run_for

STAGGERS = "ResumableRunner.staggers = True"


class Fixed(Plain):
    """It shows its step and some noise, and pays 1 for each step."""

    observation_space = gym.spaces.Box(0, 100, (2,))

    def __init__(self, length=80):
        self.length = length

    def observe(self):
        return np.float32([self.time, self.np_random.random()])

    def step(self, action):
        self.time += 1
        return self.observe(), 1.0, self.time == self.length, False, {}


def bindings(rounds, iterations, length=80):
    return [
        f"game = '{__name__}:Fixed'",
        f"GymnasiumEnvironment.options = {{'length': {length}}}",
        "ResumableRunner.num_envs = 4",
        f"Runner.training_steps = {4 * rounds}",
        f"Runner.num_iterations = {iterations}",
        "Runner.evaluation_steps = 0",
    ]


@pytest.mark.parametrize(
    ("length", "more", "cuts"), [(80, [STAGGERS], [20, 40, 60]), (64, [STAGGERS], []), (80, [], [])]
)
def test_long_episodes_are_cut_once_as_time_outs_with_no_score(tmp_path, length, more, cuts):
    more = [*more, "min_replay_history = 10000", "update_horizon = 1"]
    runner = runs.run(tmp_path, "cartpole/gm_dqn", [*bindings(400, 1, length), *more])
    assert set(runner.history.logs["iteration_0"]["train_episode_returns"]) == {length}
    steps = runner.agent.buffer.replay.gather(np.arange(4 * 399))
    before, after = (steps.states[time].frames[:, 0, 0] for time in (0, 1))
    restarts = np.flatnonzero(before[4:] == 0)
    early = restarts[before[restarts] < length - 1]
    assert after[early].tolist() == cuts
    assert not steps.ends[early].any()
    assert len(set(before[-4:])) == len(cuts) + 1


@pytest.mark.parametrize(("more", "episodes"), [([], 5), (["ResumableRunner.staggers = False"], 8)])
def test_an_agent_with_rollouts_is_staggered_unless_that_is_turned_off(tmp_path, more, episodes):
    """Of the four second episodes, only the one that is not cut has ended by step 160."""
    more = [*more, "GMDQNAgent.experience = @Rollouts()"]
    runner = runs.run(tmp_path, "cartpole/gm_dqn", [*bindings(160, 1), *more])
    assert len(runner.history.logs["iteration_0"]["train_episode_returns"]) == episodes


def test_a_staggered_run_is_the_same_wherever_it_is_stopped(tmp_path, capsys):
    """Its iterations end before some cuts are due, and in the very round of another."""
    given = [*bindings(60, 6), STAGGERS]
    total = run_for(None, tmp_path / "alone", runs.LINEAR, given)
    for _ in range(total // 25 + 1):
        run_for(25, tmp_path / "run", runs.LINEAR, given)
    assert runs.outcome(tmp_path / "run") == runs.outcome(tmp_path / "alone")
    assert "did not repeat" not in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.learns
def test_the_predicted_tail_of_a_long_episode_is_the_real_one(tmp_path):
    """The tolerances are those of one year, and the spread grows as the root of the years."""
    policy = dopamine_gm.train(tmp_path, gin_bindings=runs.FORCED, task=press.SevenYears).policy
    chances = press.exact_chances(press.chooser(policy), press.SevenYears.weeks)
    mean, cvar = press.mean_and_cvar(chances)
    policy.reset()
    action = policy.act(0)
    assert float(policy.returns()[action].mean()) == pytest.approx(mean, rel=0.04)
    assert float(risk.CVaR(0.1)(policy.returns()[action])) == pytest.approx(cvar, abs=2500 * 7**0.5)
