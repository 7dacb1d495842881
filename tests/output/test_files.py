"""No command destroys what it did not write, and a report counts each run once."""

import csv
import resource
import shutil
import signal

import pytest

from dopamine_gm import cli
from dopamine_gm.reports.comparison import Comparison, Options
from dopamine_gm.reports.readers import read_sources
from dopamine_gm.reports.results import atari_run
from tests import runs

SCORES = "method,game,seed,iteration,score\nA,Pong,0,0,1\nA,Qbert,0,0,2\nB,Alien,0,0,3\n"
RUN = runs.FIXTURES / "gm_dqn"


def report(source, out, *more):
    return cli.main(["report", str(source), f"--out={out}", *more])


def as_released(folder):
    """Release 0.1.0 kept no list of its files."""
    for record in folder.glob(".*.json"):
        record.unlink()


@pytest.fixture
def scores(tmp_path):
    (tmp_path / "scores.csv").write_text(SCORES)
    return tmp_path / "scores.csv"


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.thorough
def test_a_report_replaces_its_own_files_but_not_its_source(released, scores, tmp_path, capsys):
    out = tmp_path / "res"
    assert report(scores, out) == 0
    if released:
        as_released(out)
    before = runs.files(out)
    for source in (out / "curves.csv", out):
        assert report(source, out, "--games=Pong") == 1
        assert "curves.csv is a source" in capsys.readouterr().err
        assert runs.files(out) == before
    assert report(scores, out, "--games=Pong,Alien") == 0
    assert "Qbert" not in (out / "curves.csv").read_text()


@pytest.mark.parametrize("name", ["summary.csv", "curves.png"])
@pytest.mark.parametrize("over_ours", [False, True])
def test_a_report_keeps_the_users_file(name, over_ours, scores, tmp_path, capsys):
    out = tmp_path / "res"
    out.mkdir()
    assert not over_ours or report(scores, out) == 0
    (out / name).write_text("mine")
    before = runs.files(out)
    assert report(scores, out) == 1
    assert f"{name} would be replaced" in capsys.readouterr().err
    assert runs.files(out) == before


def test_a_study_keeps_the_users_file(tmp_path):
    (tmp_path / "contraction.csv").write_text("mine")
    assert (
        cli.main(["contraction", f"--out={tmp_path}", "--gin_bindings=Contraction.cases = 2"]) == 1
    )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_evaluate_keeps_a_runs_record(tmp_path):
    folder = shutil.copytree(RUN, tmp_path / "run")
    assert cli.main(["evaluate", str(folder), f"--json={folder / 'run.json'}"]) == 1
    assert (folder / "run.json").read_text() == (RUN / "run.json").read_text()


def test_export_knows_its_own_folder_and_keeps_the_users_files_there(tmp_path):
    (tmp_path / "policy.json").write_text('{"mine": true}')
    command = ["export", str(RUN), f"--out={tmp_path}"]
    assert cli.main(command) == 1
    (tmp_path / "policy.json").unlink()
    assert cli.main(command) == 0
    as_released(tmp_path)
    mine = [tmp_path / "assets/notes.txt", tmp_path / "variables/mine.npy"]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert cli.main([*command, "--gin_bindings=Policy.risk = @CVaR()"]) == 0
    assert [path.read_text() for path in mine] == ["mine"] * 2


def test_export_to_a_full_disk(tmp_path, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        status = cli.main(["export", str(RUN), f"--out={tmp_path}"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1
    assert "Free some room" in capsys.readouterr().err
    assert not runs.files(tmp_path)


def run_count(folder):
    return [
        row["runs"] for row in csv.DictReader((folder / "summary.csv").read_text().splitlines())
    ]


def test_a_report_beside_its_runs_does_not_read_itself(tmp_path):
    shutil.copytree(RUN, tmp_path / "run")
    for _ in range(2):
        assert report(tmp_path, tmp_path) == 0
        assert run_count(tmp_path) == ["1"]
    assert len(read_sources([str(tmp_path / "run"), str(tmp_path / "curves.csv")], "eval", [])) == 1


def test_copies_of_a_seed_count_once_and_the_longest_stays(tmp_path):
    for name in ("a backup", "b", "c"):
        shutil.copytree(RUN, tmp_path / name)
    earlier = tmp_path / "a backup/scores.csv"
    earlier.write_text("\n".join(earlier.read_text().splitlines()[:2]))
    notes = []
    for sources in ([tmp_path], [f"Mine={path}" for path in sorted(tmp_path.iterdir())]):
        (run,) = read_sources(list(map(str, sources)), "eval", notes)
        assert len(run.scores) == 2
    assert ["copies of other runs: 2" in note for note in notes] == [True, True]


def test_runs_that_share_only_a_seed_are_pointed_out():
    notes = []
    Comparison([atari_run("A", "Pong", 0, [score]) for score in (1, 2)], Options(), notes)
    assert "share a seed" in " ".join(notes)


@pytest.mark.parametrize(
    ("asked", "game"),
    [
        ("MinAtar/Breakout", "MinAtar/Breakout"),
        ("minatar/breakout", "MinAtar/Breakout"),
        ("ALE/Breakout-v5", "Breakout"),
        ("breakout", "Breakout"),
        ("Freeway", "MinAtar/Freeway"),
        ("CartPole-v0", "CartPole-v0"),
    ],
)
def test_a_game_is_chosen_within_its_suite_and_version(asked, game):
    games = ("Breakout", "MinAtar/Breakout", "MinAtar/Freeway", "CartPole-v0", "CartPole-v1")
    found = [atari_run("A", name, 0, [1]) for name in games]
    assert Comparison(found, Options(games=[asked]), []).games == [game]
