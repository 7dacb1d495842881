"""The losses and their gradients are those that commit 15b055b, with another learner, gave."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.learning import reference

RECORDED = json.loads(Path(__file__).with_name("reference.json").read_text())
# Each of the others differs from one of these only in a metric, which has its own tests.
QUICK = ["particles", "objectives", "double_cvar", "munchausen", "stock", "in_parts"]


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[] if x in QUICK else pytest.mark.slow) for x in reference.CASES]
)
def test_a_loss_and_its_gradient_are_as_recorded(name):
    found = reference.figures(name)
    assert found.keys() == RECORDED[name].keys()
    for figure, expected in RECORDED[name].items():
        # The first number is the figure itself, or the norm of a gradient.
        np.testing.assert_allclose(
            found[figure], expected, 0, 1e-3 * abs(expected[0]), err_msg=figure
        )
