import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from dopamine_gm import cli
from dopamine_gm.errors import ConfigError
from dopamine_gm.reports.comparison import Comparison, Options
from dopamine_gm.reports.readers import read_sources
from dopamine_gm.reports.results import atari_run

PUBLISHED = Path(__file__).parents[3] / "shared/published"
needs_published = pytest.mark.skipif(
    not PUBLISHED.exists(), reason="other authors' results are not part of this repository"
)
MQ_GAMES = "Assault,Asterix,BeamRider,Breakout,MsPacman,Qbert,SpaceInvaders,Tutankham"


def summary_in(folder):
    return {
        row["method"]: row
        for row in csv.DictReader((folder / "summary.csv").read_text().splitlines())
    }


def compare(runs, **options):
    comparison = Comparison(runs, Options(**options), [])
    return {row["method"]: row for row in comparison.summary()}, " ".join(comparison.notes)


@needs_published
def test_the_published_check_values(tmp_path):
    sources = [str(PUBLISHED / name) for name in ("multiquadric", "mmdrl")]
    assert (
        cli.main(["report", *sources, f"--out={tmp_path}", "--score=best", f"--games={MQ_GAMES}"])
        == 0
    )
    found = {method: round(float(row["iqm"]), 3) for method, row in summary_in(tmp_path).items()}
    assert found == {"MQ(h=1)": 16.199, "MQ(h=10)": 16.041, "MMDQN (RBF)": 8.885, "QR-DQN": 10.621}


@needs_published
@pytest.mark.parametrize("name", ["asterix.json", "asterix_CNN.json"])
def test_the_published_dopamine_files_have_five_runs_an_agent(name):
    summary, _ = compare(read_sources([str(PUBLISHED / "dopamine" / name)], "eval", []))
    assert {row["runs"] for row in summary.values()} == {5}


@pytest.mark.thorough
def test_names_stay_text_and_no_tensorflow_is_imported(tmp_path):
    names = ["<b>x</b>", "=1+1", r"$\frac$", "_hidden"]
    rows = [
        [name, "Pong", seed, i, seed + i] for name in names for seed in (0, 1) for i in range(3)
    ]
    with (tmp_path / "in.csv").open("w") as file:
        csv.writer(file).writerows([["method", "game", "seed", "iteration", "score"], *rows])
    for arguments in (["--help"], ["report", "in.csv", "--out=first"]):
        command = [sys.executable, "-X", "importtime", "-m", "dopamine_gm", *arguments]
        process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert "tensorflow" not in process.stderr
    assert "<b>x</b>" in process.stdout

    page = (tmp_path / "first/report.html").read_text()
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert "<b>" not in page
    assert page.count('src="') == page.count('src="data:image/png') == 5
    assert len(list(tmp_path.glob("first/*.png"))) == len(list(tmp_path.glob("first/*.pdf"))) == 5
    assert list(summary_in(tmp_path / "first")) == ["<b>x</b>", "'=1+1", r"$\frac$", "_hidden"]
    assert cli.main(["report", str(tmp_path / "first/curves.csv"), f"--out={tmp_path}/again"]) == 0
    assert summary_in(tmp_path / "again") == summary_in(tmp_path / "first")


def test_a_report_made_from_curves_csv_still_warns_of_different_protocols(tmp_path, capsys):
    (tmp_path / "pong.json").write_text('[{"Agent": "DQN", "Iteration": 0, "Value": 1}]')
    (tmp_path / "mmdqn_eval_episode_return.csv").write_text("Pong,2")
    for source, out in ((tmp_path, "first"), (tmp_path / "first/curves.csv", "again")):
        assert cli.main(["report", str(source), f"--out={tmp_path / out}", "--returns=mixed"]) == 0
        printed = capsys.readouterr().out
        assert "differ. Returns: eval for MMDQN (RBF); train for DQN." in printed
        assert "differ. Sticky actions: False for MMDQN (RBF); True for DQN." in printed
        assert "differ. No-op starts: 30 for MMDQN (RBF); 0 for DQN." in printed


