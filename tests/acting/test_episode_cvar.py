import gin
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import dopamine_gm
from dopamine_gm import cli, risk
from dopamine_gm.acting.stock import Stock
from dopamine_gm.acting.stock_axis import Axis
from dopamine_gm.distributions import Particles
from dopamine_gm.errors import ConfigError
from dopamine_gm.maths import numerics
from dopamine_gm.runs.history import Episode
from dopamine_gm.trained import evaluation, export
from tests import runs
from tests.experience.test_replay import plain
from tests.marks import slow_but
from tests.maths import seeds
from tests.risky_tasks import (
    Bets,
    BetsInPictures,
    BetsWithATrap,
    Inventory,
    best_cvar_of_bets,
    exact_cvar_of_bets,
)
from tests.training.test_stopping import WIDE, run_for

AGENTS = {"gm_dqn": "GMDQNAgent", "mmdqn": "MMDQNAgent"}
REPLAY = "gin_configs/gymnasium/gm_dqn_replay.gin"
INVENTORY = [*runs.TINY, "game = 'tests.risky_tasks:Inventory'", "gamma = 0.8"]


def averse(agent="gm_dqn"):
    return [f"{AGENTS[agent]}.risk = @EpisodeCVaR()", "EpisodeCVaR.alpha = 0.25"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return dopamine_gm.train(tmp_path_factory.mktemp("run"), REPLAY, [*INVENTORY, *averse()])


@given(seeds, st.integers(1, 19))
def test_the_best_bound_is_the_best_actions_cvar(seed, count):
    values = np.random.default_rng(seed).normal(size=(3, 20))
    stocks, returns = tf.constant(-values.ravel()), Particles(np.tile(values, (60, 1, 1)))
    found = risk.EpisodeCVaR(count / 20).bounds(stocks, returns).numpy().max()
    assert found == pytest.approx(np.sort(values)[:, :count].mean(1).max())


def test_a_goal_is_on_offer_for_a_large_reward_and_many_small_ones():
    stocks = Stock(None, 0.99, None, None, Axis())
    for reward in [100] + [1] * 200:
        stocks.note([reward], [False])
    assert -stocks.range.numpy()[0] == pytest.approx(1.1 * 185.73, 1e-4)


@given(seeds, st.sampled_from([1.0, 0.99, 0.8]))
def test_drawn_stocks_cover_every_return_of_every_lane(seed, gamma):
    rng, stocks = np.random.default_rng(seed), Stock(None, gamma, None, None, Axis())
    rewards, ends = rng.normal(size=(30, 2)).round(), rng.random((30, 2)) < 0.1
    for paid, ended in zip(rewards, ends, strict=True):
        stocks.note(paid, ended)
    sums = [
        rewards[i : j + 1, lane] @ gamma ** np.arange(j + 1 - i)
        for lane, i, j in np.ndindex(2, 30, 30)
        if i <= j and not ends[i:j, lane].any()
    ]
    margin = 0.1 * np.ptp(sums)
    expected = [-max(sums) - margin, -min(sums) + margin]
    np.testing.assert_allclose(stocks.at(np.float32([0, 1])), expected, 1e-5)


@pytest.mark.parametrize("target", slow_but(["Greedy"], ["Greedy", "Double"]))
def test_the_target_by_hand(tmp_path, target):
    bindings = [*INVENTORY, *averse("mmdqn"), f"MMDQNAgent.target = @{target}()"]
    bindings += ["MMDQNAgent.trace_decay = 0.0", "MMDQNAgent.value_weight = 0.0"]
    bindings += ["EpisodeCVaR.shortfall_weight = 30.0", "never_ends = True"]
    agent = runs.run(tmp_path, "gymnasium/mmdqn_replay", [*bindings, "batch_size = 64"]).agent
    learner, rng = agent.learner, np.random.default_rng(0)
    learner.sync_target()
    batch = plain(steps := agent.buffer.replay.sample(rng), 0.8)
    (pair,) = learner.pairs(tf.constant(learner.pack(steps, rng)))
    stocks = pair.states.stock.numpy()
    assert np.ptp(stocks) > 0.9 * np.ptp(agent.predictor().stock.range.numpy())
    following = (stocks + batch.rewards) / 0.8
    states = np.column_stack([batch.next_states[..., 0], following])[..., None]
    values = agent.returns(states).values.numpy()
    shortfalls = np.maximum(-(following[:, None, None] + values), 0).mean(-1)
    best = (0.01 * values.mean(-1) - shortfalls).argmax(1)
    expected = batch.rewards[:, None] + batch.discounts[:, None] * values[np.arange(64), best]

    np.testing.assert_allclose(pair.target.values * agent.info.return_scale, expected, atol=1e-2)

    # The loss gains the squared error in the shortfall, in the network's units.
    now = np.column_stack([batch.states[..., 0], stocks])[..., None]
    predicted = agent.returns(now).values.numpy()[np.arange(64), batch.actions]
    errors = np.subtract(
        *(np.minimum(stocks[:, None] + z, 0).mean(1) for z in (predicted, expected))
    )
    with_it = learner.loss([pair], None)
    agent.risk.shortfall_weight = 0
    without = learner.loss([pair], None)
    added = 30 * np.mean((errors / agent.info.return_scale) ** 2)
    assert float(with_it - without) == pytest.approx(added, rel=1e-3)


@pytest.mark.parametrize("clips", [False, True])
def test_every_way_to_play_carries_the_same_stock(trained, clips, tmp_path):
    policy = dopamine_gm.load_policy(trained.path, gin_bindings=[f"Runner.clip_rewards = {clips}"])
    task, played = Inventory(), []
    export.write(policy, tmp_path / "export")
    model = tf.saved_model.load(str(tmp_path / "export"))
    (observation, _), reward, stock = task.reset(seed=3), None, None
    policy.reset()
    for _ in range(10):
        action = policy.act(observation, reward=reward)
        batch = {name: np.array([value]) for name, value in observation.items()}
        stock = model.first_stock(batch) if reward is None else model.next_stock(stock, [reward])
        exported = model.act(batch, stock)
        assert policy.state[-1, 0] == pytest.approx(float(stock[0]), rel=1e-4)
        np.testing.assert_allclose(exported["action_values"][0], policy.action_values(), 1e-3, 1e-2)
        assert exported["action"][0] == action
        observation, reward, *_ = task.step(action)
        played.append(float(stock[0]))
    assert len(set(played)) > 5

    singly = [runs.played_by_hand(policy, 0, number).score for number in range(12)]
    assert evaluation.evaluate(policy, 12, num_envs=5)["scores"] == singly


@pytest.mark.thorough
def test_an_export_converts_to_litert_with_its_first_stock(trained, tmp_path):
    policy = dopamine_gm.load_policy(trained.path)
    export.write(policy, tmp_path)
    converter = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path))
    with pytest.warns(UserWarning, match="deprecated"):
        lite = tf.lite.Interpreter(model_content=converter.convert())
    policy.act(Inventory().reset(seed=0)[0])
    state = policy.state[None].astype(np.float32)
    first = lite.get_signature_runner("first_stock")(observations=state[:, :-1])
    assert first["stock"][0] == pytest.approx(state[0, -1, 0], rel=1e-4)
    values = lite.get_signature_runner("serving_default")(observations=state)["action_values"]
    np.testing.assert_allclose(values[0], policy.action_values(), 1e-3, 1e-2)


