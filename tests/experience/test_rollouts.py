"""Learning from rollouts: what an update does, and that the runner and the tools work with it."""

import itertools

import numpy as np
import optax
import pytest
import tensorflow as tf

import dopamine_gm
from dopamine_gm import cli
from dopamine_gm.acting.actor import Actor
from dopamine_gm.acting.state import Outcomes, State
from dopamine_gm.acting.units import Units
from dopamine_gm.agents.gm_dqn import GMDQNAgent
from dopamine_gm.errors import ConfigError, RunError
from dopamine_gm.experience.rollouts import RolloutBuffer, Rollouts
from dopamine_gm.experience.steps import Spec
from dopamine_gm.learning.optimizer import FallingRate
from dopamine_gm.risk import EpisodeCVaR
from tests import runs
from tests.agents.test_learning import on_toy, returns_at
from tests.learning.test_traces import LANES, ROUNDS, SETTINGS, play
from tests.marks import slow_but

BOTH = ("GMDQNAgent", "MMDQNAgent")
ROLLOUTS = [f"{agent}.experience = @Rollouts()" for agent in BOTH]
ROLLOUTS += [f"{agent}.trace_decay = 0.7" for agent in BOTH]
SHORT = [*runs.TINY, "ResumableRunner.num_envs = 4", "Rollouts.steps = 16"]


@pytest.mark.parametrize("jit_compile", [True, False])
def test_one_call_takes_adams_steps_through_every_minibatch_with_fixed_targets(jit_compile):
    settings = {"experience": Rollouts(LANES * ROUNDS, 2), "batch_size": 16, "gradient_clip": 0.3}
    agent = GMDQNAgent(**SETTINGS | settings, jit_compile=jit_compile)
    play(agent, ROUNDS + 1)
    learner, rng = agent.learner, np.random.default_rng(0)
    packed = learner.pack(next(agent.buffer.due(0, rng)), rng)
    (lesson,), minibatches, _ = learner._prepare(tf.constant(packed))
    for epoch in np.reshape(minibatches, (2, -1)):
        assert sorted(epoch) == list(range(LANES * ROUNDS))

    first = weights = {name: each.numpy() for name, each in learner.online.weights.items()}
    adam = optax.chain(optax.clip_by_global_norm(0.3), optax.adam(0.01, eps=0.01 / 32))
    moments = adam.init(weights)
    for rows in minibatches.numpy():
        w = {name: tf.constant(np.asarray(each)) for name, each in weights.items()}
        with tf.GradientTape() as tape:
            tape.watch(w)
            inputs = lesson.states.frames.numpy()[rows].reshape(16, -1) / 0.2
            hidden = tf.nn.relu(inputs @ w["kernel_0"] + w["bias_0"])
            returns = agent.head()(tf.reshape(hidden @ w["kernel_1"] + w["bias_1"], [16, 3, -1]))
            target = lesson.target.map(lambda x, rows=rows: tf.gather(x, rows))
            loss = tf.reduce_mean(
                agent.metric(returns.select(lesson.actions.numpy()[rows]), target)
            )
        gradients = {name: each.numpy() for name, each in tape.gradient(loss, w).items()}
        changes, moments = adam.update(gradients, moments)
        weights = optax.apply_updates(weights, changes)

    learner.update(packed)
    assert int(learner.optimizer.steps) == 6
    for name, each in learner.online.weights.items():
        change = np.linalg.norm(weights[name] - first[name])
        assert np.linalg.norm(each - weights[name]) < 1e-3 * change


@pytest.mark.parametrize(("explored", "weight"), [(0, 1), (1, 16), (8, 5), (40, 1), (48, 1)])
def test_exploring_steps_count_as_much_as_the_others_together(explored, weight):
    spec = Spec(48, 1, (1,), np.float32, weighted=True, num_envs=48, output_shape=(1, 1))
    buffer, actions = RolloutBuffer(spec), (np.arange(48) < explored).astype(int)
    state = State(np.zeros((48, 1, 1)), outputs=np.zeros((48, 1, 1)), best=np.zeros(48))
    for _ in range(2):
        buffer.add(state, actions, Outcomes([0.0] * 48, [None] * 48, *[[False] * 48] * 2), state)
    (steps,) = buffer.due(0, np.random.default_rng(0))
    expected = np.where(steps.actions[:, 0], weight, 1)
    np.testing.assert_allclose(steps.weights, expected / expected.mean(), 1e-6)


