"""Axes, costs, smoke runs and dropped replays."""

import csv
import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import dopamine_gm
from dopamine_gm import cli
from dopamine_gm.errors import ConfigError
from dopamine_gm.runs import manifest
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.sweeps import cost, grid, measuring, preflight, processes, status
from tests import runs
from tests.sweeps.test_sweep import GOOD, checked_here, states, sweep_file  # noqa: F401

OURS = "'GM': ['gin_configs/cartpole/gm_dqn.gin', 'Torso.hidden_units = [8]']"


def cells_of(axes, **others):
    return grid.Sweep({"M": "m.gin"}, ["Pong"], axes=axes, **others).cells()


def test_axes_cross_and_each_value_has_a_folder_of_its_own():
    axes = {"rate": [0.1, -0.1, 1e5], "MMD.kernel": ["@RBF()", "text"]}
    cells = cells_of(axes)
    assert [cell.gin_bindings for cell in cells[3:5]] == [
        ["rate = -0.1", "MMD.kernel = 'text'"],
        ["rate = 100000", "MMD.kernel = @RBF()"],
    ]
    assert (cells[0].label, cells[0].folder) == (
        "M [rate=0.1, kernel=@RBF()]",
        "m/mmd_kernel_rbf/rate_0.1/pong/seed_0",
    )
    assert {c.folder for c in cells} == {c.folder for c in cells_of(dict(reversed(axes.items())))}


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (["rate"], "Sweep.axes must be like"),
        ({"rate": 0.1}, "The axis 'rate' must be a list"),
        ({"seed": [1]}, "other than game and seed"),
        ({"rate": [object()]}, "Put it in quotes"),
        ({"rate": [1, 1.0]}, "share the folder"),
        ({"gamma": [0.5]}, "gamma is one of Sweep.axes"),
        ({name: list(range(10)) for name in "abcde"}, "up to 20,000 cells"),
    ],
)
def test_bad_axes(axes, message):
    with pytest.raises(ConfigError, match=message):
        cells_of(axes, gin_bindings=["gamma = 0.9"])


def test_a_sweep_is_read_back_and_so_is_one_of_format_1(tmp_path):
    for axes in ({"rate": [1]}, {}):
        manifest.write_manifest(tmp_path, cells := cells_of(axes))
        assert manifest.read_manifest(tmp_path) == cells
    stored = json.loads((tmp_path / "sweep.json").read_text())
    assert stored["format_version"] == 2
    for cell in stored["cells"]:
        del cell["axes"]
    (tmp_path / "sweep.json").write_text(json.dumps(stored | {"format_version": 1}))
    assert manifest.read_manifest(tmp_path) == cells


@pytest.mark.usefixtures("checked_here")
@pytest.mark.thorough
def test_a_study_grows_by_a_value_and_ends_in_its_plot_and_table(tmp_path):
    def study(values):
        return sweep_file(
            tmp_path, [OURS], f"Sweep.axes = {{'GMDQNAgent.num_components': {values}}}"
        )

    first, second = (
        tmp_path / f"out/gm/gmdqnagent_num_components_{k}/cartpole_v1/seed_0" for k in "12"
    )
    bindings = [*runs.TINY, "Torso.hidden_units = [8]"]
    runs.run(first, "cartpole/gm_dqn", [*bindings, "GMDQNAgent.num_components = 1"])
    before = runs.files(first)
    assert cli.main(study([1, 2])) == 0
    assert runs.files(first) == before
    # A forked cell is the run that a process of its own gives.
    runs.run(tmp_path / "alone", "cartpole/gm_dqn", [*bindings, "GMDQNAgent.num_components = 2"])
    assert runs.outcome(second) == runs.outcome(tmp_path / "alone")

    for source, out in (("out", "report"), ("report/curves.csv", "again")):
        assert cli.main(["report", str(tmp_path / source), f"--out={tmp_path / out}"]) == 0
        for name in ("summary.csv", "curves.csv"):
            rows = csv.DictReader((tmp_path / out / name).read_text().splitlines())
            assert {(row["method"], row["GMDQNAgent.num_components"]) for row in rows} == {
                (f"GM [num_components={k}]", k) for k in "12"
            }
        assert (tmp_path / out / "sensitivity.pdf").exists()
        assert r"{GM [num\_components=2]}" in (tmp_path / out / "summary.tex").read_text()


