"""The λ target, against sums over plain lists of steps."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from dopamine_gm import kernels, losses, metrics, risk
from dopamine_gm.acting.state import Outcomes
from dopamine_gm.acting.units import Units
from dopamine_gm.agents.gm_dqn import GMDQNAgent, MOGMDQNAgent
from dopamine_gm.agents.mmdqn import MMDQNAgent
from dopamine_gm.distributions import GaussianMixture, Particles
from dopamine_gm.doctor import updates
from dopamine_gm.errors import ConfigError
from dopamine_gm.experience.rollouts import Rollouts
from dopamine_gm.learning import targets, traces
from dopamine_gm.learning.optimizer import Adam
from dopamine_gm.learning.traces import Trace
from dopamine_gm.networks.forecast import Forecast
from dopamine_gm.networks.heads import CategoricalHead
from dopamine_gm.networks.torso import Torso
from tests.marks import slow_but

GAMMA, DECAY, LONGEST, LANES, ROUNDS = 0.9, 0.7, 4, 4, 12
SETTINGS = {
    "num_actions": 3,
    "observation_shape": (5,),
    "observation_dtype": np.float32,
    "stack_size": 2,
    "torso": Torso([], [16], 0.2),
    "gamma": GAMMA,
    "trace_decay": DECAY,
    "trace_length": LONGEST,
    "num_envs": LANES,
    "batch_size": LANES * ROUNDS,
    "replay_capacity": 400,
    "min_replay_history": 20,
    "epsilon_fn": lambda *_: 0.5,
    "optimizer": Adam(0.01),
}
ROLLOUTS = {"experience": Rollouts(LANES * ROUNDS, epochs=1)}


@dataclasses.dataclass
class Step:
    state: np.ndarray
    action: int
    reward: float
    following: np.ndarray
    ending: str  # 'none', 'terminal' or 'time'


def play(agent, rounds):
    """Random observations and endings, with no learning. It gives each lane's steps."""
    rng, lanes = np.random.default_rng(1), [[] for _ in range(LANES)]
    seen, starts = np.float32(rng.normal(size=(LANES, 5))), np.ones(LANES, bool)
    before = np.zeros_like(seen)
    for _ in range(rounds):
        actions = agent.act(seen, starts.tolist())
        following = np.float32(rng.normal(size=(LANES, 5)))
        rewards = rng.normal(size=(LANES, *agent.reward_shape))
        endings = rng.choice(["none", "terminal", "time"], LANES, p=[0.76, 0.12, 0.12])
        starts = endings != "none"
        agent.observe(Outcomes(rewards, following, starts, endings == "terminal"))
        states, after = np.stack([before, seen], -1), np.stack([seen, following], -1)
        for lane, *step in zip(lanes, states, actions, rewards, after, endings, strict=True):
            lane.append(Step(*step))
        before = np.where(starts[:, None], 0, seen)
        seen = np.float32(np.where(starts[:, None], rng.normal(size=(LANES, 5)), following))
    return lanes


def best_return(agent, state):
    """By the network written out in NumPy: the best action, and its return as a mixture."""
    w = {name[7:]: x.astype(float) for name, x in agent.state().items() if name[:7] == "online/"}
    hidden = np.maximum(state.ravel() / 0.2 @ w["kernel_0"] + w["bias_0"], 0)
    heads = [
        (hidden @ w[f"kernel_{x}"] + w[f"bias_{x}"]).reshape(3, -1)
        for x in ("1", "forecast")
        if f"bias_{x}" in w
    ]

    def parameters(outputs):
        if isinstance(agent, MMDQNAgent):
            return np.full_like(outputs, 1 / outputs.shape[1]), outputs, 0 * outputs
        logits, means, scales = np.split(outputs, 3, 1)
        return special.softmax(logits, 1), means, np.logaddexp(0, scales) + 0.01

    weights, means, _ = parameters(heads[0])
    best = (weights * means).sum(1).argmax()
    return best, [x[best] for x in parameters(heads[-1])]


def recursive_target(agent, steps, cuts, shortest=1):
    """G = r + γ ((1 - λ) Z(s', a*) + λ G'), as rows of weight, mean and stddev."""
    first, *later = steps
    if first.ending == "terminal":
        return np.array([[1.0, first.reward, 0.0]])
    best, own = best_return(agent, first.following)
    goes_on = later and first.ending == "none" and not (cuts and later[0].action != best)
    share = (1 if shortest > 1 else DECAY) if goes_on else 0
    rows = np.transpose(own) * [1 - share, 1, 1]
    if share:
        rows = np.vstack([rows, recursive_target(agent, later, cuts, shortest - 1) * [share, 1, 1]])
    return rows * [1, GAMMA, GAMMA] + [0, first.reward, 0]


