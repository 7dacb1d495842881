import itertools
import re

import jax
import numpy as np
import optax
import pytest
import tensorflow as tf
from dopamine.jax import networks as dopamine_networks
from dopamine.jax.agents.dqn import dqn_agent

from dopamine_gm import ground_costs, kernels, metrics, risk
from dopamine_gm.agents.gm_dqn import GMDQNAgent, MOGMDQNAgent
from dopamine_gm.agents.mmdqn import MMDQNAgent
from dopamine_gm.errors import ConfigError, RunError
from dopamine_gm.learning import schedule, update_rules
from dopamine_gm.learning.optimizer import Adam, FallingRate, Optimizer, RisingClip
from dopamine_gm.networks.base import Inputs
from dopamine_gm.networks.torso import Torso
from dopamine_gm.plugin import baseline_networks
from tests.experience.test_replay import plain
from tests.marks import slow_but
from tests.maths import METRICS

SMALL = {
    "num_actions": 3,
    "observation_shape": (6, 6),
    "stack_size": 2,
    "torso": Torso([(4, 3, 2)], [16], 255),
    "batch_size": 8,
    "replay_capacity": 200,
    "min_replay_history": 20,
    "optimizer": Adam(learning_rate=0.01),
}
TWO = {"num_objectives": 2}
SA = update_rules.StochasticApproximation(0.3)


def filled(kind, **arguments):
    agent, rng = kind(**SMALL | arguments), np.random.default_rng(0)
    for _ in range(100):
        frame = rng.integers(0, 256, agent.observation_shape)
        agent.buffer.replay.add(
            frame, rng.integers(3), rng.normal(size=agent.reward_shape), rng.random() < 0.2
        )
    return agent


def stretches(agent, count):
    return [agent.buffer.replay.sample(np.random.default_rng(seed)) for seed in range(count)]


def batches(agent, count):
    return [agent.learner.pack(x, np.random.default_rng(0)) for x in stretches(agent, count)]


def traced_update(agent):
    return agent.learner.compiled_update.program(
        agent.learner.pack(agent.learner.spec.blank(), None)
    ).traced


def weights_of(agent):
    return [weight.numpy() for weight in agent.learner.online.weights.values()]


def assert_same_steps(start, ours, theirs, tolerance):
    """Each layer's whole change agrees, to a share of its size."""
    for before, mine, other in zip(start, ours, theirs, strict=True):
        assert np.linalg.norm(mine - other) < tolerance * np.linalg.norm(other - before)


def plain_updates(agent, count):
    """The algorithm written straight out: plain ops, the metric itself, and Optax's Adam."""

    def returns(weights, states):
        x = states.astype(np.float32) / 255
        x = tf.nn.relu(tf.nn.conv2d(x, weights[0], 2, "SAME") + weights[1])
        x = tf.nn.relu(tf.reshape(x, [len(x), -1]) @ weights[2] + weights[3])
        return agent.head()(tf.reshape(x @ weights[4] + weights[5], [len(x), 3, -1]))

    weights = target_weights = weights_of(agent)
    optimizer = optax.chain(
        optax.clip_by_global_norm(agent.gradient_clip or np.inf), optax.adam(0.01, eps=0.01 / 32)
    )
    state = optimizer.init(weights)
    for steps in stretches(agent, count):
        batch = plain(steps, agent.gamma)
        next_returns = returns(target_weights, batch.next_states)
        greedy = next_returns.select(np.argmax(agent.predictor().measure(next_returns), -1))
        target = greedy.affine(batch.rewards, batch.discounts)
        if getattr(agent, "update_rule", None) is SA:
            target = returns(weights, batch.states).select(batch.actions).mix(target, 0.3)
        variables = [tf.Variable(weight) for weight in weights]
        with tf.GradientTape() as tape:
            prediction = returns(variables, batch.states).select(batch.actions)
            loss = tf.reduce_mean(agent.metric(prediction, target))
        steps, state = optimizer.update([g.numpy() for g in tape.gradient(loss, variables)], state)
        weights = [np.asarray(weight) for weight in optax.apply_updates(weights, steps)]
    return weights


