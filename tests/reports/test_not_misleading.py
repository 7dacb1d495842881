"""Like is compared with like, and other tools' files are read for what they are."""

import re
import shlex
import warnings

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dopamine_gm import cli
from dopamine_gm.errors import ConfigError
from dopamine_gm.output import text_table
from dopamine_gm.reports import intervals
from dopamine_gm.reports.readers import read_sources
from dopamine_gm.reports.results import atari_run
from dopamine_gm.sweeps import grid
from tests import runs
from tests.reports.test_other_layouts import monitor
from tests.reports.test_readers import read, saved
from tests.reports.test_report import compare, summary_in

RESULTS = runs.ROOT / "tests/fixtures/results"


@pytest.fixture
def report(tmp_path, capsys, monkeypatch):
    """Gives the summary's rows, or None if it was refused, and all that was printed."""
    monkeypatch.setattr("dopamine_gm.reports.plots.Plotter.plots", lambda _: [])

    def call(*arguments):
        failed = cli.main(["report", *map(str, arguments), f"--out={tmp_path}/report"])
        printed = "".join(capsys.readouterr())
        return None if failed else summary_in(tmp_path / "report"), printed

    return call


def rising(method, seed, length):
    return atari_run(method, "Task", seed, 10 * np.arange(1, length + 1) + seed)


def test_a_seed_that_has_just_begun_is_compared_at_its_own_length():
    def study():
        return [
            rising(m, seed, 2 if (m, seed) == ("A", 3) else 9) for m in "AB" for seed in range(4)
        ]

    def means_and_lengths(**options):
        return [(row["mean"], row["scored_at"]) for row in compare(study(), **options)[0].values()]

    assert means_and_lengths() == means_and_lengths(score="best") == [(21.5, "2M")] * 2
    assert means_and_lengths(min_frames=8e6) == [(91, "9M"), (91.5, "9M")]
    assert means_and_lengths(lengths="own") == [(74, "2M to 9M"), (91.5, "9M")]


def test_the_table_says_the_length_and_the_curves_stay_whole(report, tmp_path):
    rows = [
        f"A,Task,{seed},{i},{i},{i}000" for seed, n in enumerate((9, 9, 2)) for i in range(1, n + 1)
    ]
    summary, printed = report(
        saved(tmp_path, "\n".join(["method,game,seed,iteration,score,frames", *rows]))
    )
    assert float(summary["A"]["mean"]) == 2
    assert re.search(r"at frames.*\nA .* 3 +2k ", printed)
    assert "by 2k frames" in (tmp_path / "report/summary.tex").read_text()
    assert len((tmp_path / "report/curves.csv").read_text().splitlines()) == 1 + len(rows)


def test_training_and_evaluation_returns_are_ranked_together_only_on_request(report, tmp_path):
    text = "method,game,seed,score,returns\nA,Task,0,1,train\nA,Task,0,9,eval\nB,Task,0,2,train\n"

    def means(*options):
        summary, printed = report(saved(tmp_path, text), *options)
        return [float(row["mean"]) for row in summary.values()] if summary else printed

    assert means() == [1, 2]
    assert means("--returns=mixed") == [9, 2]
    assert "eval for A; train for B" in means("--returns=eval")
    text += "C,Task,0,5,eval\n"
    assert "--returns mixed" in means()
    assert means("--methods=A,C") == [9, 5]


def test_a_run_column_is_a_seed_and_two_runs_give_an_interval(report):
    (row,) = report(RESULTS / "two_runs.csv")[0].values()
    assert float(row["iqm"]) == pytest.approx(0.633, abs=1e-3)
    assert float(row["iqm_low"]) < 0.6 < 0.66 < float(row["iqm_high"])


scores = st.lists(st.sampled_from([0.0, 1.0, 200.0]), min_size=2, max_size=9).map(np.array)


@given(st.lists(scores, min_size=1, max_size=4))
@example([np.array([0.0, 1.0]), np.array([199.0, 200.0])])
@example([np.array([200.0] * 8 + [9.0])])
def test_only_runs_that_agree_give_an_interval_of_no_width(games):
    for kind in intervals.KINDS.values():
        for estimator in kind.of_scores.values():
            _, low, high = estimator(games)
            assert (high > low + 1e-9) == any(map(np.ptp, games))


def test_rl_zoos_folders_are_methods(report):
    found = {
        name: round(float(row["iqm"]), 3)
        for name, row in report(RESULTS / "rl_zoo_tree")[0].items()
    }
    assert found == {"rl zoo tree dqn": 0.771, "rl zoo tree qrdqn": 0.912}