def scalar_return(agent, steps, cuts):
    """Watkins's or Peng's λ-return, backwards from the last step, from the actions' means."""
    stop = next((i + 1 for i, step in enumerate(steps) if step.ending != "none"), len(steps))
    total = next_action = None
    for step in reversed(steps[:stop]):
        best, (weights, means, _) = best_return(agent, step.following)
        value = 0 if step.ending == "terminal" else weights @ means
        if total is not None and (next_action == best or not cuts):
            value += DECAY * (total - value)
        total, next_action = step.reward + GAMMA * value, step.action
    return total


def features(weights, means, stddevs):
    """The characteristic function, which tells distributions apart whatever their form."""
    t = np.linspace(0.1, 6, 12)[:, None]
    return (weights * np.exp(1j * t * means - (t * stddevs) ** 2 / 2)).sum(-1)


def found_and_played(agent):
    """The last term's targets, each with the steps that it may draw on."""
    rng = np.random.default_rng(0)
    if agent.experience:
        lanes = [lane[:ROUNDS] for lane in play(agent, ROUNDS + 1)]
        (steps,) = agent.buffer.due(0, rng)
    else:
        lanes = play(agent, 40)
        steps = agent.buffer.replay.sample(rng)
    pair = agent.learner.pairs(tf.constant(agent.learner.pack(steps, rng)))[-1]
    stretches = {
        x.state.tobytes(): lane[i : i + LONGEST] for lane in lanes for i, x in enumerate(lane)
    }
    played = [stretches[np.asarray(frames).tobytes()] for frames in pair.states.frames]
    assert {"terminal", "time"} < {step.ending for stretch in played for step in stretch}
    return pair.target.as_mixture(), played


@pytest.mark.parametrize("experience", [{}, ROLLOUTS], ids=["replay", "rollouts"])
@pytest.mark.parametrize(
    ("kind", "cuts", "shortest"),
    [
        (GMDQNAgent, True, 1),
        (GMDQNAgent, False, 1),
        (MMDQNAgent, True, 1),
        (GMDQNAgent, True, 2),
        (MMDQNAgent, False, 3),
    ],
)
def test_the_target_equals_the_recursion_and_its_mean_the_scalar_return(
    experience, kind, cuts, shortest
):
    agent = kind(**SETTINGS | experience, cut_traces=cuts, update_horizon=shortest)
    found, played = found_and_played(agent)
    arrays, differences = [x.numpy() for x in found.parameters.values()], 0
    for *ours, mean, steps in zip(*arrays, found.mean(), played, strict=True):
        expected, other = (
            features(*recursive_target(agent, steps, x, shortest).T) for x in (cuts, not cuts)
        )
        np.testing.assert_allclose(features(*ours), expected, atol=2e-4)
        differences += not np.allclose(expected, other)
        if shortest == 1:
            assert float(mean) == pytest.approx(scalar_return(agent, steps, cuts), abs=1e-4)
    assert 5 < differences < len(played)


@pytest.mark.parametrize("experience", [{}, ROLLOUTS], ids=["replay", "rollouts"])
def test_a_forecast_cuts_its_traces_even_if_the_first_head_does_not(experience):
    forecast = Forecast(LONGEST, trace_decay=DECAY)
    agent = GMDQNAgent(**SETTINGS | experience, cut_traces=False, forecast=forecast)
    found, played = found_and_played(agent)
    for *ours, steps in zip(*(x.numpy() for x in found.parameters.values()), played, strict=True):
        expected = features(*recursive_target(agent, steps, cuts=True).T)
        np.testing.assert_allclose(features(*ours), expected, atol=2e-4)


def points_at(horizons, rows):
    """Each horizon's target is a point at its number of steps."""
    return Particles(np.repeat(np.float32(horizons), rows)[:, None])