RISKS = [risk.Mean(), risk.Quantile(0.2), risk.Expectile(0.2), risk.CVaR(0.2), risk.MeanStddev(1.0)]
ON_PARTICLES = [
    metrics.MMD(kernels.Multiquadric()),
    *(
        metrics.MMD(kernel, unbiased=True)
        for kernel in (
            kernels.RBFMixture(),
            kernels.Laplacian(),
            kernels.Unrectified(1.5),
            kernels.Energy(),
        )
    ),
]
# Each metric and each risk measure, with each representation. They do not interact.
CONFIGURATIONS = {
    **{
        f"{name}, {measure}": (GMDQNAgent, {"metric": METRICS[name], "risk": measure})
        for name, measure in zip(METRICS, itertools.cycle(RISKS))
        if name != "multiquadric_h10"
    },
    "cramer, stochastic approximation, clipped": (
        GMDQNAgent,
        {"metric": metrics.Cramer(), "update_rule": SA, "gradient_clip": 0.01},
    ),
    **{
        f"particles, {each}": (MMDQNAgent, {"num_particles": 12, "metric": metric, "risk": each})
        for metric, each in zip(ON_PARTICLES, RISKS, strict=True)
    },
    **{
        f"vector {name}": (MOGMDQNAgent, TWO | {"metric": METRICS[name]})
        for name in ("jt", "rbf", "mw2")
    },
    "vector pareto": (
        MOGMDQNAgent,
        TWO
        | {
            "metric": metrics.MixtureWasserstein(ground_costs.FrobeniusCost()),
            "risk": risk.ParetoDominance(),
        },
    ),
}
QUICK = ["cramer, stochastic approximation, clipped", "particles, Mean()"]


@pytest.mark.parametrize("name", slow_but(QUICK, CONFIGURATIONS.keys()))
def test_one_xla_program_and_the_cpu_path_both_equal_the_plain_update(name):
    kind, arguments = CONFIGURATIONS[name]
    agents = [filled(kind, jit_compile=jit, **arguments) for jit in (True, False)]
    packed, start = batches(agents[0], 2), weights_of(agents[0])
    expected = plain_updates(agents[0], 2)
    for agent in agents:
        for batch in packed:
            agent.learner.update(batch)
        assert_same_steps(start, weights_of(agent), expected, 1e-3)

    update = traced_update(agents[0])
    assert update.function_def.attr["_XlaMustCompile"].b
    assert [spec.dtype for spec in update.structured_input_signature[0]] == [tf.uint8]
    assert [output.shape for output in update.outputs] == [()]


@pytest.mark.parametrize(("size", "padding"), [(3, "same"), (2, "same"), (3, "valid")])
@pytest.mark.thorough
def test_an_unfolded_convolution_takes_the_same_steps_in_the_background(size, padding):
    torso = Torso([(4, size, 1), (3, 3, 1)], [16], 255, padding=padding)
    one, many = (filled(GMDQNAgent, torso=torso, observation_shape=(6, 7)) for _ in range(2))
    one.learner.online._unfolds = one.learner.target._unfolds = False
    packed, start = batches(one, 3), weights_of(one)
    with many.learner.in_background():
        assert not tf.config.experimental.get_synchronous_execution()
        for batch in packed:
            many.learner.update(batch)
        found = weights_of(many)
    assert tf.config.experimental.get_synchronous_execution()
    for batch in packed:
        one.learner.update(batch)
    assert_same_steps(start, found, weights_of(one), 1e-3)
    ops = [[op.type for op in traced_update(a).graph.get_operations()] for a in (one, many)]
    assert [each.count("Conv2D") for each in ops] == [4, 2]


def test_a_falling_rate_equals_optaxs_in_both_libraries():
    rate, weight = FallingRate(0.1, 0.01, 4), tf.Variable([1.0, -2.0])
    expected = [optax.linear_schedule(0.1, 0.01, 4)(count) for count in range(7)]
    np.testing.assert_allclose(rate(jax.numpy.arange(7)), expected, 1e-6)
    optimizer = Optimizer(Adam(rate, epsilon=1e-12), {"weight": weight}, None)
    for _ in expected:
        optimizer.apply({"weight": tf.constant([3.0, -1.0])})
    # Under a constant gradient, each of Adam's steps is the rate.
    np.testing.assert_allclose(weight, [1 - sum(expected), -2 + sum(expected)], 1e-4)


