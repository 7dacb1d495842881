"""Python evaluates annotations late, so users' may name things that are never imported."""

import functools
from typing import TYPE_CHECKING

import pytest

from dopamine_gm.trained import evaluation
from tests.risky_tasks import Corridor

if TYPE_CHECKING:
    from numpy.typing import NDArray


def goes_on_until(seen: NDArray, step: int, last: int = 5) -> int:
    return int(step < last)


class Annotated(Corridor):
    def reset(self, *, seed=None, options=None) -> tuple[NDArray, dict]:
        return super().reset(seed=seed)


@pytest.mark.parametrize("rule", [goes_on_until, functools.partial(goes_on_until, last=5)])
def test_such_a_rule_plays_such_a_task(rule):
    (found,) = evaluation.evaluate({"rule": rule}, 4, task=Annotated)
    assert found["mean"] == pytest.approx(5 * 0.01 - 0.02)
