"""A GPU makes the host wait at each branch, and at each turn of a loop of unknown length."""

import re

import numpy as np
import pytest
import tensorflow as tf

from dopamine_gm import metrics, risk
from dopamine_gm.acting.state import State
from dopamine_gm.agents.gm_dqn import GMDQNAgent
from dopamine_gm.agents.mmdqn import MMDQNAgent
from dopamine_gm.doctor import updates
from dopamine_gm.experience.rollouts import Rollouts
from dopamine_gm.learning import targets
from dopamine_gm.networks.forecast import Forecast
from tests import runs
from tests.learning.test_learner import batches, filled
from tests.learning.test_traces import SETTINGS
from tests.marks import slow_but

PARTS = {
    "target": targets.Munchausen(),
    "forecast": Forecast(2, clock=True),
    "replay_scheme": "prioritized",
}
CASES = {
    **{
        name: (kind, {"metric": given["metric"]} if "metric" in given else {})
        for name, (kind, given) in updates.cases().items()
        if not re.search("Atari|MO-|Categorical", name)
    },
    **{
        f"{kind.__name__}-{measure.__name__}": (kind, {"risk": measure(0.1)})
        for kind in (GMDQNAgent, MMDQNAgent)
        for measure in (risk.Expectile, risk.Quantile, risk.CVaR)
    },
    "parts": (GMDQNAgent, PARTS),
}


def waits(function, given):
    compiled = tf.function(lambda x: function(x), jit_compile=True, autograph=False)
    lines = compiled.experimental_get_compiler_ir(tf.constant(given))("optimized_hlo").splitlines()
    loops = [line for line in lines if " while(" in line and "known_trip_count" not in line]
    return len(loops) + sum(" conditional(" in line for line in lines)


QUICK = ["GMDQNAgent-Expectile", "GMDQNAgent-CVaR", "GM-DQN (MixtureWasserstein)"]


@pytest.mark.parametrize(("kind", "arguments"), slow_but(QUICK, CASES))
@pytest.mark.thorough
def test_only_the_transport_solver_waits(kind, arguments):
    agent = filled(kind, **arguments, gradient_clip=1.0, jit_compile=True)
    solves = isinstance(agent.metric, metrics.MixtureWasserstein)
    assert waits(agent.learner._update, batches(agent, 1)[0]) == solves
    assert (
        waits(
            lambda x: agent.predictor().assess(State(x)).actions, np.zeros((4, 6, 6, 2), np.uint8)
        )
        == 0
    )


def test_all_of_a_rollouts_minibatches_make_one_loop_of_known_length():
    agent = GMDQNAgent(
        **SETTINGS | {"experience": Rollouts(48), "batch_size": 8}, gradient_clip=1.0
    )
    packed = agent.learner.pack(agent.learner.spec.blank(), np.random.default_rng(0))
    assert waits(agent.learner._update, packed) == 0


def test_a_bundled_agents_weights_are_seldom_fetched(tmp_path, monkeypatch):
    runner = runs.build(tmp_path, "cartpole/dqn", [*runs.TINY, "Runner.training_steps = 300"])
    looks = []
    monkeypatch.setattr(type(runner.agent), "_check_finite", lambda self: looks.append(self))
    runner.run_experiment()
    # Before two saves, and at step 500.
    assert len(looks) == 3
