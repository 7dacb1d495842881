"""The fit test and the contraction measurement, through their commands."""

import csv

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from scipy import stats

from dopamine_gm import cli
from dopamine_gm.analysis.fit import anderson_darling_p_value


@pytest.fixture
def saved_figures(monkeypatch):
    figures, save = [], Figure.savefig

    def keep(figure, *args, **kwargs):
        figures.append(figure)
        save(figure, *args, **kwargs)

    monkeypatch.setattr(Figure, "savefig", keep)
    return figures


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize(("count", "shift"), [(5, 0.5), (100, 0.0), (100, 0.2), (100, 2.0)])
def test_p_value_against_scipys_monte_carlo_test(count, shift):
    sample = np.random.default_rng(0).normal(shift, size=count)
    known = {"loc": 0, "scale": 1}
    expected = stats.goodness_of_fit(
        stats.norm, sample, known_params=known, n_mc_samples=40_000, rng=1
    )
    # Four standard errors of the two simulations together.
    assert anderson_darling_p_value(stats.norm.cdf(sample)) == pytest.approx(
        expected.pvalue, abs=0.012
    )


@pytest.mark.slow
def test_the_multiquadric_passes_and_the_rbf_mixture_fails(tmp_path):
    assert cli.main(["fit", "--out", str(tmp_path)]) == 0
    p_values = {}
    for row in rows(tmp_path / "fit.csv"):
        p_values.setdefault(row["kernel"], []).append(float(row["p_value"]))
    assert len(p_values["RBF mixture"]) == 5
    assert max(p_values.pop("RBF mixture")) < 0.01
    assert [np.median(each) > 0.05 for each in p_values.values()] == [True] * 3
    assert {path.stem for path in tmp_path.glob("*.pdf")} == {"kernels", "particles", "p_values"}


def test_target_kernel_and_optimizer_come_from_gin(tmp_path):
    bindings = [
        "FitTest.kernels = {'wide': (@RBF(), 10.0)}",
        "RBF.bandwidth = 2",
        "FitTest.optimizer = 'sgd'",
        "FitTest.means = [0.5, 1.5]",
        "FitTest.stddevs = [1, 1]",
        "FitTest.steps = 150",
    ]
    assert cli.main(["fit", f"--out={tmp_path}", *(f"--gin_bindings={b}" for b in bindings)]) == 0
    assert np.median([float(row["p_value"]) for row in rows(tmp_path / "fit.csv")]) > 0.05


def test_contraction_factors(tmp_path, saved_figures):
    assert (
        cli.main(["contraction", f"--out={tmp_path}", "--gin_bindings=Contraction.cases = 50"]) == 0
    )
    largest = {}
    for row in rows(tmp_path / "contraction.csv"):
        largest.setdefault(row["metric"], []).append(float(row["largest_ratio"]))
    # Almost without noise these are the scaling laws; enough noise makes Jensen-Tsallis contract.
    for name, factor in [
        ("Energy", 0.9),
        ("Mixture-Wasserstein", 0.81),
        ("Jensen-Tsallis (w = 1)", 1 / 0.9),
    ]:
        assert largest[name][0] == pytest.approx(factor, rel=1e-3) == max(largest[name])
    assert max(largest["Multiquadric"]) < 0.9
    assert largest["Jensen-Tsallis (w = 1)"][-1] < 1 < largest["RBF"][0]
    assert (tmp_path / "contraction.png").exists()
    assert {"0.001", "0.1", "1"} < {text.get_text() for text in saved_figures[0].findobj(Text)}
