"""A mistake in a gin file gets one line, with its place and the remedy."""

import re
import shutil
from pathlib import Path

import pytest

import dopamine_gm
from dopamine_gm import cli, errors
from tests import runs

INCLUDE = "include 'gin_configs/cartpole/gm_dqn.gin'\n"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def build(text, *bindings, encoding="utf-8"):
    Path("mine.gin").write_text(text, encoding)
    return runs.build("run", "mine.gin", bindings)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("game = Breakout", "Write text in quotes, as 'Breakout'"),
        ("sticky_actions = true", "Write True"),
        ("game = ‘CartPole-v1’", "plain quotes"),
        ("replay_capacity = 10 * 1000", "no arithmetic"),
        ("GMDQNAgent.gamma = %gama", "no macro %gama. Did you mean 'gamma'"),
        ("gamma = %gamma", "refers to itself"),
        ("GMDQNAgent.gama = 0.9", "no setting gama. Did you mean 'gamma'"),
        ("GMDQAgent.gamma = 0.9", "Did you mean 'GMDQNAgent'"),
        ("MMD.kernel = @Multiquadrik()", "Did you mean 'Multiquadric'"),
        ("include 'gone.gin'", "no gin file 'gone.gin'"),
        ("include 'mine.gin'", "includes itself"),
        ("import my_kernal", "no module my_kernal"),
        ("learning_rte = 0.1", "Did you mean 'learning_rate'"),
        ("Seed = 3", "Did you mean 'seed'"),
        ("num_components = 3", "Did you mean 'GMDQNAgent.num_components'"),
        ("batch_size = 0", "must be a whole number"),
        ("batch_size = 1000000000", "from 1 to 1,000,000"),
        ("Torso.hidden_units = [1000000000]", "the limit is 500,000,000"),
        ("game = 'Cartpol-v1'", "Did you mean 'CartPole-v1'"),
    ],
)
def test_the_file_the_line_and_the_remedy(line, advice):
    with pytest.raises(errors.Error) as caught:
        build(f"{INCLUDE}\n{line}\n")
    assert re.fullmatch(rf"mine.gin, line 3: .*{re.escape(advice)}.*", errors.message(caught.value))


@pytest.mark.parametrize("line", ["game = Breakout", "GMDQNAgent.gamma = %gama", "Seed = 1"])
@pytest.mark.thorough
def test_under_the_train_command_too(line):
    Path("mine.gin").write_text(f"{INCLUDE}{line}\n")
    output = runs.train("run", "mine.gin", status=1)
    assert output.splitlines()[-1].startswith("Error: mine.gin, line 2: ")


def test_a_binding_is_named_by_its_text():
    with pytest.raises(errors.Error, match=r'^--gin_bindings "game=Pong": Pong is not a value'):
        build(INCLUDE, "seed = 1", "game=Pong")


@pytest.mark.parametrize(
    "binding",
    [
        "batch_size = 1000000000",
        "Torso.hidden_units = [1000000000]",
        "JaxQuantileAgent.num_atoms = 1000000000",
        "learning_rate = '0.1'",
    ],
)
def test_the_bundled_agents_have_limits_too(binding):
    with pytest.raises(errors.Error, match=f'^--gin_bindings "{re.escape(binding)}": '):
        runs.build("run", "cartpole/qr_dqn", [binding])


def test_an_error_in_the_users_module_keeps_its_traceback(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("broken_module.py").write_text("1 / 0")
    with pytest.raises(ZeroDivisionError):
        build(f"{INCLUDE}import broken_module\n")


def test_a_byte_order_mark_is_read_and_another_encoding_is_named():
    assert build(f"{INCLUDE}seed = 3  # für\r\n", encoding="utf-8-sig").seed == 3
    with pytest.raises(errors.Error, match=r"mine.gin is not UTF-8"):
        build(INCLUDE, encoding="utf-16")


@pytest.mark.parametrize("agent", ["gm_dqn", "iqn"])
def test_a_whole_number_may_have_an_exponent(agent):
    bindings = ["replay_capacity = 1e5", "Runner.training_steps = 2.5e5", "gamma = 1.0"]
    config = runs.build(
        "run", f"cartpole/{agent}", [*bindings, "Torso.hidden_units = [1e1]"]
    ).usage.config
    for line in ("capacity = 100000", "training_steps = 250000", "units = [10]", "gamma = 1.0"):
        assert f"{line}\n" in config


def test_bindings_without_effect_get_one_warning(capsys):
    build(f"gamma = 0.5\n{INCLUDE}CVaR.alpha = 0.1\nnote = 'first try'\n", "MMDQNAgent.gamma = 0.1")
    assert capsys.readouterr().err == (
        "Warning: These settings had no effect: gamma (mine.gin, line 1), which a later include "
        "sets again; CVaR.alpha (mine.gin, line 3); note (mine.gin, line 4); MMDQNAgent.gamma "
        '(--gin_bindings "MMDQNAgent.gamma = 0.1").\n'
    )
    build(f"{INCLUDE}level = 0.1\nCVaR.alpha = %level\nGMDQNAgent.risk = @CVaR()")
    assert not capsys.readouterr().err


@pytest.mark.thorough
def test_a_macro_that_another_agent_would_use_is_no_slip(capsys):
    runs.build("run", "atari/qr_dqn", ["gradient_clip = 10", "replay_capacity = 50000"])
    assert "no effect: gradient_clip" in capsys.readouterr().err


def test_a_run_that_was_started_with_a_slip_still_resumes(capsys):
    shutil.copytree(runs.FIXTURES / "gm_dqn", "run")
    with Path("run/config.gin").open("a") as file:
        file.write("learning_rte = 0.1\n")
    runs.run(
        "run", "cartpole/gm_dqn", [*runs.TINY, "Torso.hidden_units = [4]", "learning_rte = 0.1"]
    )
    assert "no effect: learning_rte" in capsys.readouterr().err


def test_the_other_commands_say_the_same(capsys):
    run = runs.FIXTURES / "gm_dqn"
    dopamine_gm.load_policy(run, gin_bindings=["CVaR.alpha = 0.25"])
    assert "no effect: CVaR.alpha" in capsys.readouterr().err
    assert cli.main(["evaluate", str(run), "--gin_bindings=sticky_action = True"]) == 1
    assert "Did you mean 'sticky_actions'" in capsys.readouterr().err
    Path("sweep.gin").write_text("include 'gin_configs/sweeps/demo.gin'\nseeds = [1]", "utf-8-sig")
    assert cli.main(["sweep", "sweep.gin", "--base_dir=out"]) == 1
    assert "sweep.gin, line 2: nothing uses the macro seeds" in capsys.readouterr().err
