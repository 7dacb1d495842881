"""A run's record is true, and its identity is what it used."""

import ast
import json
import subprocess
import sys

import gin
import numpy as np
import pytest
from dopamine.discrete_domains import run_experiment

import dopamine_gm
from dopamine_gm import cli, errors
from dopamine_gm.reports import readers
from dopamine_gm.runs.folder import RunFolder
from tests import runs
from tests.marks import slow_but

GM = "cartpole/gm_dqn"
# What the fixtures were trained with.
RELEASED = [*runs.TINY, "Torso.hidden_units = [4]"]


def methods(folder):
    return [run.method for run in readers.read_sources([str(folder)], "eval", [])]


@pytest.mark.parametrize("agent", slow_but(["gm_dqn", "qr_dqn"], [*runs.AGENTS, "mo_gm_dqn"]))
@pytest.mark.thorough
def test_a_released_run_and_a_new_seed_are_one_method(agent, tmp_path):
    old = runs.released(tmp_path, agent)
    harmless = ["seed = 1", "Torso.input_scale = 1", "CVaR.alpha = 0.3"]
    runs.run(tmp_path / "new", old / "config.gin", harmless)
    assert len(set(methods(tmp_path))) == 1
    assert len(methods(tmp_path)) == 2


def test_a_value_in_use_makes_another_method(tmp_path):
    runs.released(tmp_path)
    runs.run(tmp_path / "new", GM, [*RELEASED, "seed = 1", "GMDQNAgent.min_stddev = 0.02"])
    assert len(set(methods(tmp_path))) == 2


def test_lines_without_effect_and_stated_defaults_do_not_block_a_resume(tmp_path):
    harmless = [
        "MMDQNAgent.num_particles = 7",
        "create_optimizer.eps = 0.5",
        "GMDQNAgent.update_rule = @TemporalDifference()",
        "MMD.kernel = @kernels.Energy()",
        "Runner.num_iterations = 3",
    ]
    assert len(runs.run(runs.released(tmp_path), GM, RELEASED + harmless).history) == 3


def test_a_setting_that_the_stored_run_lacks_is_at_its_default(tmp_path):
    folder = runs.released(tmp_path)
    with pytest.raises(errors.Error, match="channels_first: None in the run, True now"):
        runs.run(folder, GM, [*RELEASED, "Torso.channels_first = True"])
    runs.run(folder, GM, [*RELEASED, "Torso.channels_first = None"])


def test_a_binding_that_was_removed_is_a_change(tmp_path):
    rule = "GMDQNAgent.update_rule = @StochasticApproximation()"
    runs.run(tmp_path, GM, [*runs.TINY, rule])
    with pytest.raises(errors.Error, match=r"Approximation\(\) in the run, @TemporalDifference"):
        runs.run(tmp_path, GM, runs.TINY)


def test_the_record_keeps_what_each_iteration_ran(tmp_path, capsys):
    folder = RunFolder(runs.released(tmp_path))
    config = folder.config.read_text()
    runs.run(folder.path, GM, [*RELEASED, "Runner.training_steps = 250000"])
    assert folder.config.read_text() == config
    assert "Nothing was trained with training_steps = 250000" in capsys.readouterr().err

    runs.run(
        folder.path, GM, [*RELEASED, "Runner.training_steps = 30", "Runner.num_iterations = 3"]
    )
    folder.info.unlink()
    runs.run(folder.path, GM, [*RELEASED, "Runner.num_iterations = 1"])
    assert folder.read_info()["num_iterations"] == 3
    assert folder.read_info()["ran"] == [
        {"iterations": 2, "training_steps": 60, "evaluation_steps": 20},
        {"iterations": 1, "training_steps": 30, "evaluation_steps": 20},
    ]
    assert folder.config.read_text().startswith("# Iterations 1 to 2 ran with training_steps = 60")
    assert "Runner.training_steps = 30\n" in folder.config.read_text()


@pytest.mark.parametrize("name", ["config.gin", "run.json"])
def test_a_new_run_does_not_replace_the_users_file(name, tmp_path):
    (tmp_path / name).write_text("# mine")
    with pytest.raises(errors.Error, match=f"would replace your .*{name}"):
        runs.run(tmp_path, GM, runs.TINY)
    assert (tmp_path / name).read_text() == "# mine"