@pytest.mark.thorough
def test_an_update_leaves_out_the_shape_of_steps_that_have_no_emphasis():
    def change(value_weight, emphasis):
        rollouts = Rollouts(LANES * ROUNDS, 1, balances_exploration=True)
        agent = GMDQNAgent(**SETTINGS | {"experience": rollouts}, value_weight=value_weight)
        play(agent, ROUNDS + 1)
        rng, before = np.random.default_rng(0), agent.state()["online/kernel_0"]
        steps = next(agent.buffer.due(0, rng))
        agent.learner.update(
            agent.learner.pack(steps._replace(weights=emphasis * steps.weights), rng)
        )
        return np.abs(agent.state()["online/kernel_0"] - before).max()

    assert change(value_weight=0.0, emphasis=0) == 0 < change(value_weight=1.0, emphasis=0)


@pytest.mark.thorough
def test_the_agent_is_the_average_of_its_later_weights():
    size = LANES * ROUNDS
    agent = GMDQNAgent(**SETTINGS | {"experience": Rollouts(size, 1, average_after=2 * size)})
    play(agent, ROUNDS + 1)
    learner, rng = agent.learner, np.random.default_rng(0)
    packed = learner.pack(next(agent.buffer.due(0, rng)), rng)
    averages, latest = [], []
    for _ in range(12):
        learner.update(packed)
        averages.append(agent.state()["online/kernel_0"])
        latest.append(agent.state()["latest/kernel_0"])
    # Update n after the start counts n + 9 times, and all before it count 1 + 2 + ... + 9 times.
    expected = np.average([averages[1], *latest[2:]], 0, [45, *range(10, 20)])
    np.testing.assert_allclose(averages[-1], expected, atol=1e-6)
    assert np.abs(latest[-1] - expected).max() > 1e-2


def test_targets_come_from_the_average_only_in_the_middle_of_a_run():
    size = LANES * ROUNDS
    agent = GMDQNAgent(**SETTINGS | {"experience": Rollouts(size, 1, average_after=200 * size)})
    predictor = agent.predictor()
    # Every output of the average is then 1, and every one of the latest weights is 2.
    for network, value in ((predictor.network, 1), (predictor.learned, 2)):
        network.last.head.kernel.assign(0 * network.last.head.kernel)
        network.last.head.bias.assign(0 * network.last.head.bias + value)
    for rollouts, expected in ((0, 2), (99, 2), (100, 1), (199, 1), (200, 2), (999, 2)):
        agent.schedule.steps = rollouts * size
        agent.buffer = RolloutBuffer(agent.learner.spec)
        play(agent, ROUNDS + 1)
        (steps,) = agent.buffer.due(agent.schedule.steps, np.random.default_rng(0))
        assert set(steps.on_policy().states[1].outputs.ravel()) == {expected}


@pytest.mark.parametrize(
    ("epsilon", "expected"), [(0.2, [0, 0.2, 0.4]), (0.9, [0.8, 0.9, 1]), (0.3, [0.3])]
)
def test_spread_lanes_explore_evenly_around_epsilon(epsilon, expected):
    count = len(expected)
    actor = Actor((1,), np.float32, 1, 1000, persistence=0.5)
    actor.see(np.zeros((count, 1)), [True] * count)
    actions = [actor.choose(lambda _: np.full(count, -1), epsilon, True) for _ in range(20_000)]
    np.testing.assert_allclose(np.mean(np.array(actions) >= 0, 0), expected, atol=0.02)


