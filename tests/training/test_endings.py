"""Under the gymnasium files an agent learns each episode's total, and knows the step it is at."""

import json

import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import dopamine_gm
from dopamine_gm import risk
from dopamine_gm.acting.timeline import Timeline
from dopamine_gm.errors import ConfigError
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.trained import evaluation, export
from tests import cases, press, runs
from tests.marks import slow_but
from tests.maths import seeds
from tests.risky_tasks import TruncatedBets, exact_cvar_of_bets

REPLAY = "gymnasium/gm_dqn_replay"


class Salary(gym.Env):
    """It pays 1 for each of ten steps, shows nothing, and ends by `truncated`."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def __init__(self, length=10):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return 0, 1.0, False, self.step_count == self.length, {}


SALARY = f"game = '{__name__}:Salary'"


def learned(folder, agent, *bindings):
    bindings = [SALARY, "total_steps = 8000", "min_replay_history = 200", *bindings, *runs.FORCED]
    bindings += ["Runner.evaluation_steps = 0", "Torso.hidden_units = [32]", "batch_size = 32"]
    bindings += ["FallingRate.first = 0.02", "target_update_period = 40"]
    bindings += ["Rollouts.steps = 128"] * (agent in runs.WITH_ROLLOUTS)
    # With one layer, IQN's levels would gate the raw inputs, and so could hide the step.
    bindings += ["Torso.hidden_units = [32, 32]"] * (agent == "iqn")
    return dopamine_gm.train(folder, f"gin_configs/gymnasium/{agent}.gin", bindings)


@pytest.fixture(scope="module")
def salaried(tmp_path_factory):
    return learned(tmp_path_factory.mktemp("run"), "gm_dqn")


def left_at(policy, steps):
    return policy.returns([0] * len(steps), steps=steps).mean().numpy().mean(1)


@pytest.mark.learns
@pytest.mark.parametrize(
    "agent",
    slow_but(
        ["gm_dqn", "dqn"], ["gm_dqn", "dqn", "gm_dqn_replay", "mmdqn", "qr_dqn", "c51", "iqn"]
    ),
)
@pytest.mark.thorough
def test_a_return_is_the_rest_of_the_total(request, tmp_path, agent):
    run = request.getfixturevalue("salaried") if agent == "gm_dqn" else learned(tmp_path, agent)
    policy = run.policy
    np.testing.assert_allclose(left_at(policy, [0, 4, 9]), [10, 6, 1], atol=0.4)
    policy.reset()
    for _ in range(5):
        policy.act(0)
    np.testing.assert_allclose(policy.returns().mean(), 6, atol=0.4)
    np.testing.assert_allclose(policy.returns([0]).mean(), 10, atol=0.4)

    export.write(policy, tmp_path / "export")
    model = tf.saved_model.load(str(tmp_path / "export"))
    np.testing.assert_allclose(model.act_at_step([0], [4])["action_values"], 6, atol=0.4)
    np.testing.assert_allclose(model.act([0])["action_values"], 10, atol=0.4)
    assert abs(evaluation.evaluate(policy, 4, calibrate=True)["calibration"]["bias"]) < 0.3


@pytest.mark.slow
@pytest.mark.learns
@pytest.mark.parametrize(
    ("bindings", "expected"),
    [
        (["gamma = 0.8"], [(1 - 0.8**10) / 0.2, 1]),
        (["gamma = 0.8", "never_ends = True"], [5, 5]),
        (["Runner.max_steps_per_episode = 4"], [4]),
    ],
)
def test_a_discount_or_a_limit_of_the_users(tmp_path, bindings, expected):
    policy = learned(tmp_path, "gm_dqn", *bindings).policy
    np.testing.assert_allclose(left_at(policy, [0, 9][: len(expected)]), expected, atol=0.2)


@pytest.mark.parametrize("agent", ["gm_dqn_replay", "dqn"])
def test_a_task_that_never_ends_is_discounted_and_may_not_diverge(tmp_path, agent):
    bindings = [SALARY, "never_ends = True"]
    assert runs.build(tmp_path, f"gymnasium/{agent}", bindings).agent.info.gamma == 0.99
    with pytest.raises(ConfigError, match="grow without limit"):
        runs.build(tmp_path, f"gymnasium/{agent}", [*bindings, "gamma = 1"])


@pytest.mark.thorough
def test_a_task_that_allows_no_copy_trains_on_one_environment(tmp_path, capsys):
    bindings = [*runs.TINY, "Rollouts.steps = 16", "ResumableRunner.check_steps = 20"]
    run = dopamine_gm.train(tmp_path, gin_bindings=bindings, task=cases.Exclusive)
    assert "Training on one environment" in capsys.readouterr().err
    assert len(run.check) == 2
    assert not cases.Exclusive.busy


@pytest.mark.thorough
@pytest.mark.parametrize("agent", ["gm_dqn_replay", "dqn"])
@pytest.mark.parametrize(("scale", "warns"), [("'auto'", False), (100.0, True)])
def test_a_scale_that_suits_a_long_total_is_no_mistake(tmp_path, capsys, agent, scale, warns):
    long = "GymnasiumEnvironment.options = {'length': 1000}", "Runner.num_iterations = 2"
    learned(tmp_path, agent, *long, f"Units.return_scale = {scale}")
    assert ("bind Units.return_scale" in capsys.readouterr().err) == warns


def test_a_forgotten_reset_is_named(salaried, capsys):
    policy = dopamine_gm.load_policy(salaried.path)
    for _ in range(10):
        policy.act(0)
    assert not capsys.readouterr().err
    policy.act(0)
    assert "policy.reset()" in capsys.readouterr().err


def test_steps_that_cannot_be_meant_are_refused(salaried):
    for steps in ([1, 2], -1, [0.5], "0"):
        with pytest.raises(ConfigError, match="step"):
            salaried.policy.returns([0], steps=steps)


CLOCKS = {
    "days left": lambda t, rng: [40 - t, *rng.normal(size=3)],
    "a root": lambda t, rng: [np.sqrt(40 - t), 1e9 + rng.random()],
    "a dial": lambda t, rng: [np.sin(t / 7), np.cos(t / 7), rng.integers(2)],
    "one code for time and place": lambda t, rng: np.eye(80)[2 * t + rng.integers(2)],
}


@given(seeds, st.sampled_from(list(CLOCKS.values())))
def test_a_timeline_reads_any_clock(seed, show):
    rng = np.random.default_rng(seed)
    timeline, steps = Timeline([len(show(0, rng))]), rng.permutation(40)
    for step in range(40):
        timeline.note(np.array([show(step, rng) for _ in range(40)]), np.full(40, step))
    assert timeline.earliest(np.array([show(t, rng) for t in steps])).numpy().tolist() == list(
        steps
    )
    assert timeline.shows_time


def test_without_a_clock_it_gives_the_first_step_at_which_a_state_was_seen():
    timeline, codes = Timeline([4]), np.eye(4)
    for step in range(30):
        timeline.note(codes[: step + 1], np.full(min(step + 1, 4), step))
    assert timeline.earliest(codes).numpy().tolist() == [0, 1, 2, 3]
    assert not timeline.shows_time


@pytest.mark.thorough
def test_an_observation_that_shows_the_time_needs_neither_a_step_nor_a_reset(tmp_path, capsys):
    runs.run(tmp_path, REPLAY, [*runs.TINY, "game = 'tests.risky_tasks:TruncatedBets'"])
    policy = dopamine_gm.load_policy(tmp_path)
    expected = policy.returns([5, 0, 3], steps=[5, 0, 3]).means
    assert not np.allclose(policy.returns([5, 0, 3], steps=1).means, expected, 1e-3)
    np.testing.assert_allclose(policy.returns([5, 0, 3]).means, expected, 1e-5)
    for observation, means in zip([5, 0, 3], expected, strict=True):
        policy.act(observation)
        np.testing.assert_allclose(policy.returns().means, means, 1e-3, 1e-2)
    assert "reset" not in capsys.readouterr().err


def test_a_run_checks_its_forecast(salaried):
    assert salaried.check.real.tolist() == [10, 10]
    stored = json.loads(RunFolder(salaried.path).check.read_text())
    assert stored["episodes"] == 80
    policy = dopamine_gm.load_policy(salaried.path)  # other tests leave its own in mid-episode
    first = policy.returns([0])[0][policy.act(0)]
    expected = [first.mean(), risk.CVaR(0.1)(first)]
    np.testing.assert_allclose(salaried.check.predicted, expected, 1e-4)


@pytest.mark.thorough
def test_a_wrong_forecast_is_named_and_a_lost_check_is_made_again(tmp_path, capsys):
    bindings = [*runs.TINY, SALARY, "learning_rate = 1e-9", "ResumableRunner.check_steps = 300"]
    runs.run(tmp_path, REPLAY, bindings)
    printed, path = capsys.readouterr(), RunFolder(tmp_path).check
    assert "The total of 30 fresh episodes" in printed.out
    assert "do not rely on returns()" in printed.err
    before = path.read_text()
    path.write_text("{")
    runs.run(tmp_path, REPLAY, bindings)
    assert path.read_text() == before
    runs.run(tmp_path, REPLAY, [*bindings, "Runner.num_iterations = 3"])
    assert json.loads(path.read_text())["iterations"] == 3


def test_the_press_is_solved_exactly_as_it_is_played():
    mean, cvar = press.mean_and_cvar(press.exact_chances(lambda week, wear, _: press.current(wear)))
    task, totals = press.CurrentRule(), []
    for seed in range(4000):
        task.reset(seed=seed)
        totals.append(sum(task.step(0)[1] for _ in range(press.WEEKS)))
    assert np.mean(totals) == pytest.approx(mean, abs=600)
    assert np.sort(totals)[:400].mean() == pytest.approx(cvar, abs=1200)


@pytest.mark.slow
@pytest.mark.learns
@pytest.mark.parametrize("is_averse", [False, True])
def test_the_predicted_tail_of_the_press_is_the_real_one(tmp_path, is_averse):
    bindings = ["GMDQNAgent.risk = @EpisodeCVaR()", "EpisodeCVaR.alpha = 0.1"] * is_averse
    policy = dopamine_gm.train(
        tmp_path, gin_bindings=bindings + runs.FORCED, task=press.Press
    ).policy
    mean, cvar = press.mean_and_cvar(press.exact_chances(press.chooser(policy)))
    assert cvar >= 30_500 if is_averse else mean >= 39_500
    policy.reset()
    action = policy.act(0)
    assert float(policy.returns()[action].mean()) == pytest.approx(mean, rel=0.04)
    assert float(risk.CVaR(0.1)(policy.returns()[action])) == pytest.approx(cvar, abs=2500)


@pytest.mark.slow
@pytest.mark.learns
def test_a_rare_loss_survives_a_year_of_steps(tmp_path):
    run = dopamine_gm.train(tmp_path, gin_bindings=runs.FORCED, task=press.CurrentRule)
    assert 0.02 < float(run.policy.returns([0]).cdf(10_000)[0, 0]) < 0.05


@pytest.mark.slow
@pytest.mark.learns
def test_bets_that_end_by_truncation_are_the_same_task(tmp_path):
    bindings = ["GMDQNAgent.risk = @EpisodeCVaR()", "EpisodeCVaR.alpha = 0.25", *runs.FORCED]
    run = dopamine_gm.train(tmp_path, gin_bindings=bindings, task=TruncatedBets)
    assert exact_cvar_of_bets(run.policy, 0.25) >= 770