@pytest.mark.parametrize("in_xla", [False, True])
def test_a_rising_clip_holds_and_then_doubles_until_it_lets_all_through(in_xla):
    clip = RisingClip(first=1.0, after=8, doubling=4).paced(steps_per_update=4)
    optimizer = Optimizer(Adam(beta1=0.0), {"weight": tf.Variable([0.0, 0.0])}, clip)
    norms = []
    for _ in range(7):
        optimizer.apply({"weight": tf.constant([3.0, -4.0])}, in_xla)
        norms.append(np.linalg.norm(optimizer.variables["m/weight"]))  # the clipped gradient
    np.testing.assert_allclose(norms, [1, 1, 1, 2, 4, 5, 5], 1e-5)
    assert np.isfinite(clip(tf.constant(1e9)))


def test_the_update_is_the_same_with_the_hidden_layers_outside_xla():
    agent = filled(GMDQNAgent, jit_compile=False, jit_hidden=False)
    packed, start = batches(agent, 2), weights_of(agent)
    expected = plain_updates(agent, 2)
    for batch in packed:
        agent.learner.update(batch)
    assert_same_steps(start, weights_of(agent), expected, 1e-3)
    assert "MatMul" in {op.type for op in traced_update(agent).graph.get_operations()}


@pytest.mark.parametrize(
    ("shape", "convolutions", "is_one_program"),
    [((10, 10), [(16, 3, 1)], True), ((84, 84), [(32, 4, 4), (64, 3, 3)], False), ((9,), [], True)],
)
def test_a_cpu_leaves_heavy_convolutions_to_onednn_though_they_have_few_weights(
    shape, convolutions, is_one_program
):
    torso = Torso(convolutions, [32])
    agent = GMDQNAgent(3, observation_shape=shape, torso=torso, tf_device="/cpu:0")
    assert agent.learner.jit_compile == is_one_program
    assert agent.learner.online.prefers_one_program("GPU")


def test_the_atari_update_is_one_xla_program_without_host_callbacks():
    settings = {"num_actions": 9, "metric": METRICS["mw2"], "risk": risk.Expectile(0.1)}
    update = traced_update(GMDQNAgent(jit_compile=True, gradient_clip=100.0, **settings))
    packed = tf.zeros(update.inputs[0].shape, tf.uint8)
    compiled = tf.function(update, jit_compile=True, autograph=False)
    program = compiled.experimental_get_compiler_ir(packed)("hlo")
    assert "convolution(" in program
    assert not re.search(r"callback|infeed|outfeed| send\(| recv\(", program)


@pytest.mark.thorough
def test_pot_trains_as_the_simplex_does_but_cannot_be_compiled():
    pot = metrics.MixtureWasserstein(solver="pot")
    agents = [filled(GMDQNAgent, metric=metric) for metric in (pot, METRICS["mw2"])]
    start = weights_of(agents[0])
    for agent in agents:
        agent.learner.update(batches(agent, 1)[0])
    assert_same_steps(start, *map(weights_of, agents), 1e-4)
    with pytest.raises(ConfigError, match="XLA cannot compile"):
        GMDQNAgent(**SMALL, metric=pot, jit_compile=True)


@pytest.mark.parametrize("jit_compile", slow_but([False], [True, False]))
def test_bfloat16_keeps_float32_weights_and_nearly_the_same_gradient(jit_compile):
    moments = []
    for precision in ("float32", "bfloat16"):
        agent = filled(GMDQNAgent, precision=precision, jit_compile=jit_compile)
        agent.learner.update(batches(agent, 1)[0])
        state = agent.state()
        assert state["online/kernel_1"].dtype == np.float32
        moments.append(np.concatenate([a.ravel() for n, a in state.items() if "adam/m" in n]))
    # Bfloat16 has 8 bits of precision.
    assert 1e-4 < np.linalg.norm(moments[0] - moments[1]) / np.linalg.norm(moments[0]) < 0.05


