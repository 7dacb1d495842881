"""A task's units of reward and of observation change nothing but the units of what comes out."""

import functools
import types

import gin
import numpy as np
import pytest
import tensorflow as tf
from dopamine.jax.agents.implicit_quantile import implicit_quantile_agent
from hypothesis import given
from hypothesis import strategies as st

import dopamine_gm
from dopamine_gm import risk
from dopamine_gm.acting.state import Outcomes, State
from dopamine_gm.acting.statistics import RunningStatistics
from dopamine_gm.acting.units import Scaling, Units
from dopamine_gm.distributions import Particles
from dopamine_gm.errors import ConfigError
from dopamine_gm.learning import terms
from dopamine_gm.networks.base import Inputs
from dopamine_gm.trained import evaluation, export
from tests import runs
from tests.marks import slow_but
from tests.maths import seeds
from tests.risky_tasks import (
    LAST_DAY,
    LAST_DAY_CVAR,
    Corridor,
    EarlyDisaster,
    Inventory,
    Jackpot,
    LateFeature,
    Quiz,
    RareDisaster,
    RareLoss,
    Stamp,
    ThreePrizes,
)
from tests.tasks import Plain
from tests.training.test_stopping import run_for

INVENTORY = "game = 'tests.risky_tasks:Inventory'"
GM = "gin_configs/gymnasium/gm_dqn_replay.gin"


def in_units(unit):
    return [INVENTORY, f"GymnasiumEnvironment.options = {{'unit': {unit!r}}}"]


@given(seeds, st.floats(-6, 6), st.floats(-1e6, 1e6))
def test_statistics_equal_numpys(seed, digits, centre):
    rng, survey = np.random.default_rng(seed), RunningStatistics([4])
    graded = 10**digits * (centre + rng.uniform(size=60))
    rare = 7.0 * (np.arange(60) == 5)
    rows = np.column_stack([graded, rng.random(60) < 0.1, np.full(60, -300), rare])
    for some in np.split(rows, 20):
        survey.add_observations(some)
        survey.add_rewards(some[:, 3])
    offset, spread = survey.normalization()
    np.testing.assert_allclose(offset, [graded.mean(), 0, -300, 7 / 60], 1e-9)
    np.testing.assert_allclose(spread, [graded.std(), 1, 300, 7 / 6], 1e-6)
    assert survey.return_scale() == 7


def test_an_image_keeps_its_pattern():
    images, survey = (
        np.random.default_rng(0).integers(256, size=(9, 4, 4, 3)),
        RunningStatistics([4, 4, 3]),
    )
    survey.add_observations(images)
    assert survey.normalization() == pytest.approx((images.mean(), images.std()))


AGENTS = ["gm_dqn", "gm_dqn_replay", "mmdqn", "qr_dqn", "iqn", "c51", "dqn"]


@pytest.mark.parametrize("agent", slow_but(["gm_dqn", "qr_dqn"], AGENTS))
@pytest.mark.thorough
def test_any_unit_of_reward_gives_the_same_run(tmp_path, agent):
    """Powers of 2 round alike, so the weights must be equal to the bit."""
    units, policies = (2.0**-22, 2.0**12), []
    for unit in units:
        bindings = [*runs.TINY, *in_units(unit), *runs.small_rollouts(agent)]
        runs.run(tmp_path / f"{unit}", f"gymnasium/{agent}", bindings)
        policies.append(dopamine_gm.load_policy(tmp_path / f"{unit}"))
    small, large = (runs.outcome(tmp_path / f"{unit}")["arrays"] for unit in units)
    differing = {name for name in small if small[name] != large[name]}
    assert {name for name in differing if "reward" not in name} == {
        "online/units/scale",
        "best/online/units/scale",
    }

    found = []
    for unit, policy in zip(units, policies, strict=True):
        policy.act(LAST_DAY)
        result = evaluation.evaluate(policy, 8, calibrate=True)["calibration"]
        figures = [result[name] / unit for name in ("bias", "crps", "predicted_cvar")]
        found.append(
            [*policy.returns([LAST_DAY]).mean()[0] / unit, *figures, result["coverage_90"]]
        )
    np.testing.assert_allclose(*found, rtol=1e-4)
    stored = runs.RunFolder(tmp_path / f"{unit}").read_info()["return_scale"]
    assert 1000 < 8 * stored / unit < 5900  # ten days pay at most 590 each