def test_the_cdf_of_an_export_is_the_normal_one():
    z = np.linspace(-12, 12, 2001)
    with numerics.portable():
        np.testing.assert_allclose(
            numerics.normal_cdf(tf.constant(z)), stats.norm.cdf(z), atol=1e-7
        )


def test_the_first_stock_follows_alpha_without_training_again(trained):
    def goal(alpha):
        policy = dopamine_gm.load_policy(
            trained.path, gin_bindings=[f"EpisodeCVaR.alpha = {alpha}"]
        )
        policy.act(Inventory().reset()[0])
        return -policy.state[-1, 0]

    assert goal(0.05) < goal(0.95)


def test_a_trained_policy_keeps_its_axis(trained):
    with pytest.raises(ConfigError, match="stock_width"):
        dopamine_gm.load_policy(trained.path, gin_bindings=["EpisodeCVaR.stock_width = 5"])


def test_a_forgotten_reward_is_refused(trained):
    policy, (observation, _) = trained.policy, Inventory().reset()
    policy.reset()
    policy.act(observation)
    with pytest.raises(ConfigError, match="reward=reward"):
        policy.act(observation)


def test_watch_shows_densities_alone_for_a_task_that_cannot_draw(trained, tmp_path, capsys):
    assert cli.main(["watch", str(trained.path), f"--out={tmp_path}/play.gif"]) == 0
    assert "Wrote 10 steps" in capsys.readouterr().out


