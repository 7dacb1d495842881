"""The benchmarks set learned policies beside this task's best CVaR."""

import numpy as np
import pytest

from tests import battery


def test_the_best_cvar_at_1_is_what_the_best_plan_earns_in_the_task():
    """The plan is by dynamic programming on the mean alone."""
    moves, rng = np.array([0, 1, -1]), np.random.default_rng(0)
    charges = np.arange(battery.CAPACITY + 1)

    def worths(prices, charge, later):
        paid = np.transpose([battery._pay(prices, move) for move in moves])
        return paid + np.pad(later, 1, constant_values=-np.inf)[charge + moves + 1]

    values = np.zeros((battery.HOURS + 1, len(charges)))
    for hour in reversed(range(battery.HOURS)):
        prices = rng.normal(battery._usual_price(hour), 5, 10_000)
        prices[:100] = 1500
        values[hour] = [worths(prices, x, values[hour + 1]).max(1).mean() for x in charges]
    assert battery.best_cvar(1.0) == pytest.approx(values[0, 0], abs=3)

    task, totals = battery.Battery(), np.zeros(400)
    for episode in range(len(totals)):
        task.reset(seed=episode)
        for later in values[1:]:
            totals[episode] += task.step(worths(task.price, task.charge, later).argmax())[1]
    assert totals.mean() == pytest.approx(values[0, 0], abs=3 * totals.std() / 20)
