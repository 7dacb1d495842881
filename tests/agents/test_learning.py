"""The agents, under the real runner, on tasks whose answers are known."""

import re

import numpy as np
import pytest

from dopamine_gm.distributions import Particles
from tests import runs
from tests.marks import slow_but

TOY = [
    "Runner.num_iterations = 1",
    "Runner.evaluation_steps = 30",
    "Torso.hidden_units = [32]",
    "update_horizon = 1",
    "update_period = 2",
    "target_update_period = 50",
    "min_replay_history = 200",
    "epsilon_train = 1.0",
    "gamma = 0.9",
]
# Steady estimates need many draws behind the replay, and in each batch.
PRECISE = ["min_replay_history = 10000", "Runner.training_steps = 13000", "batch_size = 128"]
GM_METRICS = {
    "energy": [],
    "cramer": ["GMDQNAgent.metric = @Cramer()"],
    "rbf": ["MMD.kernel = @RBF()"],
    "rbf_mixture": ["MMD.kernel = @RBFMixture()"],
    "laplacian": ["MMD.kernel = @Laplacian()"],
    "multiquadric": ["MMD.kernel = @Multiquadric()"],
    "jensen_tsallis": ["GMDQNAgent.metric = @JensenTsallis()"],
    "jensen_tsallis_z2": ["GMDQNAgent.metric = @JensenTsallis()", "JensenTsallis.weight_power = 2"],
    "wasserstein": ["GMDQNAgent.metric = @MixtureWasserstein()"],
    "stochastic_approximation": ["GMDQNAgent.update_rule = @StochasticApproximation()"],
}
MMDQN_KERNELS = {
    "multiquadric": [],
    "unbiased": ["MMD.unbiased = True"],
    "rbf": ["MMD.kernel = @RBF()"],
    "rbf_mixture": ["MMD.kernel = @RBFMixture()"],
    "laplacian": ["MMD.kernel = @Laplacian()"],
    "unrectified": ["MMD.kernel = @Unrectified()", "Unrectified.beta = 1.5"],
}
EVERY_METRIC = {
    f"{agent}-{name}": (agent, bindings)
    for agent, table in [("gm_dqn", GM_METRICS), ("mmdqn", MMDQN_KERNELS)]
    for name, bindings in table.items()
}
CAN_WALK = {name: case for name, case in EVERY_METRIC.items() if not name.endswith("_z2")}
FEW_PARTICLES = "MMDQNAgent.num_particles = 50"


def on_toy(folder, agent, task, *bindings, start=runs.run):
    name = agent if "/" in agent else f"cartpole/{agent}"
    return start(folder, name, [*TOY, FEW_PARTICLES, f"game = 'dopamine_gm/{task}-v0'", *bindings])


def returns_at(runner, position):
    state = np.eye(*runner.environment.observation_shape, dtype=np.float32)[position]
    return runner.agent.returns(state[None, :, None])[0]


@pytest.mark.learns
@pytest.mark.parametrize(
    ("agent", "kernel"),
    slow_but(
        [("gm_dqn", "Energy")],
        [("gm_dqn", "Energy"), ("gm_dqn", "Multiquadric"), ("mmdqn", "Multiquadric")],
    ),
)
def test_recovers_both_modes_and_their_weights(tmp_path, agent, kernel):
    runner = on_toy(tmp_path, agent, "Bimodal", *PRECISE, f"MMD.kernel = @{kernel}()")
    # One step before the reward, so that the modes have come through a Bellman target.
    learned = returns_at(runner, 0)[0]
    draws = np.asarray(
        learned.values if isinstance(learned, Particles) else learned.sample(10**5, 0)
    )
    low, high = draws[draws < 0], draws[draws >= 0]
    assert len(low) / len(draws) == pytest.approx(0.3, abs=0.05)
    assert (np.median(low), np.median(high)) == pytest.approx((-1.8, 1.8), abs=0.05)
    assert np.mean(np.abs(draws) < 0.9) < 0.05


@pytest.mark.learns
@pytest.mark.parametrize("agent", slow_but(["gm_dqn"], ["gm_dqn", "mmdqn"]))
@pytest.mark.parametrize(("alpha", "returns"), [(0.05, {0.5}), (0.95, {-1.0, 2.0})])
def test_the_expectile_decides_between_safe_and_risky(tmp_path, agent, alpha, returns):
    risk = [f"{name}.risk = @Expectile()" for name in ("GMDQNAgent", "MMDQNAgent")]
    bindings = [*risk, f"Expectile.alpha = {alpha}", "Runner.training_steps = 1000"]
    runner = on_toy(tmp_path, agent, "SafeOrRisky", *bindings, start=runs.build)
    run_from_the_wrong_action(runner, int(alpha < 0.5))
    assert set(runner.history.logs["iteration_0"]["eval_episode_returns"]) == returns