@pytest.mark.parametrize("atari", slow_but([False], [True, False]))
def test_the_network_equals_the_bundled_agents_given_its_weights(atari):
    if atari:
        agent, theirs = MMDQNAgent(4), dopamine_networks.QuantileNetwork(4, 200)
    else:
        torso = Torso([(16, 3, 1)], [32, 8], 1.0)
        agent = MMDQNAgent(4, observation_shape=(10, 10, 3), torso=torso)
        theirs = baseline_networks.QuantileNetwork(4, **vars(torso), num_atoms=200)
    state = np.random.default_rng(0).integers(0, 256, (*agent.observation_shape, 4), np.uint8)
    parameters = theirs.init(jax.random.PRNGKey(0), state)
    network = agent.learner.online
    for layer, kernel in zip(parameters["params"].values(), network.kernels, strict=True):
        assert np.std(kernel.numpy()) == pytest.approx(float(layer["kernel"].std()), rel=0.1)
        kernel.assign(np.asarray(layer["kernel"]))
    expected = np.asarray(theirs.apply(parameters, state).logits)
    np.testing.assert_allclose(
        network(Inputs(state[None]))[0], expected, atol=1e-5 * np.abs(expected).max()
    )


def test_nothing_is_traced_twice(tmp_path):
    calls = []

    def counting_risk(p):
        calls.append(p)
        return p.mean()

    agent = filled(
        GMDQNAgent,
        risk=counting_risk,
        epsilon_decay_period=1,
        summary_writer=str(tmp_path),
    )
    agent.epsilon_fn = lambda *_: 0
    agent.begin_episode(np.zeros((6, 6)))
    calls.clear()
    for _ in range(40):
        agent.step(1.0, np.ones((6, 6)))
    assert int(agent.learner.optimizer.steps) == 11
    assert not calls


def test_the_target_network_follows_only_at_its_period():
    agent = filled(GMDQNAgent, target_update_period=8, update_period=4)
    agent.begin_episode(np.zeros((6, 6)))
    in_step = []
    for _ in range(12):
        agent.step(1.0, np.ones((6, 6)))
        state = agent.state()
        in_step.append(np.array_equal(state["online/bias_2"], state["target/bias_2"]))
    assert in_step == [True] * 3 + [False] * 4 + [True] * 4 + [False]


@pytest.mark.parametrize(
    ("ending", "slots", "discount"),
    [({}, 2, 0), ({"terminal": False, "observation": np.ones((6, 6))}, 3, 0.99)],
)
def test_only_a_real_end_is_terminal(ending, slots, discount):
    agent = GMDQNAgent(**SMALL)
    agent.begin_episode(np.zeros((6, 6)))
    agent.step(0.0, np.zeros((6, 6)))
    agent.end_episode(5.0, **ending)
    last = plain(agent.buffer.replay.gather(np.full(8, 1)), agent.gamma)
    assert (agent.buffer.replay.add_count, last.rewards[0]) == (slots, 5)
    assert last.discounts[0] == pytest.approx(discount)


def test_the_risk_measure_picks_the_action():
    for alpha, expected in [(0.05, 0), (0.95, 2)]:
        agent = MMDQNAgent(**SMALL, num_particles=2, risk=risk.Expectile(alpha), epsilon_eval=0)
        agent.learner.online.last.head.bias.assign([0, 0, -1, 2, -9, 9])
        agent.eval_mode = True
        assert agent.begin_episode(np.zeros((6, 6))) == expected


@pytest.mark.parametrize("epsilon", [0.0, 1.0])
def test_a_non_finite_loss_names_its_step_even_if_noticed_later(epsilon):
    agent = filled(GMDQNAgent, epsilon_fn=lambda *_: epsilon)
    agent.begin_episode(np.zeros((6, 6)))
    with pytest.raises(RunError, match="not finite at training step 12"):
        for step in range(1, 30):
            if step == 10:
                agent.learner.target.last.head.bias.assign(np.full(45, np.nan))
            agent.step(0.0, np.zeros((6, 6)))
        agent.state()


@pytest.mark.parametrize("step", [0, 50, 51, 200, 300, 301, 10**6])
def test_epsilon_is_dopamines(step):
    expected = float(dqn_agent.linearly_decaying_epsilon(250, step, 50, 0.01))
    assert schedule.linearly_decaying_epsilon(250, step, 50, 0.01) == pytest.approx(expected)
