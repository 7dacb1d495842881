"""Each shipped loss and its gradient, on batches and weights that a seed fixes.

`python tests/learning/reference.py OUT` records them for the package that is on the path. It uses
only names from the manual, so that it can be run on an earlier commit.
"""

import json
import sys
import tempfile

import gin
import numpy as np

import dopamine_gm.plugin  # noqa: F401
from dopamine_gm.agents.gm_dqn import GMDQNAgent, MOGMDQNAgent
from dopamine_gm.agents.mmdqn import MMDQNAgent

KERNELS = ["Energy", "Multiquadric", "Unrectified", "RBF", "RBFMixture", "Laplacian"]
IMAGES = ["A.observation_shape = (8, 8)", "A.stack_size = 3", "Torso.convolutions = [(4, 3, 1)]"]
FORECAST = ["A.forecast = @Forecast()", "Forecast.horizon = 4", "Forecast.clock = True"]
SCALED = ["Units.return_scale = 'auto'", "Units.normalize_observations = True"]
CATEGORICAL = ["A.metric = @KullbackLeibler()", "A.representation = @CategoricalHead()"]
CASES = {
    **{k: (GMDQNAgent, [f"MMD.kernel = @{k}()"]) for k in KERNELS},
    **{
        metric: (GMDQNAgent, [f"A.metric = @{metric}()"])
        for metric in ["Cramer", "JensenTsallis", "MixtureWasserstein"]
    },
    "particles": (MMDQNAgent, ["A.num_particles = 8"]),
    "quantiles": (MMDQNAgent, ["A.num_particles = 8", "A.metric = @QuantileHuber()"]),
    "categorical": (GMDQNAgent, CATEGORICAL),
    "objectives": (MOGMDQNAgent, ["A.num_objectives = 2"]),
    "objectives_energy": (MOGMDQNAgent, ["A.num_objectives = 2", "A.metric = @MMD()"]),
    "double_cvar": (GMDQNAgent, ["A.target = @Double()", "A.risk = @CVaR()", *SCALED]),
    "munchausen": (GMDQNAgent, ["A.target = @Munchausen()", "A.update_horizon = 3"]),
    "mixed": (GMDQNAgent, ["A.update_rule = @StochasticApproximation()"]),
    "forecast": (GMDQNAgent, [*FORECAST, "A.update_horizon = 2"]),
    "stock": (GMDQNAgent, ["A.risk = @EpisodeCVaR()", *SCALED]),
    "in_parts": (
        GMDQNAgent,
        [*IMAGES, *FORECAST, "A.jit_compile = False", "A.replay_scheme = 'prioritized'"],
    ),
    "keras": (GMDQNAgent, [*IMAGES, "A.network = @Impala", "Impala.channels = [4]"]),
}
SMALL = [
    *("A.observation_shape = (5,)", "A.stack_size = 1", "A.gamma = 0.9", "A.batch_size = 16"),
    *("Torso.convolutions = []", "Torso.hidden_units = [16]", "Torso.input_scale = 2.0"),
    *("A.min_replay_history = 80", "A.update_period = 1", "A.summary_writing_frequency = 1"),
    *("A.epsilon_train = 1.0", "Adam.learning_rate = 0.01", "A.target_update_period = 1000"),
]


def figures(name):
    """After three updates, of which the last two have a target network that lags.

    Adam's first moments are then a weighted sum of the three gradients. Each array of them is
    summed up by its norm and by its products with three fixed directions.
    """
    kind, bindings = CASES[name]
    gin.clear_config()
    gin.parse_config([x.replace("A.", f"{kind.__name__}.") for x in SMALL + bindings])
    with tempfile.TemporaryDirectory() as folder:
        agent = kind(3, observation_dtype=np.float32, summary_writer=folder)
        _play(agent, updates=3)
    moments = {k: v for k, v in agent.state().items() if k.startswith("adam/m/")}
    shown = agent.figures if hasattr(agent, "figures") else agent.info.figures
    return {name: [float(value)] for name, value in shown.items()} | {
        name: [np.linalg.norm(x).item(), *(_directions(x.size) @ x.ravel()).tolist()]
        for name, x in moments.items()
    }


def _play(agent, updates):
    rng, is_under_way = np.random.default_rng(0), False
    while agent.state()["adam/steps"] < updates:
        seen = rng.normal(size=agent.observation_shape)
        reward = rng.normal(size=agent.reward_shape or None)
        if not is_under_way:
            agent.begin_episode(seen)
            is_under_way = True
        elif rng.random() < 0.15:
            agent.end_episode(reward, bool(rng.random() < 0.5), seen)
            is_under_way = False
        else:
            agent.step(reward, seen)


def _directions(size):
    return np.random.default_rng(1).normal(size=(3, size))


if __name__ == "__main__":
    with open(sys.argv[1], "w") as out:
        lines = (f"{json.dumps(name)}: {json.dumps(figures(name))}" for name in CASES)
        out.write("{\n" + ",\n".join(lines) + "\n}\n")