def run_from_the_wrong_action(runner, action):
    """A first network may be right by luck, so this one is made to prefer the other action."""
    bias = runner.agent.learner.online.last.head.bias
    rows = bias.numpy().reshape(2, -1)
    # A mixture's means are the middle third of its outputs.
    is_mixture = not isinstance(returns_at(runner, 0), Particles)
    np.split(rows[action], 3 if is_mixture else 1)[is_mixture][:] += 1.0
    bias.assign(rows.ravel())
    assert np.argmax(runner.agent.predictor().measure(returns_at(runner, 0))) == action
    runner.run_experiment()


@pytest.mark.learns
@pytest.mark.parametrize(("agent", "bindings"), slow_but(["mmdqn-multiquadric"], CAN_WALK))
@pytest.mark.thorough
def test_every_metric_learns_to_walk_the_chain(tmp_path, agent, bindings):
    runner = on_toy(
        tmp_path, agent, "Chain", "Runner.training_steps = 2000", *bindings, start=runs.build
    )
    run_from_the_wrong_action(runner, 0)
    assert runner.history.scores[-1]["eval_return"] == 1
    # The others have no gradient at a distance, and can leave mass stranded there.
    if not re.search("RBF|Laplacian|Jensen", str(bindings)):
        np.testing.assert_allclose(returns_at(runner, 0).mean(), [0.3, 0.81], atol=0.15)


@pytest.mark.slow
@pytest.mark.learns
def test_weighted_jensen_tsallis_drags_returns_towards_0_instead(tmp_path):
    """Mass at 0 costs it nothing, so it does not learn the chain (docs/metrics.md)."""
    learned = []
    for seed in range(3):
        bindings = [
            *GM_METRICS["jensen_tsallis_z2"],
            "Runner.training_steps = 2000",
            f"seed = {seed}",
        ]
        runner = on_toy(tmp_path / str(seed), "gm_dqn", "Chain", *bindings, start=runs.build)
        run_from_the_wrong_action(runner, 0)
        learned.append(returns_at(runner, 0).mean())
    leaving, walking = np.mean(learned, 0)
    assert leaving < 0.35  # from about 1, where the truth is 0.3
    assert walking < 0.81 - 0.15


@pytest.mark.parametrize(("agent", "bindings"), slow_but([], EVERY_METRIC))
def test_every_metric_trains_on_atari_with_a_finite_loss(tmp_path, agent, bindings):
    runner = runs.run(
        tmp_path, f"atari/{agent}", [*runs.TINY, "Runner.num_iterations = 1", *bindings]
    )
    learner, replay = runner.agent.learner, runner.agent.buffer.replay
    rng = np.random.default_rng(0)
    figures = learner.measure(learner.pack(replay.sample(rng), rng))
    assert np.isfinite(list(figures.values())).all()
    assert figures["GradientNorm"] > 0


@pytest.mark.slow
@pytest.mark.learns
@pytest.mark.parametrize("agent", ["gm_dqn", "mmdqn"])
@pytest.mark.parametrize("seed", range(3))
def test_cartpole_reaches_190_within_30000_steps(tmp_path, agent, seed):
    for iterations in (4, 9, 14):
        bindings = [f"seed = {seed}", f"Runner.num_iterations = {iterations}"]
        scores = runs.run(tmp_path, f"cartpole/{agent}", bindings).history.scores
        if solved := [row for row in scores if row["eval_return"] >= 190]:
            break
    assert solved
    assert solved[0]["steps"] <= 30_000


@pytest.mark.slow
@pytest.mark.learns
def test_learns_the_correlation_between_objectives(tmp_path):
    runner = on_toy(tmp_path, "multi_objective/deep_sea_treasure", "Correlated", *PRECISE)
    # The first step leads to the second's better action, whose rewards correlate by 0.8.
    for position, truth in [(1, [0.8, -0.6]), (0, [0.8, 0.8])]:
        learned = returns_at(runner, position)
        correlations = learned.covariance()[:, 0, 1] / np.prod(learned.stddev(), -1)
        np.testing.assert_allclose(correlations, truth, atol=0.1)
        np.testing.assert_allclose(learned.stddev(), 1, atol=0.15)


@pytest.mark.slow
@pytest.mark.learns
@pytest.mark.parametrize("preference", [[0.1, 0.9], [0.35, 0.65]])
def test_each_preference_finds_its_own_point_of_the_pareto_front(tmp_path, preference):
    bindings = [f"preference = {preference}", "Runner.num_iterations = 8"]
    runner = runs.run(tmp_path, "multi_objective/deep_sea_treasure", bindings)
    task = runner.environment.env.unwrapped
    best = np.argmax(np.dot(task.pareto_front(runner.agent.gamma), preference))
    assert best == (preference[0] > 0.1)
    last = runner.history.scores[-1]
    np.testing.assert_allclose(
        [last["eval_return_0"], last["eval_return_1"]], task.pareto_front(1.0)[best], 1e-6
    )
    assert last["eval_return"] == pytest.approx(np.dot(task.pareto_front(1.0)[best], preference))