@pytest.mark.thorough
def test_iqn_sees_an_episodes_first_observation_like_any_other(tmp_path, monkeypatch):
    """Dopamine's IQN alone would choose its first action from the raw one."""
    bindings = [*runs.TINY, "Runner.num_iterations = 1"]
    baseline, inputs = runs.run(tmp_path, "gymnasium/iqn", bindings).agent, []

    def select_action(network, weights, state, rng, *_):
        inputs.append(np.ravel(state.frames))
        return rng, 0

    monkeypatch.setattr(implicit_quantile_agent, "select_action", select_action)
    baseline.eval_mode, seen = True, np.full((1, 4), 0.1, np.float32)
    baseline.act(seen, [True]), baseline.act(seen, [False])
    np.testing.assert_array_equal(*inputs)
    assert not np.allclose(inputs[0], 0.1)


@gin.configurable
class Ruin:
    """A measure of a user's, with a threshold in the task's units."""

    def __call__(self, p):
        return -p.cdf(-100.0)


def test_a_users_measure_sees_the_tasks_units_in_the_target_too(tmp_path):
    bindings = [*runs.TINY, INVENTORY, "GMDQNAgent.risk = @Ruin()", "Units.return_scale = 100"]
    bindings += ["GMDQNAgent.value_weight = 0.0", "never_ends = True"]
    agent = runs.build(tmp_path, GM, bindings).agent
    states = tf.zeros([1, 4, 1])
    predictor, (term,), expected = (
        agent.predictor(),
        agent.learner.objective.terms,
        Ruin()(agent.returns(states)),
    )
    inside = term._ranking(State(states))(predictor.control(predictor.network(Inputs(states))))
    np.testing.assert_allclose(
        [inside, predictor(State(states.numpy())).values], [expected] * 2, 1e-5
    )
    assert 0.05 < -expected.numpy().mean() < 0.3


@pytest.mark.parametrize(
    ("follow_steps", "length", "is_one_step", "has_stock", "factor"),
    [
        (9999, 10, True, False, 1),
        (9999, 50, True, False, 0.5),
        (9999, 50, False, False, 1),
        (0, 50, True, False, 1),
        (9999, 10, False, True, 2.5),
        (9999, 2, True, True, 5),
        (9999, 50, True, True, 0.5),
        (0, 10, True, True, 1),
    ],
)
def test_the_weight_of_the_value_error_follows_recent_episodes(
    follow_steps, length, is_one_step, has_stock, factor
):
    scaling = Scaling(Units(follow_steps=follow_steps), (1,))
    for episode_length in (2, length):
        for step in range(1, 201):
            ends = [step % episode_length == 0]
            scaling.note(np.zeros((1, 1)), np.zeros(1), Outcomes([1.0], [None], ends, ends))
        scaling.settle()
    measure = risk.EpisodeCVaR(alpha=0.1, mean_weight=0.0)
    predictor = types.SimpleNamespace(scaling=scaling, measure=measure, stock=has_stock)
    # Below a goal that high, the expected shortfalls differ by as much as the means.
    states = State(None, stock=scaling.scale * np.float32([-8]))
    pair = terms.Pair(Particles(np.float32([[1, 3]])), Particles(np.float32([[5]])), states)
    found = terms.value_error(predictor, 8.0, is_one_step, grows=has_stock)(pair).numpy()
    assert found == pytest.approx([8 * factor * 3**2])


@pytest.mark.parametrize(("stddev", "factor"), [(0.5, 1), (3, 1), (30, 0.01)])
def test_the_value_error_of_a_wide_return_is_measured_against_its_stddev(stddev, factor):
    """The error moves both particles alike, so it gains nothing by widening the prediction."""
    predictor = types.SimpleNamespace(scaling=Scaling(Units(), (1,)), measure=None, stock=None)
    values = tf.Variable([[-stddev, stddev]], dtype=tf.float32)
    with tf.GradientTape() as tape:
        pair = terms.Pair(Particles(values), Particles(np.float32([[5]])), None)
        loss = terms.value_error(predictor, 1.0)(pair)
    np.testing.assert_allclose(tape.gradient(loss, values), [[-5 * factor] * 2], 1e-5)


class PaysLate(Plain):
    """Nothing until its tenth episode."""

    episodes = 0

    def step(self, action):
        observation, _, ends, *rest = super().step(action)
        self.episodes += ends
        return observation, 5000.0 * (self.episodes >= 10), ends, *rest


@pytest.mark.thorough
def test_a_scale_waits_for_the_first_reward(tmp_path):
    seen, bindings = [], [*runs.TINY, "Runner.evaluation_steps = 0"]

    def look(_):
        seen.append(runs.RunFolder(tmp_path).read_info().get("return_scale"))

    dopamine_gm.train(tmp_path, GM, [*bindings, "Units.follow_steps = 0"], PaysLate, [look])
    assert seen == [None, 5000]