@pytest.mark.parametrize("width", slow_but(["wide"], {"wide": ([WIDE],), "one": ([],)}))
@pytest.mark.thorough
def test_it_resumes_inside_an_episode(tmp_path, width):
    bindings = [
        *INVENTORY,
        *averse(),
        *width,
        "Runner.num_iterations = 1",
        "epsilon_decay_period = 1",
    ]
    total = run_for(None, tmp_path / "alone", REPLAY, bindings)
    for rounds in (total - 14, 9, None):
        run_for(rounds, tmp_path / "run", REPLAY, bindings)
    assert runs.outcome(tmp_path / "run") == runs.outcome(tmp_path / "alone")


@pytest.mark.parametrize(
    ("name", "bindings", "message"),
    [
        (REPLAY, ["gamma = 0"], "Set gamma above 0"),
        (REPLAY, ["EpisodeCVaR.stock_width = 0"], "EpisodeCVaR.stock_width"),
        (REPLAY, ["GMDQNAgent.target = @Munchausen()"], "Munchausen adds terms"),
        ("multi_objective/deep_sea_treasure", ["MOGMDQNAgent.risk = @EpisodeCVaR()"], "scalar"),
    ],
)
def test_refusals(tmp_path, name, bindings, message):
    with pytest.raises(ConfigError, match=message):
        runs.build(tmp_path, name, [*averse()[: "multi" not in name], *bindings])


def test_it_cannot_be_put_on_another_policy(tmp_path):
    with pytest.raises(ConfigError, match="needs training"):
        dopamine_gm.load_policy(
            runs.released(tmp_path), gin_bindings=["Policy.risk = @EpisodeCVaR()"]
        )


@pytest.mark.slow
@pytest.mark.learns
@pytest.mark.parametrize("agent", AGENTS)
def test_it_comes_near_the_best_tail_on_bets(tmp_path, agent):
    """No policy that ignores the winnings so far gets over 670."""
    bindings = [*averse(agent), *runs.FORCED]
    run = dopamine_gm.train(tmp_path, f"gin_configs/gymnasium/{agent}.gin", bindings, task=Bets)
    assert best_cvar_of_bets(0.25) == pytest.approx(810, abs=0.5)
    assert exact_cvar_of_bets(run.policy, 0.25) >= 770


@pytest.mark.slow
@pytest.mark.learns
def test_it_does_so_after_one_huge_loss(tmp_path):
    run = dopamine_gm.train(tmp_path, gin_bindings=[*averse(), *runs.FORCED], task=BetsWithATrap)
    assert run.policy.predictor.stock.range[1] > 1e6
    assert exact_cvar_of_bets(run.policy, 0.25) >= 770


@pytest.mark.slow
@pytest.mark.learns
def test_it_does_so_from_a_replay(tmp_path):
    run = dopamine_gm.train(tmp_path, REPLAY, [*averse(), *runs.FORCED], Bets)
    assert exact_cvar_of_bets(run.policy, 0.25) >= 770


PICTURES = ["game = 'tests.risky_tasks:BetsInPictures'", "Torso.convolutions = [(8, 2, 1)]"]
PICTURES += ["stack_size = 2", "GMDQNAgent.forecast = @Forecast()", "Forecast.horizon = 2"]


@pytest.mark.slow
@pytest.mark.learns
@pytest.mark.parametrize("horizon", [1, 3])
def test_it_does_so_from_stacked_images_and_forecasts_what_it_will_win(tmp_path, horizon):
    """Uncut, a forecast of more than one step would also be that of exploration's bolder bets."""
    bindings = [*averse(), *PICTURES, f"update_horizon = {horizon}", *runs.FORCED]
    bindings += ["Forecast.horizon = 4", "Forecast.trace_decay = 0.9"]
    policy = dopamine_gm.train(tmp_path, REPLAY, bindings).policy
    assert exact_cvar_of_bets(policy, 0.25, BetsInPictures.picture) >= 770
    found = evaluation.evaluate(policy, 1000, calibrate=True, num_envs=64)["calibration"]
    assert abs(found["bias"]) < 60


