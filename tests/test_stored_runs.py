"""What earlier releases stored still opens. They wrote these fixtures: never make them again."""

import json
import shlex
import shutil
import zipfile

import gin
import numpy as np
import pytest
import tensorflow as tf

import dopamine_gm
from dopamine_gm import cli
from dopamine_gm.errors import ConfigError
from dopamine_gm.reports.readers import read_sources
from dopamine_gm.runs import migrations
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.trained import evaluation, export
from tests import runs

STORED = runs.ROOT / "tests/fixtures/6c616c8"
RUNS = json.loads((STORED / "runs.json").read_text())
FIRST = json.loads((runs.FIXTURES / "predictions.json").read_text())


@pytest.mark.parametrize("name", FIRST)
def test_a_run_of_the_first_release_predicts_what_it_did(name):
    policy, rng = dopamine_gm.load_policy(runs.FIXTURES / name), np.random.default_rng(0)
    policy.agent.reseed(0)  # for IQN's levels
    for step in FIRST[name]:
        assert policy.act(rng.integers(0, 4, policy.task.observation_shape)) == step["action"]
        np.testing.assert_allclose(policy.returns().mean(), step["mean"], 1e-4, 1e-6)
        np.testing.assert_allclose(policy.returns().stddev(), step["stddev"], 1e-4, 1e-6)


def copy(name, folder):
    return shutil.copytree(STORED / name, folder / name)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_predicts_what_it_did(name):
    policy = dopamine_gm.load_policy(STORED / name)
    for step in RUNS[name]["steps"]:
        assert policy.act(np.array(step["observation"]), reward=step["reward"]) == step["action"]
        returns = policy.returns()
        found = returns.mean(), policy.scalar(returns).stddev(), policy.action_values()
        for figure, key in zip(found, ("mean", "stddev", "values"), strict=True):
            np.testing.assert_allclose(figure, step[key], 1e-4, 1e-4)


@pytest.mark.parametrize("name", sorted(RUNS.keys() - {"namesake"}))
@pytest.mark.thorough
def test_a_run_resumes_from_its_own_config(name, tmp_path, capsys):
    folder = RunFolder(copy(name, tmp_path))
    before, was_stopped = folder.read_scores(), folder.under_way.exists()
    runs.run(folder.path, folder.config, ["Runner.num_iterations = 2"])
    first, second = folder.read_scores()
    assert [first] == before
    assert int(second["steps"]) >= int(first["steps"]) + 60
    printed = capsys.readouterr()
    assert ("Stepping the environments" in printed.out) == was_stopped
    assert "starts again" not in printed.err
    assert dopamine_gm.load_policy(folder.path, "best").iteration in (0, 1)


def test_a_run_and_a_new_seed_of_its_config_are_one_method_on_one_game(tmp_path):
    old = RunFolder(copy("units", tmp_path))
    runs.run(tmp_path / "new", old.config, ["seed = 1"])
    first, second = read_sources([str(tmp_path)], "eval", [])
    assert (first.method, first.game) == (second.method, second.game)


@pytest.mark.parametrize("name", ["units", "rainbow", "vectors"])
def test_a_shipped_file_that_has_changed_points_to_the_runs_own(name, tmp_path):
    folder, facts = copy(name, tmp_path / "my runs"), RUNS[name]
    with pytest.raises(ConfigError, match="other settings") as caught:
        runs.run(folder, facts["file"], facts["bindings"])
    assert shlex.split(str(caught.value).split(": ")[-1]) == ["--gin_files", f"{folder}/config.gin"]


@pytest.mark.thorough
def test_a_run_that_took_gymnasiums_task_for_the_users_goes_on_only_with_that(tmp_path):
    folder = copy("namesake", tmp_path)
    assert dopamine_gm.load_policy(folder).environment.game == "Blackjack-v1"
    longer = ["Runner.num_iterations = 2"]
    with pytest.raises(ConfigError, match="'Blackjack-v1' in the run"):
        runs.run(folder, folder / "config.gin", longer)
    runner = runs.run(folder, folder / "config.gin", [*longer, "game = 'Blackjack-v1'"])
    assert len(runner.history) == 2


