import types

import pytest

from dopamine_gm.training import progress as module


@pytest.mark.parametrize(
    ("first_iteration", "first_line", "last_line"),
    [(0, "warming up", "13:00 left"), (1, "07:20 left", "06:20 left")],
)
def test_the_time_left_is_at_the_pace_of_learning(
    first_iteration, first_line, last_line, monkeypatch, capsys
):
    now = 0
    monkeypatch.setattr(module, "time", types.SimpleNamespace(monotonic=lambda: now))
    progress = module.Progress(first_iteration, iterations=2, steps_each=1000, warm_up=320)
    # A minute of warm-up, unless the run is resumed after it; then two steps a second.
    for seconds in [60 / 320] * 320 * (first_iteration == 0) + [0.5] * 120 * (1 + first_iteration):
        now += seconds
        progress.step()
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(", ")[-1] for line in lines] == [first_line, last_line]