@pytest.mark.thorough
def test_images_stacks_longer_returns_and_a_clock_train_resume_and_export(tmp_path):
    bindings = [*runs.TINY, *averse(), *PICTURES, "update_horizon = 3", "Forecast.clock = True"]
    bindings += ["GMDQNAgent.trace_decay = 0.0", "never_ends = True"]
    agent = runs.run(tmp_path / "alone", REPLAY, bindings).agent
    for rounds in (45, None):
        run_for(rounds, tmp_path / "run", REPLAY, bindings)
    assert runs.outcome(tmp_path / "run") == runs.outcome(tmp_path / "alone")
    assert agent.state()["adam/m/kernel_0"][:, :, -1].any()  # The stock is the last channel.

    # Longer returns are learned at the stocks that were really held: c' = (c + r) / γ.
    steps = agent.buffer.replay.sample(np.random.default_rng(0))
    whole = (steps.lengths == 3) & (steps.ends == 0)
    expected = steps.states[0].stock
    for rewards in steps.rewards.T:
        expected = (expected + rewards) / agent.gamma
    assert whole.any()
    np.testing.assert_allclose(steps.states[3].stock[whole], expected[whole], 1e-5)

    policy = dopamine_gm.load_policy(tmp_path / "run")
    export.write(policy, tmp_path / "export")
    model, first = tf.saved_model.load(str(tmp_path / "export")), BetsInPictures.picture(0)
    policy.act(first)
    assert float(model.first_stock(first[None])[0]) == pytest.approx(policy.state[-1, 0], 1e-4)
    policy.act(BetsInPictures.picture(1), reward=100)
    exported = model.at_step(policy.state[None], [1])
    np.testing.assert_allclose(exported["action_values"][0], policy.action_values(), 1e-3, 1e-2)
    np.testing.assert_allclose(exported["means"][0], policy.returns().means, 1e-3, 1e-2)


@pytest.mark.thorough
def test_the_best_weights_keep_the_stocks_that_they_had(tmp_path):
    runner = runs.run(tmp_path, REPLAY, [*INVENTORY, *averse(), "Runner.num_iterations = 1"])
    before = runner.agent.state()["online/stock/records"].copy()
    runner.agent.predictor().stock.note([1e6], [True])
    runner.history.add({"train": [Episode(1, -1e9)], "eval": []}, 1, 1, 1, None)
    runner.save()
    best = dopamine_gm.load_policy(tmp_path, "best").agent.state()
    np.testing.assert_array_equal(best["online/stock/records"], before)


@gin.configurable
class LowestComponent:
    def __call__(self, mixture):
        return tf.reduce_min(mixture.means, -1)


@pytest.mark.parametrize(
    ("measure", "best"),
    [("Mean", 1), ("EpisodeCVaR", 2), ("CVaR", 2), ("Expectile", 2), ("LowestComponent", 2)],
)
@pytest.mark.thorough
def test_the_best_weights_are_best_by_the_agents_own_measure(measure, best, tmp_path):
    bindings = [*INVENTORY, "Runner.num_iterations = 1", f"GMDQNAgent.risk = @{measure}()"]
    bindings += ["Expectile.alpha = 0.05", "min_replay_history = 99"]
    runner = runs.run(tmp_path, REPLAY, bindings)
    bias = runner.agent.learner.online.weights["bias_0"]
    for mark, scores in enumerate([[1e5, 9e5], [3e5, 4e5], [2e5, 3e5]], 1):
        bias.assign(tf.fill(bias.shape, float(mark)))
        runner.history.add({"train": [], "eval": [Episode(1, x) for x in scores]}, 1, 1, 1, None)
        runner.save()
    policy = dopamine_gm.load_policy(tmp_path, "best")
    assert policy.iteration == policy.agent.state()["online/bias_0"][0] == best