@pytest.mark.parametrize("persistence", [0, 0.7])
def test_repeats_leave_the_share_of_random_actions_as_it_is(persistence):
    actor = Actor((1,), np.float32, 1, 1000, persistence=persistence)
    actor.see(np.zeros((100, 1)), [True] * 100)
    actions = np.array([actor.choose(lambda _: np.full(100, -1), 0.2) for _ in range(500)])
    is_random = actions >= 0
    assert is_random.mean() == pytest.approx(0.2, abs=0.015)
    repeats = (actions[1:] == actions[:-1])[is_random[:-1]]
    assert repeats.mean() == pytest.approx(persistence, abs=0.02)


def test_after_their_period_random_actions_still_come_together_but_are_drawn_anew():
    given = {"epsilon_persistence": 0.9, "epsilon_repeat_period": 100, "epsilon_eval": 0.5}
    agent = GMDQNAgent(**SETTINGS | given | {"num_actions": 200, "eval_mode": True})
    seen = np.zeros((50, *agent.observation_shape), agent.observation_dtype)
    for agent.schedule.steps, chance in [(99, 0.9), (100, 0)]:
        actions = np.array([agent.act(seen, [False] * 50) for _ in range(100)])
        is_random = actions != np.bincount(actions.ravel()).argmax()
        assert is_random[1:][is_random[:-1]].mean() == pytest.approx(0.9, abs=0.04)
        is_same = (actions[1:] == actions[:-1])[is_random[:-1]]
        assert is_same.mean() == pytest.approx(chance, abs=0.04)


@pytest.mark.parametrize(
    ("length", "more", "late"),
    [
        *[(4, {}, 0.5), (10, {}, 0.3), (40, {}, 0.1), (10, {"risk": EpisodeCVaR()}, 0.1)],
        (10, {"epsilon_rises_after": 4000}, 0.3),
        (10, {"epsilon_rises_after": 14_000}, 0.15),  # for the last quarter of the late steps
    ],
)
@pytest.mark.thorough
def test_short_episodes_explore_more_once_the_units_have_settled(length, more, late):
    given = {"epsilon_fn": lambda *_: 0.1, "epsilon_per_episode": 3, "num_actions": 200}
    given |= {"units": Units(follow_steps=8000), "num_envs": 100, "min_replay_history": 10**5}
    agent = GMDQNAgent(**SETTINGS | given | more | {"replay_capacity": 2 * 10**5})
    seen, shares = np.zeros((100, 5), np.float32), []
    for step in range(160):
        times = (step + np.arange(100)) % length
        actions, ends = agent.act(seen, (times == 0) | (step == 0)), times == length - 1
        agent.observe(Outcomes(np.zeros(100), seen, ends, ends))
        agent._predictor.scaling.settle()
        agent.schedule.steps += 100
        shares.append(np.mean(actions != np.bincount(actions).argmax()))
    assert np.mean(shares[:80]) == pytest.approx(0.1, abs=0.02)
    assert np.mean(shares[80:]) == pytest.approx(late, abs=0.02)


def test_every_step_is_learned_from_once():
    agent = GMDQNAgent(**SETTINGS | {"experience": Rollouts(8), "batch_size": 4})
    learned, observe = [], agent.observe

    def observe_and_collect(outcomes):
        observe(outcomes)
        for steps in agent.buffer.due(0, None):
            learned.extend(steps.states[0].frames)

    agent.observe = observe_and_collect
    lanes = play(agent, 11)
    np.testing.assert_array_equal(
        learned, [x.state for row in list(zip(*lanes, strict=True))[:10] for x in row]
    )
    assert not any(name.startswith(("replay/", "target/")) for name in agent.state())


