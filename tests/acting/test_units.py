"""A task's units of reward and of observation change nothing but the units of what comes out."""

import functools

import gin
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import dopamine_gm
from dopamine_gm import losses, risk
from dopamine_gm.acting.state import State
from dopamine_gm.acting.statistics import RunningStatistics
from dopamine_gm.distributions import GaussianMixture
from dopamine_gm.errors import ConfigError
from dopamine_gm.networks.base import Inputs
from dopamine_gm.trained import evaluation
from tests import runs
from tests.marks import slow_but
from tests.maths import seeds
from tests.risky_tasks import LAST_DAY, LAST_DAY_CVAR, Inventory
from tests.tasks import Plain
from tests.training.test_stopping import run_for

INVENTORY = "game = 'tests.risky_tasks:Inventory'"
GM = "gymnasium/gm_dqn"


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


AGENTS = ["gm_dqn", "mmdqn", "qr_dqn", "iqn", "c51", "dqn"]


@pytest.mark.parametrize("agent", slow_but(["gm_dqn", "qr_dqn"], AGENTS))
def test_any_unit_of_reward_gives_the_same_run(tmp_path, agent):
    """Powers of 2 round alike, so the weights must be equal to the bit."""
    units, policies = (2.0**-22, 2.0**12), []
    for unit in units:
        runs.run(tmp_path / f"{unit}", f"gymnasium/{agent}", [*runs.TINY, *in_units(unit)])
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
    assert 100 < stored / unit < 600


@gin.configurable
class Ruin:
    """A measure of a user's, with a threshold in the task's units."""

    def __call__(self, p):
        return -p.cdf(-100.0)


def test_a_users_measure_sees_the_tasks_units_in_the_target_too(tmp_path):
    bindings = [*runs.TINY, INVENTORY, "GMDQNAgent.risk = @Ruin()", "Units.return_scale = 100"]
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


class PaysLate(Plain):
    """Nothing until its tenth episode."""

    episodes = 0

    def step(self, action):
        observation, _, ends, *rest = super().step(action)
        self.episodes += ends
        return observation, 5000.0 * (self.episodes >= 10), ends, *rest


def test_a_scale_waits_for_the_first_reward(tmp_path):
    seen, bindings = [], [*runs.TINY, "Runner.evaluation_steps = 0"]

    def look(_):
        seen.append(runs.RunFolder(tmp_path).read_info().get("return_scale"))

    dopamine_gm.train(tmp_path, gin_bindings=bindings, task=PaysLate, callbacks=[look])
    assert seen == [None, 5000]


@pytest.mark.parametrize("agent", slow_but(["gm_dqn"], ["gm_dqn", "c51"]))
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
def test_other_files_warn_of_a_scale_that_does_not_suit(tmp_path, capsys, name, unit, warns):
    bindings = [*runs.TINY, *in_units(unit), "Runner.num_iterations = 1"]
    runs.run(tmp_path, f"{name}/gm_dqn", bindings)
    assert capsys.readouterr().err.count("Units.return_scale = 'auto'") == warns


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
    run = dopamine_gm.train(tmp_path, gin_bindings=bindings, task=Inventory)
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


def test_the_log_loss_against_quadrature_and_its_gradient_by_hand():
    logits, means, stddevs = tf.Variable([0.5, -0.2, -4.0]), tf.Variable([0.0, 1, -30]), [2, 3.0, 1]
    q = GaussianMixture(np.float32([0.3, 0.7]), np.float32([-1, 2]), np.float32([0.5, 0]))
    with tf.GradientTape() as tape:
        p = GaussianMixture(tf.nn.softmax(logits), means, np.float32(stddevs))
        loss = losses.weights_log_loss(p, q)
    y = np.append(stats.norm.ppf((np.arange(30_000) + 0.5) / 30_000, -1, 0.5), [2] * 70_000)
    joint = p.weights.numpy() * stats.norm.pdf(y[:, None], means.numpy(), stddevs)
    assert float(loss) == pytest.approx(-np.log(joint.sum(1)).mean(), abs=1e-4)
    of_logits, of_means = tape.gradient(loss, [logits, means])
    responsibilities = (joint / joint.sum(1, keepdims=True)).mean(0)
    np.testing.assert_allclose(of_logits, p.weights - responsibilities, atol=1e-4)
    assert of_means is None
