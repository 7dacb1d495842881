"""What release 0.1.0 offered still works. It wrote these fixtures: never regenerate them."""

import importlib
import json
import pickle

import gin
import numpy as np
import pytest

import dopamine_gm
from dopamine_gm.runs.manifest import Cell
from dopamine_gm.sweeps import slurm
from dopamine_gm.trained import evaluation
from tests import runs
from tests.marks import slow_but

FIXTURES = runs.ROOT / "tests/fixtures"
REFERENCE = json.loads((FIXTURES / "reference_runs.json").read_text())


@pytest.mark.parametrize("name", slow_but(["gm_dqn", "qr_dqn"], REFERENCE.keys()))
def test_a_seed_gives_the_released_run(name, tmp_path):
    released = REFERENCE[name]
    state = runs.run(tmp_path, released["file"], released["bindings"]).agent.state()
    outcome = runs.outcome(tmp_path)
    assert outcome["scores"] == released["scores"]
    assert released["actions"] in outcome["arrays"].values()
    assert sorted(state) == released["arrays"]
    with np.load(FIXTURES / "reference_runs.npz") as weights:
        for array in (array for array in state if array.startswith("online/")):
            # Another processor rounds otherwise. One update moves a weight by up to 2.5e-4.
            np.testing.assert_allclose(state[array], weights[f"{name}/{array}"], atol=2e-5)
    policy = dopamine_gm.load_policy(tmp_path, gin_bindings=["epsilon_eval = 0.2"])
    assert evaluation.evaluate(policy, 3)["lengths"] == released["evaluate"]


def test_every_released_name_is_at_its_path():
    for line in (FIXTURES / "released_names.txt").read_text().splitlines():
        module, *names = line.split()
        assert [n for n in names if not hasattr(importlib.import_module(module), n)] == []


def test_an_old_path_is_the_same_module_and_a_wrong_one_is_still_an_error():
    from dopamine_gm.plugin.environments.atari import AtariEnvironment

    from dopamine_gm import environments

    assert AtariEnvironment is environments.AtariEnvironment
    assert dopamine_gm.experiments.slurm is slurm
    with pytest.raises(ImportError):
        importlib.import_module("dopamine_gm.plugin.environments.other")


@pytest.mark.parametrize(
    "selector",
    [
        *("plugin.runner.ResumableRunner", "plugin.policy.Policy", "plugin.clipping.clip_for_game"),
        "plugin.environments.atari.AtariEnvironment",
        "plugin.environments.minatar.MinAtarEnvironment",
        "plugin.environments.gym.GymnasiumEnvironment",
        *("experiments.grid.Sweep", "experiments.slurm.Slurm", "agents.networks.Torso"),
    ],
)
def test_gin_selectors_stay(selector):
    module, name = f"dopamine_gm.{selector}".rsplit(".", 1)
    gin.parse_config(f"import {module}\nmine = @{module}.{name}")
    assert gin.query_parameter("%mine").configurable.name == name


def test_a_slurm_job_that_is_still_queued_loads():
    job = pickle.loads((runs.FIXTURES / "slurm_job.pkl").read_bytes())
    assert (type(job), type(job.cell), job.gpu) == (slurm._Job, Cell, False)
    assert "--gin_bindings=gamma = 0.9" in job.cell.command(job.base_dir)


def test_a_gin_file_that_imports_the_benchmarks_quantile_loss(tmp_path):
    bindings = ["import benchmarks.quantile_huber", "MMDQNAgent.metric = @QuantileHuber()"]
    assert runs.build(tmp_path, "cartpole/mmdqn", bindings).agent.info.parts == ("QuantileHuber",)
