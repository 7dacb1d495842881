import json
import os
import subprocess
import sys

import pytest

from dopamine_gm import cli, metrics
from dopamine_gm.doctor import report, speeds, updates  # noqa: F401 (before gin is locked)
from dopamine_gm.machine import cpu
from dopamine_gm.networks import devices
from tests import runs


@pytest.mark.slow
def test_the_whole_command(tmp_path):
    command = [sys.executable, "-m", "dopamine_gm", "doctor", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    found = json.loads(done.stdout)
    assert all(0 < each["error"] < 1e-3 for each in found["updates"])
    assert [each["num_envs"] for each in found["speeds"]] == [1, 1, 4, 16, 1, 4, 16, 32]
    for each in found["speeds"]:
        seconds = 50e6 / each["train_rate"] + 25e6 / each["eval_rate"]
        assert each["hours"] == pytest.approx(seconds / 3600)
    assert list(tmp_path.iterdir()) == []


def test_every_shipped_metric_and_kernel_has_a_case():
    from dopamine_gm import kernels, losses

    classes = [each for module in (metrics, kernels, losses) for each in vars(module).values()]
    shipped = {
        each.__name__
        for each in classes
        if isinstance(each, type) and issubclass(each, metrics.Metric | kernels.Kernel)
    }
    unnamed = {name for name in shipped if f"({name}" not in " ".join(updates.cases())}
    assert {name for name in unnamed if name[0] != "_"} == {"Metric", "Kernel", "MMD"}


@pytest.mark.parametrize(("factor", "status"), [(1.0, 0), (1.01, 1), (float("nan"), 1)])
@pytest.mark.thorough
def test_a_wrong_update_fails_it(monkeypatch, capsys, factor, status):
    energy, surrogate = updates.cases()["GM-DQN (Energy)"], metrics.MMD.surrogate
    monkeypatch.setattr(updates, "cases", lambda: {"Energy": energy})
    monkeypatch.setattr(speeds, "time_all", lambda on_gpu: [])
    monkeypatch.setattr(metrics.MMD, "surrogate", lambda *given: factor * surrogate(*given))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert cli.main(["doctor"]) == status
    printed = capsys.readouterr().out
    assert ("WRONG" in printed) == ("Do not train" in printed) == bool(status)
    assert "JAX uses GPU" in printed or "JAX uses CPU:0. CUDA_VISIBLE_DEVICES is ''" in printed


@pytest.mark.skipif(not cpu._HAS_ONEDNN, reason="TensorFlow has no oneDNN here")
@pytest.mark.parametrize(("given", "expected"), [({}, "1"), ({cpu.ONEDNN_VARIABLE: "0"}, "0")])
def test_importing_the_package_asks_for_onednn_unless_the_user_has_chosen(given, expected):
    others = {name: value for name, value in os.environ.items() if name != cpu.ONEDNN_VARIABLE}
    code = f"import dopamine_gm, os; print(os.environ['{cpu.ONEDNN_VARIABLE}'])"
    printed = subprocess.check_output([sys.executable, "-c", code], env=others | given, text=True)
    assert printed.strip() == expected


@pytest.mark.skipif(not cpu._HAS_ONEDNN, reason="TensorFlow has no oneDNN here")
@pytest.mark.thorough
def test_dopamines_own_command_trains_with_onednn(tmp_path):
    clean = {name: value for name, value in os.environ.items() if name != cpu.ONEDNN_VARIABLE}
    bindings = [*runs.TINY, "Runner.num_iterations = 1", "ResumableRunner.device = 'cpu'"]
    output = runs.train(tmp_path, "cartpole/gm_dqn", bindings, fresh=True, env=clean)
    (start,) = json.loads((tmp_path / "run.json").read_text())["starts"]
    assert start["onednn"]
    assert "left oneDNN off" not in output


@pytest.mark.skipif(not cpu._HAS_ONEDNN, reason="TensorFlow has no oneDNN here")
def test_a_run_that_starts_without_onednn_gives_the_remedy(tmp_path, monkeypatch, capsys):
    monkeypatch.delenv(cpu.ONEDNN_VARIABLE, raising=False)
    monkeypatch.setattr(devices, "uses_onednn", lambda: False)
    bindings = [*runs.TINY, "Runner.num_iterations = 1", "ResumableRunner.device = 'cpu'"]
    runner = runs.run(tmp_path, "cartpole/gm_dqn", bindings)
    assert "export TF_ENABLE_ONEDNN_OPTS=1" in capsys.readouterr().err
    (start,) = runner.folder.read_info()["starts"]
    assert (start["onednn"], start["tf32"]) == (False, False)


@pytest.mark.thorough
def test_it_checks_the_update_from_rollouts():
    assert 0 < updates.gradient_error(*updates.cases()["GM-DQN (Energy, Rollouts)"]) < 1e-3