@pytest.mark.parametrize(
    ("options", "score"),
    [
        ({}, 3),
        ({"score": "best"}, 9),
        ({"smooth": 2}, 6),
        ({"smooth": 99}, 4),
        ({"max_frames": 2e6}, 9),
    ],
)
def test_scores_by_hand(options, score):
    summary, notes = compare([atari_run("A", "Boxing", 0, [0, 9, 3])], **options)
    assert summary["A"]["iqm"] == pytest.approx((score - 0.1) / (12.1 - 0.1))
    assert summary["A"]["iqm_low"] is None
    assert "Too few seeds for an interval" in notes


def test_only_shared_games_with_a_human_score_are_aggregated():
    runs = [
        atari_run(m, game, 0, [14.6])
        for m in "AB"
        for game in ("Pong", "Pooyan", "MinAtar/Breakout")
    ]
    summary, notes = compare([*runs, atari_run("A", "Qbert", 0, [1e6])])
    assert [(row["iqm"], row["games"]) for row in summary.values()] == [(1, 1)] * 2
    assert "not every method has them: Qbert." in notes
    assert "lack of a human score: MinAtar/Breakout, Pooyan." in notes


def test_games_without_human_scores_get_another_scale():
    runs = [atari_run(m, game, 0, [0, top]) for m, top in [("A", 5), ("B", 20)] for game in "xy"]
    summary, notes = compare(runs)
    assert [row["iqm"] for row in summary.values()] == [0.25, 1]
    assert "no human scores for x, y" in notes
    summary, notes = compare(runs, games=["X"])
    assert (summary["A"]["iqm"], summary["A"]["scale"]) == (5, "raw score")
    with pytest.raises(ConfigError, match="No source has the game 'Pong'"):
        compare(runs, games=["Pong"])


def test_no_shared_game_still_gives_curves(tmp_path, capsys):
    (tmp_path / "in.csv").write_text(
        "method,game,seed,iteration,score\nA,Pong,0,0,1\nB,Qbert,0,0,1"
    )
    assert cli.main(["report", str(tmp_path / "in.csv"), f"--out={tmp_path}"]) == 0
    assert "No game was played by every method" in capsys.readouterr().out
    assert summary_in(tmp_path)["A"]["iqm"] == ""
    assert [path.name for path in tmp_path.glob("*.png")] == ["curves.png"]


def test_lengths_are_said_to_differ_only_among_runs_that_are_compared():
    def notes(*longer):
        short = [atari_run(method, "Pong", 0, [1]) for method in "ABC"]
        return compare(short + [atari_run(name, "Qbert", 0, [1] * n) for name, n in longer])[1]

    assert "differ in length" not in notes(("A", 3), ("B", 3))
    assert "(frames): A 3M; B 2M. " in notes(("A", 3), ("B", 2))
    assert "differ in length" not in notes(("A", 3), ("B", 3), ("C", 3))


@pytest.mark.parametrize(("tenths", "said"), [(19, True), (20, False), (21, True)])
def test_lengths_are_compared_in_frames_however_iterations_are_cut(tenths, said):
    fine = atari_run("A", "Pong", 0, [1] * tenths)
    fine.frames = fine.frames * 0.1007
    _, notes = compare([fine, atari_run("B", "Pong", 0, [1, 2])])
    assert ("differ in length" in notes) == said


def test_differences_in_protocol_are_said():
    first = atari_run("A", "Pong", 0, [1, 2], protocol={"sticky_actions": True, "returns": "train"})
    second = atari_run("B", "Pong", 0, [1], protocol={"sticky_actions": False, "returns": "eval"})
    _, notes = compare([first, second])
    assert "Returns: train for A; eval for B" in notes
    assert "Sticky actions: True for A; False for B" in notes
    assert "differ in length" in notes
    assert "A 2M; B 1M" in notes
    assert (
        "differ"
        not in compare([first, atari_run("B", "Pong", 0, [1, 2], protocol=first.protocol)])[1]
    )


def test_curves_stop_where_a_run_does():
    runs = [atari_run("A", "Pong", 0, [1, 2, 3]), atari_run("A", "Pong", 1, [5, 6])]
    comparison = Comparison(runs, Options(), [])
    np.testing.assert_array_equal(comparison.curves("A", "Pong")[1], [[1, 5], [2, 6], [3, np.nan]])
    assert list(comparison.iqm_over_training("A")[0]) == [1e6, 2e6]
