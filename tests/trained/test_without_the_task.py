"""A policy loads and exports where its task cannot be made, and builds nothing to learn with."""

import sys
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from dopamine.jax.agents.dqn import dqn_agent

import dopamine_gm
from dopamine_gm import cli
from dopamine_gm.errors import ConfigError
from dopamine_gm.learning.optimizer import Optimizer
from dopamine_gm.networks.default import TorsoNetwork
from tests import runs
from tests.marks import slow_but
from tests.risky_tasks import LAST_DAY, Inventory

PLANT = """
import gin
import gymnasium
from tests.risky_tasks import Inventory

class Plant(Inventory):
    pass

@gin.configurable
class Sensors(gymnasium.Wrapper):
    def __init__(self, env, port=1):
        super().__init__(env)
"""


@pytest.mark.parametrize("agent", slow_but(["gm_dqn", "dqn"], ["gm_dqn", "dqn", "iqn", "rainbow"]))
@pytest.mark.thorough
def test_its_module_is_gone(agent, tmp_path, monkeypatch):
    run, model, module = tmp_path / "run", tmp_path / "model", tmp_path / f"plant_{agent}.py"
    module.write_text(PLANT.replace("Sensors", sensors := f"Sensors_{agent}"))
    bindings = [f"import {module.stem}", f"game = '{module.stem}:Plant'", f"{sensors}.port = 2"]
    bindings += [f"GymnasiumEnvironment.wrappers = [@{sensors}]", *runs.TINY]
    runs.train(run, f"gymnasium/{agent}", bindings, cwd=tmp_path)

    with (
        mock.patch.object(Optimizer, "__init__", side_effect=AssertionError),
        mock.patch.object(
            dqn_agent.JaxDQNAgent, "_build_replay_buffer", side_effect=AssertionError
        ),
        mock.patch.object(dqn_agent, "create_optimizer", side_effect=AssertionError),
        mock.patch(
            "dopamine_gm.agents.distributional_dqn.TorsoNetwork", wraps=TorsoNetwork
        ) as made,
    ):
        policy = dopamine_gm.load_policy(run, gin_bindings=["epsilon_eval = 0.0"])
        assert made.call_count == (agent == "gm_dqn")
        assert cli.main(["export", str(run), f"--out={model}"]) == 0
    assert module.stem not in sys.modules
    action, values = policy.act(LAST_DAY), policy.action_values()
    loaded = tf.saved_model.load(str(model))
    exported = loaded.act({k: np.array([v]) for k, v in LAST_DAY.items()})
    if agent != "iqn":  # which draws its levels
        assert exported["action"][0] == action
        np.testing.assert_allclose(exported["action_values"][0], values, 1e-4)
    with pytest.raises(ConfigError, match=f"there is no module {module.stem}"):
        policy.environment.reset()

    monkeypatch.syspath_prepend(tmp_path)
    with_it = dopamine_gm.load_policy(run)
    with_it.act(LAST_DAY)
    np.testing.assert_array_equal(with_it.action_values(), values)
    assert with_it.environment.reset().shape == (4,)


def test_it_was_a_lambda(tmp_path):
    run = dopamine_gm.train(tmp_path, "tests/linear.gin", runs.TINY, task=lambda: Inventory())
    policy = dopamine_gm.load_policy(tmp_path)
    assert policy.act(LAST_DAY) == run.policy.act(LAST_DAY)
    with pytest.raises(ConfigError, match="Give that again"):
        policy.environment.reset()