@pytest.mark.usefixtures("checked_here")
@pytest.mark.thorough
def test_a_smoke_run_is_short_learns_and_stays_apart(tmp_path):
    command = [*sweep_file(tmp_path, [OURS], "Sweep.seeds = [3, 4]"), "--smoke"]
    stale = tmp_path / "out/.smoke/gm/cartpole_v1/seed_3"
    shutil.copytree(runs.FIXTURES / "gm_dqn", stale)
    old = manifest.Cell("GM", "CartPole-v1", 3, "gm/cartpole_v1/seed_3", [], [], 2)
    manifest.write_manifest(tmp_path / "out/.smoke", [old])
    large = ["min_replay_history = 9000", "replay_capacity = 1e11"]
    assert cli.main([*command, f"--gin_bindings=Sweep.gin_bindings = {large}"]) == 0
    (cell,) = status.of_folder(tmp_path / "out/.smoke")
    assert (cell.cell.seed, cell.state, len(cell.rows)) == (3, "finished", 2)
    assert 640 <= int(cell.rows[-1]["steps"]) < 1040
    assert RunFolder(stale).read_info()["learned"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == [".smoke"]


@pytest.mark.parametrize("agent", ["gm_dqn", "qr_dqn"])
@pytest.mark.thorough
def test_a_dropped_replay_leaves_the_policies_and_refuses_to_go_on(agent, tmp_path, capsys):
    name = f"cartpole/{agent}"
    (cell,) = grid.Sweep({"m": f"gin_configs/{name}.gin"}, ["CartPole-v1"], [0], runs.TINY).cells()
    folder = RunFolder(tmp_path / cell.folder)
    done = len(runs.run(folder.path, name, runs.TINY).history)

    def predictions():
        policies = (dopamine_gm.load_policy(folder.path, which) for which in ("latest", "best"))
        return [policy.returns([np.ones(4, np.float32)]).mean().numpy() for policy in policies]

    def size():
        return sum(path.stat().st_size for path in folder.checkpoints.iterdir())

    before, whole, scores = predictions(), size(), folder.scores.read_text()
    cell.num_iterations = done + 1
    processes.drop_replay(cell, tmp_path)
    assert (size(), "keeps its replay" in capsys.readouterr().err) == (whole, True)
    cell.num_iterations = done
    processes.drop_replay(cell, tmp_path)
    assert size() < whole / 3
    np.testing.assert_array_equal(predictions(), before)

    folder.scores.unlink()
    runs.run(folder.path, name, runs.TINY)
    assert (folder.scores.read_text(), folder.read_info()["learned"]) == (scores, True)
    cell.gin_bindings.append(f"Runner.num_iterations = {done + 1}")
    assert "has dropped its replay" in preflight._inspect([cell], tmp_path, 1)["error"]
    with pytest.raises(ConfigError, match="has dropped its replay"):
        runs.run(folder.path, name, cell.gin_bindings)


def test_the_total_by_hand(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=7e9))
    cells = cells_of({}, seeds=[0, 1, 2, 3])
    for cell in cells:
        cell.num_iterations = 4
    progress = [("finished", 4), ("stopped", 2), ("waiting", 0), ("waiting", 0)]
    statuses = [status.Status(c, s, [{}] * n) for c, (s, n) in zip(cells, progress, strict=True)]
    needs = {"M": preflight.Needs(4, "CPU:0", 2e9, 1e9, [])}
    measured = {"M": measuring.Measured(36_000, at_peak=3e9, at_end=2e9, without_replay=1e8)}

    keeping = cost.Cost(statuses, tmp_path / "new", jobs=2)
    # Hours: 5 and then 10 on one job. Disk: two checkpoints a cell, and a third for each job.
    assert "2 at a time: about 15.0 hours, and 8.0 GB" in keeping.describe(needs, measured)
    assert not keeping.surely_fits(needs)
    assert "needs about 8.0 GB more" in keeping.disk_warning(measured)
    dropping = cost.Cost(statuses, tmp_path, jobs=2, drops=True)
    assert "and 6.1 GB" in dropping.describe(needs, measured)
    assert dropping.disk_warning(measured) is None


@pytest.mark.usefixtures("checked_here")
@pytest.mark.thorough
def test_a_sweep_warns_of_a_small_disk_and_drops_replays_as_cells_end(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10))
    assert cli.main([*sweep_file(tmp_path, [GOOD]), "--drop-replays"]) == 0
    printed = capsys.readouterr()
    assert "The sweep needs about" in printed.err
    assert "but not extended" in printed.out
    assert states(tmp_path) == ["finished"]
    assert len(list(tmp_path.glob("out/*/*/*/checkpoints/*"))) == 1