def test_under_dopamines_runner_a_step_with_no_known_outcome_is_left_out():
    """That runner does not say what was seen at a time-out."""
    agent = GMDQNAgent(
        **SETTINGS | {"experience": Rollouts(8), "batch_size": 4, "num_envs": 1}, cut_traces=False
    )
    agent.learn = lambda: None
    for first in (1, 4, 7):
        agent.begin_episode(np.full(5, first))
        for number in (first + 1, first + 2):
            agent.step(1.0, np.full(5, number))
        agent.end_episode(100.0, terminal=False)
    (steps,) = agent.buffer.due(0, np.random.default_rng(0))
    lengths = dict(zip(steps.states[0].frames[:, 0, -1], steps.lengths, strict=True))
    assert lengths == {1: 2, 2: 1, 4: 2, 5: 1, 7: 2, 8: 1}
    assert (steps.rewards.max(), steps.ends.any(), len(steps.actions)) == (1, False, 8)


@pytest.mark.learns
@pytest.mark.parametrize("agent", slow_but(["gm_dqn"], ["gm_dqn", "mmdqn"]))
@pytest.mark.thorough
def test_exploration_reaches_the_forecast_only_through_uncut_traces(tmp_path, agent):
    """Every step pays its action, 0 or 1. The policy earns 10, and the random play 5."""
    bindings = [*ROLLOUTS, "game = 'tests.tasks:Plain-v0'", "gamma = 1.0", "Rollouts.steps = 128"]
    bindings += ["ResumableRunner.num_envs = 16", "Runner.training_steps = 16000"]
    bindings += [
        "learning_rate = @FallingRate()",
        "FallingRate.first = 0.01",
        "Torso.input_scale = 3.0",
    ]
    bindings += ["FallingRate.steps = 16000", "batch_size = 32"]
    found = {}
    for cuts in (True, False):
        cutting = [f"{name}.cut_traces = {cuts}" for name in BOTH]
        runner = on_toy(tmp_path / f"{cuts}", agent, "Chain", *bindings, *cutting)
        found[cuts] = runner.agent.returns(np.zeros((1, 3, 1), np.float32))[0][1]
    assert float(found[True].mean()) == pytest.approx(10, abs=0.3)
    assert float(found[True].quantile(0.1)) > 9.2
    # The step after the first is random with the chance λ, the next with λ², and so on.
    assert float(found[False].mean()) < 8


@pytest.mark.learns
@pytest.mark.parametrize("agent", slow_but(["mmdqn"], ["gm_dqn", "mmdqn"]))
@pytest.mark.thorough
def test_it_recovers_both_modes_and_their_weights(tmp_path, agent):
    bindings = [*ROLLOUTS, "ResumableRunner.num_envs = 64", "Runner.training_steps = 40000"]
    bindings += ["learning_rate = @FallingRate()", "FallingRate.first = 0.01", "batch_size = 64"]
    bindings += ["FallingRate.steps = 40000", "MMD.kernel = @Energy()"]
    learned = returns_at(on_toy(tmp_path, agent, "Bimodal", *bindings), 0)[0]
    np.testing.assert_allclose([learned.cdf(x) for x in (-0.9, 0.9)], 0.3, atol=0.05)
    np.testing.assert_allclose([learned.quantile(x) for x in (0.15, 0.65)], [-1.8, 1.8], atol=0.1)


SUITES = {
    "minatar": ("minatar/gm_dqn_fast", ["game = 'Seaquest'"]),
    "minatar_mmdqn": ("minatar/mmdqn_fast", []),
    "pqn": ("minatar/pqn", []),
    "atari": ("atari/gm_dqn_fast", []),
    "atari_mmdqn": ("atari/mmdqn_fast", ["AtariEnvironment.terminal_on_life_loss = True"]),
    "gymnasium": ("gymnasium/mmdqn_replay", ROLLOUTS),
    "stock": ("gymnasium/gm_dqn", [*ROLLOUTS, "GMDQNAgent.risk = @EpisodeCVaR()"]),
    "keras": (
        "cartpole/gm_dqn",
        [*ROLLOUTS, "import tests.parts", "GMDQNAgent.network = @with_state"],
    ),
    "vectors": ("multi_objective/deep_sea_treasure", ["MOGMDQNAgent.experience = @Rollouts()"]),
}


