"""Each optional part and each added baseline, under the real runner."""

import json

import jax
import numpy as np
import pytest
import tensorflow as tf

import dopamine_gm
from dopamine_gm import cli, metrics
from dopamine_gm.agents.gm_dqn import GMDQNAgent, MOGMDQNAgent
from dopamine_gm.agents.mmdqn import MMDQNAgent
from dopamine_gm.errors import ConfigError
from dopamine_gm.learning import targets
from dopamine_gm.networks.base import Inputs
from dopamine_gm.networks.forecast import Forecast
from dopamine_gm.networks.heads import CategoricalHead
from dopamine_gm.networks.torso import Torso
from dopamine_gm.plugin import baseline_networks
from tests import runs
from tests.agents.test_learning import TOY, returns_at
from tests.learning.test_learner import (
    SMALL,
    assert_same_steps,
    batches,
    filled,
    stretches,
    weights_of,
)
from tests.marks import slow_but
from tests.parts import PARTS, with_state

CORNERS = [
    *TOY,
    "game = 'tests.tasks:Corners-v0'",
    "Torso.convolutions = [(4, 3, 2)]",
    "Runner.training_steps = 1200",
    "Runner.evaluation_steps = 80",
    "MMDQNAgent.num_particles = 20",
    "JaxQuantileAgent.num_atoms = 20",
    "JaxRainbowAgent.vmax = 5",
    "gamma = 0.5",
]
CHAIN = [*TOY, "game = 'dopamine_gm/Chain-v0'", "Runner.training_steps = 2500"]
MUNCHAUSEN = "GMDQNAgent.target = @Munchausen()"
FORECAST = ["GMDQNAgent.forecast = @Forecast()", "Forecast.horizon = 1"]