def test_a_run_under_running_statistics_is_not_scored_by_many_new_copies(capsys):
    policy = dopamine_gm.load_policy(STORED / "normalized")
    assert "NormalizeObservation" in capsys.readouterr().err
    assert evaluation.evaluate(policy, 2)["episodes"] == 2
    with pytest.raises(ConfigError, match="--num_envs 1"):
        evaluation.evaluate(policy, 2, num_envs=2)


@pytest.mark.parametrize("name", ["episode_cvar", "clock"])
@pytest.mark.thorough
def test_an_export_gives_what_its_run_did_and_can_be_written_over(name, tmp_path):
    out, (first, second, *_) = copy(f"exports/{name}", tmp_path), RUNS[name]["steps"]
    for _ in range(2):
        model = tf.saved_model.load(str(out))
        if name == "clock":
            states = np.float32(second["observation"])[None, :, None]
            found, step = model.at_step(states, np.int32([1])), second
        else:
            own = {"days_left": np.float32([[10]]), "season": np.int64([0])}
            own["stock"] = np.float32([[0]])
            found, step = model.act(own, model.first_stock(own)), first
        means = np.sum(found["weights"] * found["means"], -1)
        np.testing.assert_allclose(means[0], step["mean"], 1e-4, 1e-4)
        assert found["action"][0] == step["action"]
        export.write(dopamine_gm.load_policy(STORED / name), out)


@pytest.mark.thorough
def test_a_sweep_with_axes_is_reported_and_extended(tmp_path, capsys):
    folder, longer = copy("sweep", tmp_path), tmp_path / "sweep.gin"
    longer.write_text(
        (STORED / "sweep.gin").read_text().replace("iterations = 1", "iterations = 2")
    )

    def cells():
        return [(run.axes, run.scores.tolist()) for run in read_sources([str(folder)], "eval", [])]

    before = cells()
    assert [axes for axes, _ in before] == [{"GMDQNAgent.num_components": k} for k in "12"]
    assert cli.main(["sweep", str(longer), f"--base_dir={folder}"]) == 0
    assert [(axes, scores[:-1]) for axes, scores in cells()] == before
    assert "changed since an earlier release began it" in capsys.readouterr().err


@pytest.mark.parametrize(
    "selector",
    [
        *("plugin.runner.ResumableRunner", "plugin.policy.Policy", "plugin.clipping.clip_for_game"),
        "plugin.environments.atari.AtariEnvironment",
        "plugin.environments.minatar.MinAtarEnvironment",
        "plugin.environments.gym.GymnasiumEnvironment",
        *("experiments.grid.Sweep", "experiments.slurm.Slurm", "agents.networks.Torso"),
        *("agents.targets.Double", "agents.optimizer.Adam", "losses.QuantileHuber"),
        *("agents.units.Units", "agents.forecast.Forecast", "kernels.Energy"),
    ],
)
def test_stored_imports_and_long_selectors_are_brought_up_to_date(selector):
    module, name = f"dopamine_gm.{selector}".rsplit(".", 1)
    short = ".".join(selector.split(".")[-2:])
    gin.parse_config(
        migrations.config(f"import {module}\nlong = @{module}.{name}\nshort = @{short}")
    )
    assert [gin.query_parameter(x).configurable.name for x in ("%long", "%short")] == [name] * 2


def test_a_run_that_imported_the_benchmarks_quantile_loss_loads_and_resumes(tmp_path):
    folder = RunFolder(runs.released(tmp_path, "mmdqn"))
    lines = "import benchmarks.quantile_huber\nfrom dopamine_gm.plugin import runner\n"
    folder.config.write_text(lines + folder.config.read_text())
    for path in folder.checkpoints.iterdir():
        with zipfile.ZipFile(path) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        manifest = json.loads(members["manifest.json"])
        members["manifest.json"] = json.dumps(manifest | {"config": lines + manifest["config"]})
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
    done = dopamine_gm.load_policy(folder.path).iteration + 1
    runner = runs.run(folder.path, folder.config, [f"Runner.num_iterations = {done + 1}"])
    assert len(runner.history) == done + 1