@pytest.mark.parametrize("agent", slow_but(["gm_dqn_replay"], ["gm_dqn_replay", "c51"]))
@pytest.mark.thorough
def test_a_stop_on_either_side_of_the_warm_up_changes_nothing(tmp_path, agent):
    name, bindings = f"gymnasium/{agent}", [*runs.TINY, INVENTORY]
    runs.run(tmp_path / "alone", name, bindings)
    for rounds in (17, 30, None):
        run_for(rounds, tmp_path / "run", name, bindings)
    assert runs.outcome(tmp_path / "run") == runs.outcome(tmp_path / "alone")


@pytest.mark.parametrize(
    ("name", "unit", "warns"),
    [
        ("cartpole", 1.0, True),
        ("cartpole", 1e-6, True),
        ("cartpole", 0.01, False),
        ("gymnasium", 1.0, False),
    ],
)
@pytest.mark.thorough
def test_other_files_warn_of_a_scale_that_does_not_suit(tmp_path, capsys, name, unit, warns):
    bindings = [*runs.TINY, *in_units(unit), "Runner.num_iterations = 1"]
    runs.run(tmp_path, f"{name}/gm_dqn", bindings)
    assert capsys.readouterr().err.count("Units.return_scale = 'auto'") == warns


class Windfall(Quiz):
    """From step `since` on, each step pays 1,000 more, with that chance."""

    def __init__(self, since, chance):
        self.since, self.chance = since, chance

    def pay(self, action):
        return 1 + 1000 * (self.steps >= self.since and self.np_random.random() < self.chance)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("since", "chance", "warns"),
    [(480, 1, False), (0, 0.02, False), (1200, 1, True)],
    ids=["growth that the units follow", "a rare jackpot", "growth after they have stopped"],
)
def test_units_that_follow_warn_only_if_outgrown_for_good(tmp_path, capsys, since, chance, warns):
    bindings = [*runs.TINY, "Runner.training_steps = 1000", "Units.follow_steps = 1000"]
    bindings += ["ResumableRunner.num_envs = 1", "Rollouts.steps = 32"]
    dopamine_gm.train(tmp_path, gin_bindings=bindings, task=lambda: Windfall(since, chance))
    said = capsys.readouterr().err
    assert said.count("may come out wrong") == said.count("raise total_steps") == warns


def test_refusals(tmp_path):
    for value in ("'automatic'", 0):
        with pytest.raises(ConfigError, match=r"Units\.return_scale must be"):
            runs.build(tmp_path, GM, [f"Units.return_scale = {value}"])
    folder = runs.released(tmp_path)
    with pytest.raises(ConfigError, match="another network's"):
        dopamine_gm.load_policy(folder, gin_bindings=["Units.return_scale = 10"])


@pytest.mark.slow
@pytest.mark.parametrize(("scale", "least", "most"), [(1.0, 1, 1.1), ("auto", 3, 5)])
def test_only_unscaled_returns_collapse_the_mixture(tmp_path, scale, least, most):
    bindings = [f"Units.return_scale = {scale!r}", "GMDQNAgent.likelihood_weight = 0.0"]
    bindings += ["Runner.num_iterations = 1", "Runner.training_steps = 6000"]
    bindings += ["GMDQNAgent.wide_range = False", "GMDQNAgent.value_weight = 0.0"]
    run = dopamine_gm.train(tmp_path, GM, bindings, Inventory)
    assert least <= run.losses.LiveComponents.iloc[-1] <= most


@pytest.mark.slow
@pytest.mark.learns
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_the_risk_of_each_order_is_right(tmp_path, unit):
    task = functools.partial(Inventory, unit=unit)
    run = dopamine_gm.train(tmp_path, gin_bindings=runs.FORCED, task=task)
    found = risk.CVaR(0.1)(run.policy.returns([LAST_DAY]))[0] / unit
    np.testing.assert_allclose(found, LAST_DAY_CVAR, atol=75)
    assert run.losses.LiveComponents.iloc[-1] > 2


def paying(rewards, ends=False):
    return Outcomes(rewards, [None] * len(rewards), [ends] * len(rewards), [ends] * len(rewards))


def following(rounds, dtype=np.float32):
    """Units that have followed rounds of (observations [8, 2], rewards [8]), each an episode."""
    scaling = Scaling(Units("auto", True, follow_steps=10**6), (2,), (), dtype)
    for index, (observations, rewards) in enumerate(rounds):
        scaling.note(observations.astype(dtype), np.zeros(8, int), paying(rewards, ends=True))
        if index >= 30:
            scaling.settle()
    return scaling