@given(st.floats(0.01, 1), st.integers(1, 4), st.integers(0, 2**32 - 1))
def test_the_weights_are_geometric_until_the_first_cut(decay, shortest, seed):
    trace = Trace(shortest, decay, shortest + 5)
    count = len(trace.horizons)
    follows = np.random.default_rng(seed).random((count, 8)) < 0.8
    weights = trace.mix(points_at(trace.horizons, 8), follows[:-1].T).weights.numpy()
    for row, on_policy in zip(weights, follows.T, strict=True):
        last = min([*np.flatnonzero(~on_policy), count - 1]) + 1
        expected = [
            (n >= shortest) * (1 - decay) * decay ** max(n - shortest, 0) for n in range(1, last)
        ]
        np.testing.assert_allclose(row[:last], [*expected, 1 - sum(expected)], atol=1e-6)
        assert not row[last:].any()


@pytest.mark.parametrize(("episode_length", "steps"), [(1, 2), (12, 3), (20, 5), (1000, 8)])
def test_a_trace_lasts_its_share_of_an_episode(episode_length, steps):
    trace = Trace(decay=7 / 8, longest=64, share=0.25)
    mixed = trace.mix(points_at(trace.horizons, 1), np.ones((1, 63), bool), float(episode_length))
    assert mixed.mean().numpy() == pytest.approx([steps], rel=1e-3)


@given(st.floats(0.5, 1), st.integers(1, 20), st.integers(0, 44))
def test_a_sparse_trace_rounds_each_horizon_down_to_one_of_its_own(decay, shortest, more):
    whole = Trace(shortest, decay, shortest + more)
    sparse = dataclasses.replace(whole, sparse=True)
    exact, found = (
        x.mix(points_at(x.horizons, 1), np.ones((1, len(x.horizons) - 1), bool)).as_mixture()
        for x in (whole, sparse)
    )
    own = np.searchsorted(sparse.horizons, whole.horizons, "right") - 1
    expected = np.bincount(own, exact.weights.numpy()[0])
    np.testing.assert_allclose(found.weights.numpy()[0], expected, atol=1e-5)
    assert float(found.cdf(shortest - 0.5)[0]) == 0
    assert len(sparse.horizons) <= 24


def mean_horizon(lengths, share):
    """Of the targets in a rollout whose lanes play episodes of those lengths, and earn 1 a step."""
    rounds, lengths = 1024, np.array(lengths)
    settings = SETTINGS | {"gamma": 1.0, "trace_decay": 0.99, "trace_length": 64}
    agent = GMDQNAgent(
        **settings | {"epsilon_fn": lambda *_: 0.0, "batch_size": LANES * rounds},
        experience=Rollouts(LANES * rounds, epochs=1),
        units=Units(follow_steps=10**6),
        sees_step=True,
        trace_share=share,
        trace_samples=3,
    )
    for weight in agent.predictor().network.weights.values():
        weight.assign(0 * weight)  # A target's mean is then its number of steps.
    seen = np.zeros((LANES, 5), np.float32)
    for time in range(rounds + 1):
        agent.act(seen, (time % lengths == 0).tolist())
        ends = (time + 1) % lengths == 0
        agent.observe(Outcomes(np.ones(LANES), seen, ends, ends))
    agent.predictor().scaling.settle()
    (steps,) = agent.buffer.due(0, rng := np.random.default_rng(0))
    pair = agent.learner.pairs(tf.constant(agent.learner.pack(steps, rng)))[0]
    is_far_from_an_end = np.isin(pair.states.step, range(lengths.min(), lengths.max() - 64))
    return pair.target.mean().numpy()[is_far_from_an_end].mean()


def test_short_episodes_do_not_shorten_the_traces_in_long_ones():
    # The mean episode has 15 steps, but three steps in four lie in an episode of 256.
    lengths = [4, 256, 256, 256]
    assert mean_horizon(lengths, share=0.02) == pytest.approx(0.02 * np.mean(lengths), rel=0.05)


def test_rollouts_also_cut_a_forecast_of_a_fixed_number_of_steps():
    agent = GMDQNAgent(**SETTINGS | ROLLOUTS, cut_traces=False, forecast=Forecast(LONGEST))
    found, played = found_and_played(agent)
    assert found.weights.shape[1] == agent.num_components
    for *ours, steps in zip(*(x.numpy() for x in found.parameters.values()), played, strict=True):
        expected = features(*recursive_target(agent, steps, True, shortest=LONGEST).T)
        np.testing.assert_allclose(features(*ours), expected, atol=2e-4)


LINEAR = {
    "multiquadric": metrics.MMD(kernels.Multiquadric()),
    "unbiased": metrics.MMD(kernels.RBFMixture(), unbiased=True),
    "cramer": metrics.Cramer(),
    "quantiles": losses.QuantileHuber(),
    "means": losses.SquaredError(),
}


