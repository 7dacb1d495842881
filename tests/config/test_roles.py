"""A setting's role comes from its class, and is not guessed from its name."""

import gin
import gymnasium
import pytest

from dopamine_gm.config import roles
from dopamine_gm.errors import ConfigError
from dopamine_gm.sweeps import shrinking
from tests import runs


@gin.configurable
class Warehouse(gymnasium.Wrapper):
    """Its arguments are named like some of ours."""

    def __init__(self, env, replay_capacity=10**6, num_iterations=50, jit_compile=False):
        super().__init__(env)


WRAPPED = ["GymnasiumEnvironment.wrappers = [@Warehouse]"]


def test_a_smoke_run_shrinks_the_agent_and_not_the_task(tmp_path):
    used = runs.build(tmp_path, "gymnasium/gm_dqn", WRAPPED).usage
    owners = {binding.split(".")[0] for binding in shrinking.for_smoke(used)}
    assert "Warehouse.replay_capacity" in used.values
    assert ("GMDQNAgent" in owners, "Warehouse" in owners) == (True, False)


def test_a_tasks_own_setting_may_not_change_as_a_run_resumes(tmp_path):
    runs.run(tmp_path, runs.LINEAR, [*runs.TINY, *WRAPPED])
    with pytest.raises(ConfigError, match=r"Warehouse\.jit_compile: False in the run"):
        runs.run(tmp_path, runs.LINEAR, [*runs.TINY, *WRAPPED, "Warehouse.jit_compile = True"])


def test_building_and_running_leave_gins_bindings_alone(tmp_path):
    gin.parse_config_files_and_bindings(["gin_configs/cartpole/dqn.gin"], runs.TINY)
    before = gin.config_str()
    runs.run_experiment.create_runner(str(tmp_path)).run_experiment()
    assert gin.config_str() == before


@pytest.mark.parametrize("agent", ["GMDQNAgent", "MMDQNAgent", "JaxRainbowAgent"])
def test_a_subclass_has_its_bases_roles(agent):
    gin.parse_config("import dopamine_gm.plugin")
    assert roles.of(f"{agent}.min_replay_history") == roles.Role.WARM_UP
    assert not roles.of(f"{agent}.gamma")
