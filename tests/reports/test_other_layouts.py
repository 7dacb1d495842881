"""Final scores, Stable-Baselines3's monitors, and folders that hold more than results."""

import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dopamine_gm import cli
from dopamine_gm.basics import csv_table
from dopamine_gm.errors import ConfigError
from dopamine_gm.reports import results
from dopamine_gm.reports.readers import read_sources
from tests.reports.test_readers import CLEAN, curves, read, saved
from tests.reports.test_report import summary_in

FINALS = "game,seed,score\nalien,1,1000\nalien,2,1400\npong,1,18\n"
EXPECTED = [("Mine", "Alien", [1000]), ("Mine", "Alien", [1400]), ("Mine", "Pong", [18])]


def monitor(rows, game="QbertNoFrameskip-v4", start=0.0):
    return f"#{json.dumps({'t_start': start, 'env_id': game})}\nr,l,t\n{rows}"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", FINALS),
        ("a.csv", "Table 3\n\n" + FINALS.replace(",", ";").upper()),
        ("a.csv", "game,score\nalien,1000\nalien,1400\npong,18"),
        ("a.json", '{"Alien": [1000, 1400.0], "Pong": [18, null]}'),
        ("a.csv", FINALS.replace("score", "score,remark") + "Total,3,2418\npong,mean,18"),
        ("a.json", '{"X": {"Alien": [1000, 1400], "Pong": [18]}}'),
    ],
)
def test_final_scores(name, text, tmp_path):
    runs = read(f"Mine={saved(tmp_path, text, name)}")
    assert curves(runs) == EXPECTED
    assert not any(run.has_curve for run in runs)


def test_final_scores_beside_curves_survive_curves_csv(tmp_path, capsys):
    rows = [
        f"A,{g},{s},{i},{s + i},{i}000" for g in ("Pong", "Alien") for s in (0, 1) for i in (1, 2)
    ]
    both = saved(tmp_path, "\n".join(["method,game,seed,iteration,score,frames", *rows]))
    sources = [str(both), str(saved(tmp_path, FINALS, "theirs.csv"))]
    for given_sources, out in ((sources, "first"), ([f"{tmp_path}/first/curves.csv"], "again")):
        assert cli.main(["report", *given_sources, f"--out={tmp_path / out}", "--score=best"]) == 0
        printed = capsys.readouterr().out
        assert "Only final scores, from runs of unstated length: theirs. --score best" in printed
        assert not re.search("against iterations|differ in length", printed)
    assert summary_in(tmp_path / "again") == summary_in(tmp_path / "first")


@pytest.mark.parametrize(
    ("game", "name", "skip"),
    [("QbertNoFrameskip-v4", "Qbert", 1), ("ALE/Qbert-v5", "Qbert", 4), ("Taxi-v3", "Taxi-v3", 1)],
)
def test_a_monitor(game, name, skip, tmp_path):
    text = monitor("50.0,1200,1.0\n125.0,1300,2.0\n300.0,1500,3.0\n", game)
    (run,) = read(f"Mine={saved(tmp_path, text, '0.monitor.csv')}")
    assert curves([run]) == [("Mine", name, [50, 125, 300])]
    assert (list(run.frames / skip), run.protocol) == ([1200, 2500, 4000], {"returns": "train"})


def test_one_folders_monitors_are_one_run_in_order_of_time(tmp_path):
    for seed in (1, 2):
        (folder := tmp_path / f"ppo/seed_{seed}").mkdir(parents=True)
        saved(folder, monitor(f"{seed},10,1\n3,10,3"), "0.monitor.csv")
        saved(folder, monitor("2,10,0.5", start=1.5), "1.monitor.csv")
    assert curves(read(tmp_path / "ppo")) == [("ppo", "Qbert", [s, 2, 3]) for s in (1, 2)]


def test_a_long_monitor_scores_the_last_hundredth_of_its_steps(tmp_path):
    text = monitor("".join(f"{i},7,{i}\n" for i in range(1000)))
    (run,) = read(saved(tmp_path, text, "monitor.csv"))
    assert (len(run.scores), run.scores[-1], run.frames[-1]) == (100, 994.5, 7000)


def test_dopamines_charts_get_no_note_and_other_strays_few(tmp_path):
    saved(tmp_path, '[{"Iteration": 0, "Value": -20, "Agent": "DQN"}]', "pong.json")
    saved(tmp_path, '{"mark": "line"}', "pong.vg.json")
    assert len(read_sources([str(tmp_path)], "eval", notes := [])) == 1
    assert notes == []
    for number in range(50):
        saved(tmp_path, '{"rate": 0.1, "layers": [64, 64]}', f"settings_{number}.json")
    assert len(read_sources([str(tmp_path)], "eval", notes)) == 1
    assert (len(notes), "45 more files" in notes[-1]) == (6, True)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"Pong": [1,\n', "not whole JSON: it goes wrong at line 2"),
        ("a.json", "[" * 100_000, "not whole JSON"),
        ("a.json", "3", "holds no scores"),
        ("a.json", '{"Pong": [[1, 2]]}', "no list of final scores under 'Pong'"),
        ("a.json", '[{"Agent": "A", "Value": 1}]', "record 1, has no Iteration"),
        ("a.json", '[{"Agent": "A", "Value": [], "Iteration": 0}]', "needs numbers"),
        ("a.csv", "game,DQN,C51\nPong,1,2", "The nearest lacks score"),
        ("a.csv", "agent,game,seed,score\nA,Pong,1,2\nB,Pong,1,3", "column named method"),
        ("a.csv", "method,game,step,score\nA,Pong,1,2", "one column named 'seed'"),
        ("a.csv", "method,game,seed,step,score\nA,Pong,0,1,2\nA,Pong,0,2,3", "named iteration"),
        ("a.csv", CLEAN + '"' + "x" * 200_000, "a quote that is never closed"),
        ("monitor.csv", "r,l\n1,2", "The nearest lacks t"),
        ("monitor.csv", monitor("1,2,3\n4"), "line 4: the l is empty"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_that_cannot_be_read_names_what_is_missing(name, text, message, tmp_path):
    with pytest.raises(ConfigError, match=message) as caught:
        read(saved(tmp_path, text, name))
    assert not re.search(r"Error|Expecting|field larger", str(caught.value).split(name)[-1])


def test_too_many_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "MAX_RUNS", 2)
    with pytest.raises(ConfigError, match="holds 3 runs, and the limit is 2"):
        read(saved(tmp_path, FINALS))


@given(st.lists(st.floats(allow_infinity=False), min_size=1, max_size=12), st.sampled_from(".,"))
def test_numbers_come_back_across_blocks(values, mark):
    text = "game\tscore\n" + "".join(f"g\t{x:.17e}\n".replace(".", mark) for x in values)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_table, "_ROWS_IN_A_BLOCK", 5)
        table = csv_table.Table("a.tsv", text, ["score"])
        np.testing.assert_array_equal(table.numbers("score"), values)
        assert table.cell(len(values) - 1, "score") == text.split()[-1]