@pytest.mark.parametrize(("name", "bindings"), slow_but(["minatar"], SUITES))
@pytest.mark.thorough
def test_the_train_command_resumes_exactly_and_the_tools_work(tmp_path, name, bindings):
    bindings = [*bindings, *SHORT, "ResumableRunner.evaluation_episodes = 2", "gamma = 0.5"]
    runs.run(tmp_path / "alone", name, bindings)
    runs.run(run := tmp_path / "run", name, [*bindings, "Runner.num_iterations = 1"])
    assert "where their episodes stood" in runs.train(run, name, bindings)
    assert runs.outcome(run) == runs.outcome(tmp_path / "alone")

    assert cli.main(["evaluate", str(run), "--episodes=2"]) == 0
    assert cli.main(["watch", str(run), f"--out={tmp_path}/play.gif"]) == 0
    assert cli.main(["export", str(run), f"--out={tmp_path}/model"]) == 0
    policy, model = dopamine_gm.load_policy(run), tf.saved_model.load(tmp_path / "model")
    if not policy.agent.predictor().stock:
        seen = policy.environment.reset()
        policy.act(seen)
        states = policy._player.actor.states
        # CartPole does not show the time, so a call that is given none has to guess it.
        exported = model.at_step(states, [0]) if "gymnasium" in name else model(states)
        expected = policy._player.latest.values
        np.testing.assert_allclose(exported["action_values"], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["minatar/gm_dqn_fast", "atari/mmdqn_fast"])
def test_one_number_sets_the_length_and_both_schedules(tmp_path, name):
    runner = runs.build(tmp_path, name, ["total_steps = 6400000", "batch_size = 256"])
    agent, settings = runner.agent, runner.settings
    assert settings.num_iterations * settings.training_steps == 6_400_000
    shorter = runs.build(tmp_path, name, ["total_steps = 640000"]).agent
    assert agent.epsilon_decay_period == 10 * shorter.epsilon_decay_period
    updates = agent.learner.optimizer.adam.learning_rate.updates
    assert updates == 6_400_000 / agent.experience.steps * agent.learner.descents


def test_a_rate_that_rises_first():
    rate = FallingRate(0.1, 0.02, updates=8, rise=0.5)
    expected = [0.025, 0.045, 0.06, 0.07, 0.06, 0.05, 0.04, 0.03, 0.02, 0.02]
    np.testing.assert_allclose([rate(done) for done in range(10)], expected)


@pytest.mark.thorough
def test_a_divergence_stops_it_and_names_the_rollout(tmp_path):
    runner = runs.build(tmp_path, "cartpole/gm_dqn", [*ROLLOUTS, *SHORT])
    update, calls = runner.agent.learner.update, itertools.count(1)

    def spoil_the_second(packed):
        if next(calls) == 2:
            runner.agent.learner.online.weights["bias_0"].assign_add(
                tf.fill([runner.agent.torso.hidden_units[0]], np.inf)
            )
        update(packed)

    runner.agent.learner.update = spoil_the_second
    with pytest.raises(RunError, match=r"not finite at training step 3[26]"):
        runner.run_experiment()
    assert not runner.folder.has_checkpoint()


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        (["GMDQNAgent.experience = @Rollouts"], r"experience must be.*@Rollouts\(\)"),
        (["GMDQNAgent.target = @Double()"], "Double.* has no meaning with Rollouts"),
        (["GMDQNAgent.replay_scheme = 'prioritized'"], "replay_scheme has no meaning"),
        (
            ["ResumableRunner.num_envs = 3"],
            r"Rollouts.steps \(1,024\) must be a multiple of num_envs",
        ),
        (["batch_size = 100"], "must be a multiple of batch_size"),
        (["Rollouts.epochs = 0"], "Rollouts.epochs must be"),
        (["Rollouts.steps = 65536"], "Rollouts.steps is 65,536, and .* the limit is"),
    ],
)
def test_refusals(tmp_path, bindings, message):
    with pytest.raises(ConfigError, match=message):
        runs.build(tmp_path, "atari/gm_dqn", [*ROLLOUTS, *bindings])
