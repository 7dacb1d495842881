"""Checks one compiled update for each shipped metric against plain float64 on the CPU."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm import kernels, losses, metrics
from dopamine_gm.acting.state import Outcomes
from dopamine_gm.agents.distributional_dqn import DistributionalDQN
from dopamine_gm.agents.gm_dqn import GMDQNAgent, MOGMDQNAgent
from dopamine_gm.agents.mmdqn import MMDQNAgent
from dopamine_gm.experience.rollouts import Rollouts
from dopamine_gm.experience.steps import Steps
from dopamine_gm.networks import devices
from dopamine_gm.networks.heads import CategoricalHead
from dopamine_gm.networks.torso import Torso

# The largest relative errors that pass. TF32 keeps 10 bits of each factor, which can also change
# a ReLU's side.
TOLERANCES = {"float32": 1e-3, "TF32": 5e-2}
_ACTIONS, _BATCH, _STORED = 4, 32, 64
_SMALL = {
    "observation_shape": (12, 12),
    "torso": Torso([(8, 3, 2)], [32]),
    "jit_compile": True,  # as on a GPU
}
# An agent and its arguments.
Case = tuple[type[DistributionalDQN], dict[str, Any]]


def cases() -> dict[str, Case]:
    every_kernel = [kernels.Energy(), kernels.Multiquadric(), kernels.Unrectified(1.5)]
    every_kernel += [kernels.RBF(), kernels.RBFMixture(), kernels.Laplacian()]
    of_mixtures: dict[str, metrics.Metric] = {
        type(k).__name__: metrics.MMD(k) for k in every_kernel
    }
    for metric in (metrics.Cramer(), metrics.JensenTsallis(), metrics.MixtureWasserstein()):
        of_mixtures[type(metric).__name__] = metric
    small: dict[str, Case] = {
        **{f"GM-DQN ({name})": (GMDQNAgent, {"metric": m}) for name, m in of_mixtures.items()},
        "MMDQN (Multiquadric)": (MMDQNAgent, {}),
        "MMDQN (RBFMixture)": (MMDQNAgent, {"metric": of_mixtures["RBFMixture"]}),
        "MMDQN (QuantileHuber)": (MMDQNAgent, {"metric": losses.QuantileHuber()}),
        "MMDQN (SquaredError)": (MMDQNAgent, {"metric": losses.SquaredError()}),
        "GM-DQN (Energy, Rollouts)": (GMDQNAgent, {"experience": Rollouts(_BATCH, epochs=1)}),
        "GM-DQN (KullbackLeibler, CategoricalHead)": (
            GMDQNAgent,
            {"metric": losses.KullbackLeibler(), "representation": CategoricalHead()},
        ),
        "MO-GM-DQN (MixtureWasserstein)": (MOGMDQNAgent, {"num_objectives": 2}),
    }
    return {"GM-DQN (Energy), at Atari's size": (GMDQNAgent, {})} | {
        name: (kind, _SMALL | arguments) for name, (kind, arguments) in small.items()
    }


def check_all(on_gpu: bool) -> Iterator[dict[str, Any]]:
    """Each case in float32. On a GPU, the first also as it will train, if that is with TF32."""
    allowed = tf.config.experimental.tensor_float_32_execution_enabled()
    jobs = [(name, case, "float32") for name, case in cases().items()]
    jobs += [(*jobs[0][:2], "TF32")] if on_gpu and allowed else []
    for name, case, precision in jobs:
        found: dict[str, Any] = {"update": name, "precision": precision, "error": None}
        try:
            with devices.tf32_switched(precision == "TF32"):
                error = gradient_error(*case)
            found["error"] = error if np.isfinite(error) else None
            yield found | {"passed": error <= TOLERANCES[precision]}
        except tf.errors.OpError as failure:
            yield found | {"passed": False, "failure": failure.message}


def gradient_error(kind: type[DistributionalDQN], arguments: dict[str, Any]) -> float:
    """Relative, in the layer where it is worst."""
    sizes: Any = {"replay_capacity": _STORED, "min_replay_history": _BATCH, "batch_size": _BATCH}
    agent, rng = kind(_ACTIONS, **sizes, **arguments), np.random.default_rng(0)
    following = _play(agent, rng)
    steps = next(agent.buffer.due(0, rng))
    with tf.device("/CPU:0"):
        next_frames = np.array([following[x.tobytes()] for x in steps.states[0].frames])
        expected = _plain_gradient(agent, steps, next_frames)
    agent.learner.update(agent.learner.pack(steps, rng))
    # After one step, Adam's first moment is a share of the gradient.
    moments, share = agent.learner.optimizer.variables, 1 - agent.optimizer.beta1
    errors = [
        np.linalg.norm(moments[f"m/{name}"].numpy() / share - each) / np.linalg.norm(each)
        for name, each in expected.items()
    ]
    return float(np.max(errors))


def _play(agent: DistributionalDQN, rng: np.random.Generator) -> dict[bytes, np.ndarray]:
    """Gives the agent just over a batch of random steps, and notes the state after each state."""
    frames = rng.integers(0, 256, (_BATCH + 2, *agent.observation_shape), np.uint8)
    following, ends = {}, True
    for frame, next_frame in itertools.pairwise(frames):
        if ends:
            state = np.zeros((*frame.shape, agent.stack_size), np.uint8)
            state[..., -1] = frame
        agent.act(frame[None], [ends])
        ends, before = rng.random() < 0.2, state.tobytes()
        agent.observe(Outcomes([rng.normal(size=agent.reward_shape)], [next_frame], [ends], [ends]))
        following[before] = state = np.dstack([state[..., 1:], next_frame])
    return following


def _plain_gradient(
    agent: DistributionalDQN, steps: Steps, next_frames: np.ndarray
) -> dict[str, np.ndarray]:
    """The algorithm written straight out, with the metric itself and not its surrogate."""
    stored, head = agent.learner.online.weights, agent.predictor().head
    weights = {name: tf.constant(each.numpy(), tf.float64) for name, each in stored.items()}
    strides = [stride for _, _, stride in agent.torso.convolutions]

    def returns(states: np.ndarray) -> Any:
        x, count = tf.constant(states / 255), len(weights) // 2
        for index in range(count):
            kernel, bias = weights[f"kernel_{index}"], weights[f"bias_{index}"]
            if index < len(strides):
                x = tf.nn.conv2d(x, kernel, strides[index], "SAME") + bias
            else:
                x = tf.reshape(x, [len(states), -1]) @ kernel + bias
            x = tf.nn.relu(x) if index < count - 1 else x
        return head(tf.reshape(x, [len(states), _ACTIONS, -1]))

    following = returns(next_frames)
    best = following.select(tf.argmax(agent.predictor().measure(following), -1))
    rewards, discounts = steps.rewards[:, 0].astype(float), agent.gamma * (1.0 - steps.ends)
    target = head.project(best.affine(rewards, discounts))
    with tf.GradientTape() as tape:
        tape.watch(weights)
        prediction = returns(steps.states[0].frames).select(steps.actions[:, 0])
        loss = tf.reduce_mean(agent.metric(prediction, target))
    return {name: each.numpy() for name, each in tape.gradient(loss, weights).items()}