def test_a_monitor_that_was_appended_to_keeps_its_order(tmp_path):
    (run,) = read(RESULTS / "appended_monitor")
    assert run.scores.tolist() == [10, 20, 40, 300, 500]
    (newest_first,) = read(saved(tmp_path, monitor("3,1,3\n2,1,2\n1,1,1"), "monitor.csv"))
    assert newest_first.scores.tolist() == [1, 2, 3]
    shuffled = monitor("".join(f"1,1,{t}\n" for t in (5, 1, 7, 2, 8, 3, 6, 4)))
    with pytest.raises(ConfigError, match="line 4: t falls here"):
        read(saved(tmp_path, shuffled, "monitor.csv"))


@pytest.mark.parametrize("in_folders", [False, True])
def test_a_monitors_evaluation_stays_apart_from_its_training(in_folders, tmp_path):
    source = RESULTS / "train_and_eval"
    for phase in ("train", "eval") * in_folders:
        (tmp_path / phase).mkdir()
        saved(tmp_path / phase, (source / f"{phase}.monitor.csv").read_text(), "monitor.csv")
    for kind, expected in {
        "train": ([20, 40, 60], [20, 60, 120]),
        "eval": ([200, 500], [60, 120]),
    }.items():
        (run,) = read_sources([str(tmp_path if in_folders else source)], kind, [])
        assert (run.scores.tolist(), run.frames.tolist(), run.protocol["returns"]) == (
            *expected,
            kind,
        )


@pytest.mark.parametrize(
    ("name", "columns", "mean", "count"),
    [
        ("tensorboard_scalar.csv", "Wall time, Step, Value", 130.25, 1),
        ("dqn_zoo_layout.csv", "environment_name, seed, iteration", (20.7 - 11) / 35.3, 2),
    ],
)
def test_a_refusal_lists_the_columns_and_its_example_reads_them(name, columns, mean, count, report):
    summary, printed = report(RESULTS / name)
    assert summary is None
    assert f"Its columns are {columns}" in printed
    (row,) = report(RESULTS / name, *shlex.split(printed.split("as in ")[1]))[0].values()
    assert (float(row["mean"]), int(row["runs"])) == (pytest.approx(mean), count)


def test_named_columns_in_any_case_and_their_mistakes(report):
    zoo = RESULTS / "dqn_zoo_layout.csv"
    named = "--columns=GAME=Environment Name, score=train_episode_return"
    summary, printed = report(zoo, named, "--columns=frames=frame")
    assert float(summary["dqn_zoo_layout"]["mean"]) == pytest.approx((20.7 - 16.5) / 35.3)
    assert "(train returns)" in printed
    assert "Did you mean 'score'" in report(zoo, "--columns=scor=x")[1]
    assert "no column 'fram'" in report(zoo, named, "--columns=frames=fram")[1]


@pytest.mark.thorough
def test_chinese_and_japanese_names_draw_with_at_most_one_warning(tmp_path, capsys):
    names = ["混合ガウス分布" * 15, "分位数回归"]
    rows = [
        f"{name},倉庫,{seed},{i},{i + seed}" for name in names for seed in (0, 1) for i in (1, 2)
    ]
    source = saved(tmp_path, "\n".join(["method,game,seed,iteration,score", *rows]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert cli.main(["report", str(source), f"--out={tmp_path}/report"]) == 0
    assert [each.message for each in caught if each.category is UserWarning] == []
    assert len(capsys.readouterr().err.splitlines()) <= 1
    assert text_table.render([["倉庫", "x"], ["a", "y"]]) == "倉庫  x\na     y"


def test_long_names_make_folders_of_their_own(tmp_path):
    long = "混合ガウス分布" * 13
    sweep = grid.Sweep({long + "一": "a.gin", long + "二": "a.gin"}, [long], axes={"x": [long]})
    for cell in sweep.cells():
        (tmp_path / cell.folder).mkdir(parents=True)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_row_of_totals_under_a_column_that_is_not_read_is_no_score(tmp_path):
    (path := tmp_path / "log.csv").write_text("Time,Step,Value\n5,10,2\n6,20,3\nTotal,30,5\n")
    (run,) = read_sources([str(path)], "eval", [], titles={"score": "Value", "frames": "Step"})
    assert run.scores.tolist() == [2, 3]