@pytest.mark.parametrize("metric", LINEAR.values(), ids=LINEAR)
def test_weighted_atoms_pull_particles_as_their_parts_would(metric):
    rng, shares = np.random.default_rng(0), np.array([0.5, 0.0, 0.2, 0.3])
    values, parts = (
        tf.constant(rng.normal(size=(2, 6))),
        [Particles(x) for x in rng.normal(size=(4, 2, 6))],
    )
    mixed = traces.mixture(Particles(np.stack([x.values for x in parts], 1)), tf.constant(shares))

    def gradient(loss, target):
        with tf.GradientTape() as tape:
            tape.watch(values)
            total = loss(Particles(values), target)
        return tape.gradient(total, values).numpy()

    expected = sum(
        share * gradient(metric, part) for share, part in zip(shares, parts, strict=True)
    )
    for loss in (metric, metric.surrogate):
        np.testing.assert_allclose(gradient(loss, mixed), expected, atol=1e-9)


def test_the_squared_error_is_that_of_the_means():
    mixture = GaussianMixture([0.25, 0.75], [-2.0, 2.0], [1.0, 3.0])
    assert float(losses.SquaredError()(mixture, Particles([2.0, 6.0]))) == 4.5


EVERY_PART = {
    **{
        name: (
            kind,
            {k: v for k, v in given.items() if k in ("metric", "representation", "num_objectives")},
        )
        for name, (kind, given) in updates.cases().items()
        if "Atari" not in name and "Rollouts" not in name
    },
    **{
        f"{kind.__name__}-{type(measure).__name__}": (kind, {"risk": measure})
        for kind in (GMDQNAgent, MMDQNAgent)
        for measure in (
            risk.Expectile(),
            risk.CVaR(),
            risk.Quantile(),
            risk.MeanStddev(),
            risk.EpisodeCVaR(),
        )
    },
    "pareto": (MOGMDQNAgent, {"num_objectives": 2, "risk": risk.ParetoDominance(16)}),
    "pot": (GMDQNAgent, {"metric": metrics.MixtureWasserstein(solver="pot")}),
    "atoms": (MMDQNAgent, {"representation": CategoricalHead(11)}),
    "munchausen": (MMDQNAgent, {"target": targets.Munchausen(), "num_particles": 4}),
    "likelihood": (GMDQNAgent, {"likelihood_weight": 0.5}),
}


@pytest.mark.parametrize("experience", [{}, ROLLOUTS], ids=["replay", "rollouts"])
@pytest.mark.parametrize(("kind", "arguments"), slow_but(["munchausen"], EVERY_PART))
@pytest.mark.thorough
def test_every_metric_and_risk_measure_descends_towards_it(experience, kind, arguments):
    agent, rng = (
        kind(**SETTINGS | experience | arguments | {"optimizer": Adam(0.001)}),
        np.random.default_rng(0),
    )
    play(agent, ROUNDS + 1)
    packed = agent.learner.pack(next(agent.buffer.due(0, rng)), rng)
    before = agent.learner.measure(packed)["Loss"]
    for _ in range(10):
        agent.learner.update(packed)
    assert agent.learner.measure(packed)["Loss"] < before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"trace_decay": 1.5}, "trace_decay must be"),
        (
            {"trace_length": 2, "update_horizon": 3},
            "trace_length must be a whole number of at least 3",
        ),
        ({"trace_length": 100}, "the limit is 64. Lower trace_length"),
        ({"forecast": Forecast(100, trace_decay=0.5)}, "Lower Forecast.horizon"),
        ({"trace_length": 30}, "min_replay_history is 20, too small"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ConfigError, match=message):
        GMDQNAgent(**SETTINGS | arguments)


@given(st.floats(0.3, 0.95), st.integers(1, 4))
def test_drawn_horizons_have_the_weights_of_the_whole_mixture(decay, samples):
    rows, whole = 4000, Trace(decay=decay, longest=6)
    parts, is_cut = points_at(whole.horizons, rows), np.arange(rows) % 2 == 0
    follows = ~is_cut[:, None] | (np.arange(5) < 2)
    exact = whole.mix(parts, follows)
    drawn = dataclasses.replace(whole, samples=samples).mix(parts, follows)
    assert drawn.values.shape == (rows, samples)
    for n in whole.horizons:
        for group in (is_cut, ~is_cut):
            found, expected = (x.cdf(n).numpy()[group].mean() for x in (drawn, exact))
            assert found == pytest.approx(expected, abs=0.04)
