import re
import shutil
import subprocess

import numpy as np
import pytest

from dopamine_gm.errors import ConfigError
from dopamine_gm.output import text_table
from dopamine_gm.reports import plots, sensitivity, views
from dopamine_gm.reports.comparison import Comparison, Options
from dopamine_gm.reports.results import atari_run
from dopamine_gm.runs.manifest import describe_axes

NAMES = [r"[a]_b & 5% #1 {x} \input{y} $z$ ~^<>|`--", "*Cramér α λ ą 中", "plain"]


def comparison_of(scores, **options):
    runs = [atari_run(m, "Toy", i, [x]) for m, each in scores.items() for i, x in enumerate(each)]
    return Comparison(runs, Options(**options), [])


def test_a_column_has_one_precision_and_its_best_is_bold():
    summary = comparison_of({"A": [94.8, 95], "B": [1113.04], "C": [1113.01]}).summary()
    assert [row[1] for row in views.summary_table(summary)[1:]] == [
        *("94.9 [93.6, 96.2]", "1,113.0", "1,113.0")
    ]
    rows = [line for line in views.latex_table(summary, "").splitlines() if line.startswith("{")]
    assert [row.count(r"\mathbf{1{,}113.0}") for row in rows] == [0, 3, 3]
    assert text_table.column_format([2e-5, None])(-1.234e-5) == "-0.0000123"


@pytest.mark.skipif(not all(map(shutil.which, ["pdflatex", "pdftotext"])), reason="needs LaTeX")
def test_the_table_compiles_and_names_stay_text(tmp_path):
    summary = comparison_of({name: [i, -2.5] for i, name in enumerate(NAMES)}).summary()
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}\tiny"
    table = views.latex_table(summary, "two\nlines")
    (tmp_path / "a.tex").write_text(f"{start}\n{table}\\end{{document}}")
    subprocess.run(["pdflatex", "-interaction=nonstopmode", "a.tex"], cwd=tmp_path, check=True)
    text = subprocess.check_output(["pdftotext", "-layout", "a.pdf", "-"], cwd=tmp_path, text=True)
    assert re.search(r"\[a\].b & 5% #1 \{x\} \\input\{y\} \$z\$", text)
    assert "α λ U+0105 U+4E2D" in text


@pytest.mark.parametrize(
    ("asked", "methods"),
    [
        (["c, a (x, y)"], ["C", "A (x, y)"]),
        (["B, b", "C"], ["B, b", "C"]),
        (["C,C"], ["C"]),
    ],
)
def test_methods_are_picked_and_ordered(asked, methods):
    scores = {"A (x, y)": [1], "B, b": [2], "C": [3]}
    assert comparison_of(scores, methods=asked).methods == methods
    with pytest.raises(ConfigError, match="No source has the method 'D'"):
        comparison_of(scores, methods=[*asked, "D"])


@pytest.mark.parametrize(
    ("lengths", "score", "said"),
    [
        ([3, 3, 3], "final", "Each line ends at the table's IQM."),
        ([3, 3, 2], "final", "So they differ for A."),
        ([3, 3, 3], "best", "The table takes each run's best score"),
    ],
)
def test_the_last_point_is_the_tables_or_the_caption_says_why(lengths, score, said):
    runs = [atari_run("A", "Toy", i, [1, 200, 10 + i][:n]) for i, n in enumerate(lengths)]
    for index, run in enumerate(runs):
        run.frames = run.frames * (1 + 0.08 * index)  # as when episodes overrun their phase
    comparison = Comparison(runs, Options(score=score), [])
    (plot,) = (
        p for p in plots.Plotter(comparison, comparison.summary()).plots() if "IQM o" in p.title
    )
    assert said in plot.caption
    last = plot.figure.axes[0].lines[0].get_ydata()[-1]
    assert (last == pytest.approx(comparison.summary()[0]["iqm"])) == said.startswith("Each")


def test_the_score_is_drawn_against_each_axis():
    runs = [atari_run("Plain", "Toy", 0, [7])]
    for k in (10, 1, 100):
        for kernel in (1, 2):
            axes = {"A.k": str(k), "kernel": f"@K{kernel}()"}
            runs.append(atari_run("M" + describe_axes(axes), "Toy", 0, [k * kernel], axes=axes))
    comparison = Comparison(runs, Options(methods=["m", "plain"]), [])
    by_k, by_kernel = sensitivity.draw(comparison, comparison.summary()).axes
    assert [list(line.get_ydata()) for line in by_k.lines] == [[1, 10, 100], [2, 20, 200], [7, 7]]
    np.testing.assert_allclose(np.diff(by_k.get_xticks()), np.log(10))
    assert [text.get_text() for text in by_kernel.get_legend().texts][::3] == ["M [k=10]", "Plain"]