@given(seeds, st.integers(0, 299))
def test_one_outlier_moves_no_unit(seed, when):
    rng = np.random.default_rng(seed)
    observations, rewards = rng.normal(50, 3, (300, 8, 2)), rng.uniform(1, 2, (300, 8))
    observations[when, 0], rewards[when, 0] = 1e9, -1e9
    scaling = following(zip(observations, rewards, strict=True))
    assert 8 * scaling.scale == pytest.approx(1.75, abs=0.15)
    np.testing.assert_allclose(scaling.values["spread"], 3, 0.25)
    assert np.abs(scaling.states(np.full((2, 1), 1e9))).max() < 100


def test_units_follow_a_task_that_changes_after_the_warm_up():
    rng, sizes = np.random.default_rng(0), np.where(np.arange(400) < 100, 0.001, 1000)
    scaling = following((rng.normal(size=(8, 2)) * [1, x], np.full(8, x)) for x in sizes)
    assert 8 * scaling.scale == 1000
    assert 400 < scaling.values["spread"][1, 0] < 2000


def test_float64_is_centred_before_it_is_rounded():
    rng = np.random.default_rng(0)
    scaling = following(((1.7e9 + rng.integers(2, size=(8, 2)), [1] * 8) for _ in range(60)), float)
    states = 1.7e9 + np.array([[[0.0], [1.0]]])
    for given_as in (np.asarray, tf.constant):
        np.testing.assert_allclose(np.ravel(scaling.states(given_as(states))), [-1, 1], atol=0.15)
    assert scaling.needs_float64


@pytest.mark.learns
@pytest.mark.parametrize(
    "task", slow_but(["Stamp"], {x.__name__: (x,) for x in (Stamp, EarlyDisaster, LateFeature)})
)
@pytest.mark.thorough
def test_a_quiz_in_awkward_units_is_solved(tmp_path, task):
    bindings = [f"total_steps = {15_000 if task is Stamp else 100_000}", *runs.FORCED]
    policy = dopamine_gm.train(tmp_path / "run", gin_bindings=bindings, task=task).policy
    own, total = task(), 0
    export.write(policy, tmp_path / "export")
    model = tf.saved_model.load(str(tmp_path / "export"))
    own.steps, (observation, _) = 2000, own.reset(seed=0)
    for step in range(5):
        action = policy.act(observation)
        assert model.act_at_step(observation[None], [step])["action"][0] == action
        observation, reward, *_ = own.step(action)
        total += reward
    assert total == 5
    quartiles = [policy.returns()[action].quantile(level) for level in (0.25, 0.75)]
    np.testing.assert_allclose(quartiles, 1, atol=0.2)


@pytest.mark.slow
@pytest.mark.learns
@pytest.mark.parametrize(
    ("task", "mean", "cvar", "error"),
    [
        (Corridor, 55, -50, 4),
        (ThreePrizes, 225, -400, 16),
        (RareDisaster, 5.8, -32, 8),
        (Jackpot, 20.9, -5, 5),
    ],
)
def test_a_prize_that_no_warm_up_sees_is_predicted(tmp_path, task, mean, cvar, error):
    last = dopamine_gm.train(tmp_path, gin_bindings=runs.FORCED, task=task).policy.returns([11])
    assert float(last.mean()[0, 1]) == pytest.approx(mean, abs=error)
    assert float(risk.CVaR(0.1)(last)[0, 1]) == pytest.approx(cvar, abs=error)


@pytest.mark.slow
@pytest.mark.learns
def test_a_loss_that_most_batches_lack_counts_in_full(tmp_path):
    """Under a fixed `gradient_clip` of 10, about half of its expected cost goes missing."""
    first = dopamine_gm.train(tmp_path, gin_bindings=runs.FORCED, task=RareLoss).policy.returns([0])
    assert 1 - float(first.mean()[0, 0]) == pytest.approx(21 * RareLoss.CHANCE, rel=0.2)


def test_centring_subtracts_each_pixels_mean_and_leaves_its_scale():
    pictures = np.random.default_rng(0).integers(0, 256, (40, 6, 5)).astype(np.uint8)
    pictures[:, 0] = 0  # A row that has never changed keeps the scale of the others.
    scaling = Scaling(Units(centre_observations=True), (6, 5))
    scaling.note(pictures, np.zeros(40, int), paying([0.0] * 40))
    scaling.settle()
    later = np.full((1, 6, 5, 2), 200, np.uint8)
    expected = np.broadcast_to(200 - pictures.mean(0)[..., None], later.shape)
    np.testing.assert_allclose(scaling.states(tf.constant(later)), expected, rtol=1e-5)