@pytest.mark.learns
@pytest.mark.parametrize(
    ("agent", "method", "bindings"), slow_but(["mmdqn-munchausen", "dqn"], PARTS)
)
@pytest.mark.thorough
def test_it_learns_and_is_named_evaluated_and_exported(tmp_path, agent, method, bindings, capsys):
    run, model = str(tmp_path / "run"), str(tmp_path / "model")
    runner = runs.run(run, f"cartpole/{agent}", [*CORNERS, *bindings])
    assert runner.history.scores[-1]["eval_return"] == 4
    capsys.readouterr()
    assert cli.main(["evaluate", run, "--episodes=5", "--calibration", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["method"], result["mean"]) == (method, 4)
    assert ("caveat" in result) == (method == "DQN" or "Munchausen" in method)

    assert cli.main(["export", run, f"--out={model}"]) == 0
    pictures = np.kron(np.eye(4, dtype="f").reshape(4, 2, 2), np.ones((3, 3), "f"))
    chosen = tf.saved_model.load(model)(pictures[..., None])["action"]
    np.testing.assert_equal(chosen.numpy(), range(4))


@pytest.mark.parametrize(("agent", "method", "bindings"), slow_but([], PARTS))
def test_it_trains_on_atari_and_is_watched(tmp_path, agent, method, bindings):
    run = tmp_path / "run"
    runner = runs.build(run, f"atari/{agent}", [*runs.TINY, "Runner.num_iterations = 1", *bindings])
    before = {name: x.copy() for name, x in runner.agent.state().items() if "online/" in name}
    runner.run_experiment()
    after = runner.agent.state()
    assert all((after[name] != x).any() for name, x in before.items() if "kernel" in name)
    if method in ("DQN", "C51", "Rainbow") or "Forecast" in method:
        assert cli.main(["watch", str(run), "--steps=3", f"--out={tmp_path / 'play.gif'}"]) == 0


@pytest.mark.parametrize(
    ("agent", "method", "bindings"),
    slow_but(["gm_dqn-prioritized"], PARTS),
)
@pytest.mark.thorough
def test_it_resumes_to_identical_weights(tmp_path, agent, method, bindings):
    small = [
        *runs.TINY,
        "update_period = 1",
        "Torso.hidden_units = [8]",
        "Runner.num_iterations = 3",
    ]
    runs.run(tmp_path / "alone", f"minatar/{agent}", [*small, *bindings])
    for length in (2, 3):
        longer = f"Runner.num_iterations = {length}"
        runs.run(tmp_path / "resumed", f"minatar/{agent}", [*small, *bindings, longer])
    assert runs.outcome(tmp_path / "resumed") == runs.outcome(tmp_path / "alone")


@pytest.mark.slow
@pytest.mark.learns
@pytest.mark.parametrize(("agent", "owner"), [("gm_dqn", "GMDQNAgent"), ("mmdqn", "MMDQNAgent")])
def test_double_removes_most_of_the_maximisation_bias(tmp_path, agent, owner):
    """Every value is 0. The noise is that of small batches: the replay has 1,000 pulls an arm."""
    arms = [*TOY, "game = 'tests.tasks:NoisyArms-v0'", "MMDQNAgent.num_particles = 8"]
    arms += ["min_replay_history = 29990", "Runner.training_steps = 30000", "batch_size = 8"]
    arms += ["learning_rate = 0.02", "target_update_period = 400"]
    bias = {"Greedy": [], "Double": []}
    for target, found in bias.items():
        for seed in range(2):
            bindings = [*arms, f"{owner}.target = @{target}()", f"seed = {seed}"]
            runner = runs.run(tmp_path / f"{target}{seed}", f"cartpole/{agent}", bindings)
            runner.agent.eval_mode = False
            for step in range(16_000):
                runner.agent.learn()
                if step > 4000 and step % 100 == 0:
                    found.append(np.mean(returns_at(runner, 0).mean()))
    assert np.mean(bias["Greedy"]) > 0.15
    assert abs(np.mean(bias["Double"])) < np.mean(bias["Greedy"]) / 2


@pytest.mark.learns
@pytest.mark.thorough
def test_the_tools_show_the_forecast_and_act_by_the_first_head(tmp_path, capsys):
    run, model = str(tmp_path / "run"), str(tmp_path / "model")
    runs.run(run, "cartpole/gm_dqn", [*CHAIN, MUNCHAUSEN, *FORECAST])
    policy = dopamine_gm.load_policy(run)
    policy.act(policy.environment.reset())
    np.testing.assert_allclose(policy.returns().mean(), [0.3, 0.81], atol=0.05)
    # Munchausen widens the gap between actions.
    assert policy.action_values()[0] < 0
    assert cli.main(["export", run, f"--out={model}"]) == 0
    exported = tf.saved_model.load(model)(policy.state[None])
    np.testing.assert_allclose(exported["means"][0], policy.returns().means, atol=1e-5)
    np.testing.assert_allclose(exported["action_values"][0], policy.action_values(), atol=1e-5)

    averse = dopamine_gm.load_policy(run, gin_bindings=["Policy.risk = @CVaR()"])
    averse.act(averse.environment.reset())
    np.testing.assert_allclose(averse.action_values(), averse.risk(policy.returns()), atol=1e-5)
    assert "not those of the return" not in capsys.readouterr().err


@pytest.mark.thorough
def test_without_a_forecast_the_tools_say_what_munchausen_learns(tmp_path, capsys):
    run = str(tmp_path / "run")
    runs.run(run, "cartpole/gm_dqn", [*runs.TINY, MUNCHAUSEN])
    policy = dopamine_gm.load_policy(run)
    policy.act(policy.environment.reset())
    assert "Munchausen's" not in capsys.readouterr().err
    policy.returns(), policy.returns()
    assert capsys.readouterr().err.count("not those of the return") == 1
    assert cli.main(["export", run, f"--out={tmp_path / 'model'}"]) == 0
    assert "@Forecast()" in json.loads((tmp_path / "model/policy.json").read_text())["caveat"]
    with pytest.raises(ConfigError, match="no returns to measure"):
        dopamine_gm.load_policy(run, gin_bindings=["Policy.risk = @CVaR()"])


EVERYTHING = {
    "forecast": Forecast(3, clock=True),
    "replay_scheme": "prioritized",
    "torso": Torso([(4, 3, 2)], [16], 255, padding="valid", layer_norm=True, dueling=True),
}
COMBINATIONS = {
    "mixture": (GMDQNAgent, EVERYTHING | {"target": targets.Munchausen()}),
    "particles": (MMDQNAgent, EVERYTHING | {"target": targets.Munchausen(), "num_particles": 8}),
    "atoms": (
        GMDQNAgent,
        EVERYTHING | {"target": targets.Munchausen(), "representation": CategoricalHead(9)},
    ),
    "vectors": (MOGMDQNAgent, EVERYTHING | {"target": targets.Double(), "num_objectives": 2}),
    "hidden_outside": (GMDQNAgent, EVERYTHING | {"target": targets.Double(), "jit_hidden": False}),
}


@pytest.mark.parametrize(("kind", "arguments"), slow_but(["mixture"], COMBINATIONS))
@pytest.mark.thorough
def test_one_xla_program_takes_the_same_steps_as_the_split_network(kind, arguments):
    agents = [filled(kind, **arguments, jit_compile=jit) for jit in (False, True)]
    start = weights_of(agents[0])
    for agent in agents:
        for batch in batches(agent, 3):
            agent.learner.update(batch)
    assert_same_steps(start, *map(weights_of, agents), 2e-3)


@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.thorough
def test_only_an_update_moves_a_keras_networks_own_state(jit_compile):
    agent = filled(GMDQNAgent, network=with_state, target=targets.Double(), jit_compile=jit_compile)
    (packed,), (_, dense, norm, *_) = batches(agent, 1), agent.learner.online.model.layers
    states = stretches(agent, 1)[0].states[0].frames
    expected = 0.1 * np.mean(dense(states.reshape(8, -1) / 255), 0)
    before = agent.state()
    agent.learner.measure(packed), agent.returns(states)
    np.testing.assert_equal(agent.state(), before)
    agent.learner.update(packed)
    np.testing.assert_allclose(norm.moving_mean, expected, atol=1e-5)
    frozen = {name: x for name, x in agent.state().items() if name.startswith("target/")}
    np.testing.assert_equal(frozen, {name: before[name] for name in frozen})
    agent.learner.sync_target()
    np.testing.assert_allclose(
        agent.learner.target(Inputs(states)), agent.learner.online(Inputs(states))
    )


def test_gin_configures_a_keras_class_and_its_layers(tmp_path):
    bindings = ["import tests.parts", "GMDQNAgent.network = @Outer", "Outer.copies = 2"]
    agent = runs.build(tmp_path, "cartpole/gm_dqn", [*bindings, "Inner.width = 7"]).agent
    assert agent.learner.online.last.head.kernel.shape[0] == 14


def test_the_torsos_options_give_the_bundled_agents_the_same_network():
    agent = filled(MMDQNAgent, torso=EVERYTHING["torso"], num_particles=5)
    rng, ours = np.random.default_rng(0), agent.learner.online
    for weight in ours.weights.values():
        weight.assign_add(rng.normal(0, 0.1, weight.shape).astype("f"))
    w = {name: weight.numpy() for name, weight in ours.weights.items()}
    layers = {"Conv_0": 0, "Dense_0": 1, "Dense_1": 2, "Dense_2": "state"}
    weights = {n: {"kernel": w[f"kernel_{i}"], "bias": w[f"bias_{i}"]} for n, i in layers.items()}
    weights["LayerNorm_0"] = {"scale": w["gain_1"], "bias": w["offset_1"]}
    theirs = baseline_networks.QuantileNetwork(3, **vars(agent.torso), num_atoms=5)
    states = rng.integers(0, 256, (4, 6, 6, 2), np.uint8)
    expected = jax.vmap(lambda state: theirs.apply({"params": weights}, state).logits)(states)
    np.testing.assert_allclose(ours(Inputs(states)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "bindings", "message"),
    [
        ("cartpole/gm_dqn", [MUNCHAUSEN, "GMDQNAgent.risk = @CVaR()"], "@Greedy.. or @Double"),
        ("multi_objective/deep_sea_treasure", [f"MO{MUNCHAUSEN}"], "vector rewards"),
        ("cartpole/gm_dqn", ["GMDQNAgent.metric = @QuantileHuber()"], "no meaning for Gaussian"),
        ("cartpole/mmdqn", ["MMDQNAgent.metric = @KullbackLeibler()"], "no meaning for Particles"),
        ("cartpole/gm_dqn", ["GMDQNAgent.replay_scheme = 'prioritised'"], "prioritized"),
        ("cartpole/gm_dqn", ["GMDQNAgent.network = @Impala"], "cannot take this task's inputs"),
        ("minatar/gm_dqn", ["GMDQNAgent.network = @Impala()"], "without parentheses"),
        ("minatar/gm_dqn", ["GMDQNAgent.network = @Impala", "Torso.layer_norm = True"], "only to"),
        ("minatar/dqn", ["Torso.convolutions = [(4, 11, 1)]", "Torso.padding = 'valid'"], "fit"),
        ("atari/dqn", ["JaxDQNAgent.network = @NatureDQNNetwork", "Torso.dueling = True"], "apply"),
        ("cartpole/c51", ["JaxRainbowAgent.vmin = 200"], "JaxRainbowAgent.vmax"),
        ("cartpole/gm_dqn", [FORECAST[0], "Forecast.horizon = 999"], "min_replay_history"),
    ],
)
def test_what_has_no_meaning_is_refused(tmp_path, name, bindings, message):
    with pytest.raises(ConfigError, match=message):
        runs.build(tmp_path, name, bindings)


def test_mixtures_and_atoms_do_not_share_every_metric():
    with pytest.raises(ConfigError, match="no meaning for Categorical"):
        GMDQNAgent(**SMALL, representation=CategoricalHead(), metric=metrics.JensenTsallis())


@pytest.mark.thorough
def test_weights_never_load_into_another_network(tmp_path):
    keras_run, plain_run = tmp_path / "keras", tmp_path / "plain"
    untrained = [*runs.TINY, "Runner.num_iterations = 1", "Runner.training_steps = 1"]
    runs.run(keras_run, "cartpole/gm_dqn", [*untrained, *PARTS["gm_dqn-keras"][2]])
    runner = runs.run(plain_run, "cartpole/gm_dqn", [*untrained, "Torso.layer_norm = True"])
    for run, binding, message in [
        (keras_run, "with_state.activation = 'tanh'", "with_state is not the network"),
        (keras_run, "GMDQNAgent.network = None", "another network's"),
        (plain_run, "Torso.layer_norm = False", "True in the run, False now"),
        (plain_run, "Torso.input_scale = 2", "another network's"),
    ]:
        with pytest.raises(ConfigError, match=message):
            dopamine_gm.load_policy(run, gin_bindings=[binding])
    with pytest.raises(ConfigError, match="another network's"):
        runs.build(tmp_path, "cartpole/gm_dqn").agent.unbundle("", 0, runner.agent.state())
