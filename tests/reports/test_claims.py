"""The verdicts on the papers' claims."""

import numpy as np
import pytest
from scipy import stats

from benchmarks import claims
from dopamine_gm.config import loading
from dopamine_gm.reports.aggregates import Estimate
from dopamine_gm.sweeps import grid
from tests import runs


def test_a_lead_on_one_game_has_welchs_interval():
    first, second = np.array([30.0, 36, 33]), np.array([15.0, 19, 17, 17])
    found = claims.Claim("", "AB", games=["G"]).estimate({("A", "G"): first, ("B", "G"): second})
    ends = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert found == pytest.approx(np.array([16, *ends]) / 25)


def test_a_narrower_gap_is_not_one_that_only_shrinks_with_all_the_scores():
    rng = np.random.default_rng(0)
    scores = {(x, game): rng.uniform(1, 9, 3) for x in "AB" for game in claims.GAMES}
    scores |= {(x.lower(), game): each / 2 for (x, game), each in scores.items()}
    assert claims.Claim("", "ABab").estimate(scores).value == pytest.approx(0)


@pytest.mark.parametrize(
    ("holds", "ends", "verdict"),
    [
        (claims.ABOVE, (0.01, 0.5), "held"),
        (claims.ABOVE, (-0.01, 0.5), "too close to tell"),
        (claims.BELOW, (0.01, 0.5), "failed"),
        (claims.ALIKE, (-0.1, 0.1), "held"),
        (claims.ALIKE, (-0.1, 0.2), "too close to tell"),
        (claims.AT_LEAST_ALIKE, (-0.5, -0.2), "failed"),
    ],
)
def test_only_a_whole_interval_decides(holds, ends, verdict):
    assert claims.Claim("", "AB", holds).verdict(Estimate(np.mean(ends), *ends)) == verdict


def test_the_sweep_trains_just_the_methods_that_the_claims_compare():
    loading.parse(["gin_configs/sweeps/papers_on_minatar.gin"], [])
    compared = {method for claim in claims.CLAIMS for method in claim.methods}
    assert {cell.method for cell in grid.Sweep().cells()} == compared


def test_the_manual_gives_the_verdicts_of_the_stored_scores(tmp_path):
    scores = claims.final_scores([str(runs.ROOT / "docs/scores/claims.csv")])
    results, page = list(claims.judged(scores)), (runs.ROOT / "docs/papers.md").read_text()
    for each in results:
        assert " | ".join(claims.row(*each)) in page
    assert len(results) == len(claims.CLAIMS)
    claims.draw(results, tmp_path / "claims.png")
    assert (tmp_path / "claims.png").stat().st_size
