import numpy as np
import pytest

import dopamine_gm
from dopamine_gm import cli
from dopamine_gm.acting.predictor import Predictor
from dopamine_gm.distributions import GaussianMixture
from dopamine_gm.trained import evaluation
from tests import runs
from tests.risky_tasks import LAST_DAY_CVAR

ONE_DAY = ["game = 'tests.risky_tasks:Inventory'", "GymnasiumEnvironment.options = {'days': 1}"]


@pytest.mark.thorough
def test_a_wrong_tail_shows_for_an_action_that_the_policy_never_takes(tmp_path):
    runs.run(tmp_path, runs.LINEAR, [*runs.TINY, *ONE_DAY])
    policy = dopamine_gm.load_policy(tmp_path)
    means = np.column_stack([LAST_DAY_CVAR, [0.0, 140, 290, 440, 590]])
    means[3, 0] = 440  # It overlooks the slump, but only after ordering 30.

    def predict(states):
        each = np.broadcast_to(means, (len(states), 5, 2))
        return GaussianMixture(0 * each + [0.15, 0.85], each, 0 * each + 1)

    policy.predictor = Predictor(predict, lambda p: p.mean().numpy() * [1, 1, 1, 0, 1], None)
    found = evaluation.evaluate(policy, 4000, calibrate=True, num_envs=50)["calibration"]
    assert found["realized_cvar"] == pytest.approx(found["predicted_cvar"], abs=2)
    gaps = [each["predicted_cvar"] - each["realized_cvar"] for each in found["by_action"].values()]
    assert [abs(gap) > 500 for gap in gaps] == [False, False, False, True, False]
    predicted = [each["predicted_cvar"] for each in found["by_action"].values()]
    np.testing.assert_allclose(np.delete(predicted - LAST_DAY_CVAR, 3), 0, atol=2)


def test_the_command_shows_intervals_in_small_units(tmp_path, capsys):
    small = "GymnasiumEnvironment.options = {'days': 3, 'unit': 1e-6}"
    runs.run(tmp_path / "run", runs.LINEAR, [*runs.TINY, ONE_DAY[0], small, "epsilon_eval = 1.0"])
    plots = [f"--plot={tmp_path}/pit.png", f"--tails={tmp_path}/tails.png"]
    assert cli.main(["evaluate", f"{tmp_path}/run", "--episodes=50", *plots]) == 0
    lines = capsys.readouterr().out.splitlines()
    (cvar,) = (line for line in lines if line.startswith("CVaR at 0.1"))
    middle, low, high = (float(x.strip("[],")) for x in cvar.split()[3:])
    assert low < middle < high < 0.001
    assert sum(line.startswith("action ") for line in lines) == 6
    assert all((tmp_path / name).stat().st_size for name in ("pit.png", "tails.png"))


def test_errors_that_cancel_over_an_episode_show_early_and_late(tmp_path):
    runs.run(
        tmp_path, runs.LINEAR, [*runs.TINY, "game = 'tests.tasks:Countdown-v0'", "gamma = 1.0"]
    )
    policy = dopamine_gm.load_policy(tmp_path)

    def predict(states):
        ones = np.ones((len(states), 2, 1))
        return GaussianMixture(ones, 2.5 * ones, ones)

    policy.predictor = Predictor(predict, GaussianMixture.mean, None)
    result = evaluation.evaluate(policy, 500, calibrate=True, num_envs=50)
    assert result["calibration"]["bias"] == pytest.approx(0, abs=0.06)
    biases = {steps: each["bias"] for steps, each in result["calibration"]["by_time"].items()}
    assert biases == pytest.approx({"0 to 1": -1, "2 to 2": 0.5, "3 to 3": 1.5}, abs=0.08)
    assert "\n0 to 1 " in evaluation.describe([result])