def test_an_edited_module_is_named(tmp_path, monkeypatch, capsys):
    (tmp_path / "edited_part.py").write_text("WIDTH = 1")
    monkeypatch.syspath_prepend(tmp_path)
    bindings = [*runs.TINY, "import edited_part"]
    for _ in range(2):
        runs.run(tmp_path / "run", GM, bindings)
    assert "Warning" not in capsys.readouterr().err
    (tmp_path / "edited_part.py").write_text("WIDTH = 2")
    runs.run(tmp_path / "run", GM, bindings)
    dopamine_gm.load_policy(tmp_path / "run")
    assert capsys.readouterr().err.count("Warning: edited_part changed since") == 2


def test_another_script_is_not_taken_for_an_edit_of_the_first(tmp_path):
    def fingerprints(name, last_line):
        lines = ["import multiprocessing", "from dopamine_gm.runs import user_modules"]
        lines += ["print(user_modules.fingerprints())", last_line]
        (tmp_path / name).write_text("\n".join(lines))
        return ast.literal_eval(subprocess.check_output([sys.executable, tmp_path / name]).decode())

    trained = fingerprints("train.py", "# trains")
    assert dict(trained.items() - fingerprints("load.py", "# loads").items()).keys() == {"train.py"}
    assert fingerprints("train.py", "# edited")["train.py"] != trained["train.py"]


def test_the_seed_counts_under_dopamines_stock_runner(tmp_path):
    def first_step(seed):
        gin.clear_config()
        gin.parse_config_files_and_bindings([runs.gin_file(GM)], [f"seed = {seed}"])
        runner = run_experiment.Runner(str(tmp_path), run_experiment.create_agent)
        return runner._agent.state()["online/kernel_0"], runner._environment.reset()

    for first, other, again in zip(*map(first_step, (1, 2, 1)), strict=True):
        assert np.array_equal(first, again)
        assert not np.array_equal(first, other)


@pytest.mark.parametrize("agent", slow_but(["gm_dqn"], ["gm_dqn", "qr_dqn"]))
@pytest.mark.thorough
def test_a_run_that_never_left_its_warm_up_says_so(agent, tmp_path, capsys):
    bindings = [*runs.TINY, "replay_capacity = 1000", "min_replay_history = 250"]
    runs.run(tmp_path / "run", f"cartpole/{agent}", bindings)
    assert "Nothing has been learned" in capsys.readouterr().err
    dopamine_gm.load_policy(tmp_path / "run")
    assert "untrained" in capsys.readouterr().err
    gin.clear_config()
    assert cli.main(["report", str(tmp_path / "run"), f"--out={tmp_path / 'report'}"]) == 0
    assert "never left their warm-up" in capsys.readouterr().out

    runs.run(tmp_path / "run", f"cartpole/{agent}", [*bindings, "Runner.num_iterations = 5"])
    assert "Warning" not in capsys.readouterr().err
    assert json.loads((tmp_path / "run/run.json").read_text())["learned"] is True


def in_columns(text, separator=";"):
    return text.replace(",", separator)


RESAVED = {
    "semicolons": lambda text: in_columns(text).replace(".", ","),
    "tabs and a title": lambda text: "My run\n\n" + in_columns(text, "\t"),
    "capitals and empty rows": lambda text: "\ufeff" + text.upper().replace("\n", "\r\n,,,,,,\r\n"),
    "sorted": lambda text: "\n".join([text.split()[0], *text.split()[:0:-1]]),
}


@pytest.mark.parametrize("form", RESAVED)
def test_status_reads_scores_that_a_spreadsheet_saved(form, tmp_path, capsys):
    folder = RunFolder(runs.released(tmp_path))
    assert cli.main(["status", str(folder.path)]) == 0
    clean = capsys.readouterr().out
    assert "CPU:0" in clean
    folder.scores.write_text(RESAVED[form](folder.scores.read_text()))
    assert cli.main(["status", str(folder.path)]) == 0
    assert capsys.readouterr().out == clean


@pytest.mark.parametrize("text", ["", "mine", "iteration,score\n0,1\n"])
def test_scores_beyond_reading_get_one_line_and_are_written_anew(text, tmp_path, capsys):
    folder = RunFolder(runs.released(tmp_path))
    clean = folder.scores.read_text()
    folder.scores.write_text(text)
    assert cli.main(["status", str(folder.path)]) == 1
    assert "scores.csv has been changed" in capsys.readouterr().err
    runs.run(folder.path, GM, RELEASED)
    assert folder.scores.read_text() == clean
