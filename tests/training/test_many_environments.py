"""Training and evaluation with several environments at once."""

import contextlib
import itertools
from typing import ClassVar

import gin
import numpy as np
import psutil
import pytest
import tensorflow as tf
from scipy import stats

import dopamine_gm
from dopamine_gm import cli
from dopamine_gm.environments import AtariEnvironment, Environment, workers
from dopamine_gm.errors import ConfigError, RunError
from dopamine_gm.runs import checkpoints
from dopamine_gm.trained import evaluation
from tests import runs
from tests.agents.test_learning import TOY
from tests.experience.test_replay import plain
from tests.marks import slow_but

GM = "cartpole/gm_dqn"


def wide(count):
    return f"ResumableRunner.num_envs = {count}"


@gin.configurable
class Diary(Environment):
    """Each observation is a new number. Each copy keeps a list of its steps."""

    suite = game = "Diary"
    action_names: ClassVar = ["a", "b", "c"]
    observation_shape, observation_dtype = (1,), np.float32
    protocol: ClassVar = {}
    always_repeats = True  # so that no rehearsal enters the diary
    numbers, copies = itertools.count(1), []

    def __init__(self):
        self.steps = []
        self.copies.append(self.steps)

    def seed(self, seed):
        self.rng = np.random.default_rng(seed)

    def reset(self):
        self.seen, self.game_over = next(self.numbers), False
        return [self.seen]

    def step(self, action):
        ending = self.rng.choice(["none", "life", "over", "time"], p=[0.7, 0.1, 0.1, 0.1])
        before, self.seen, reward = self.seen, next(self.numbers), float(self.rng.integers(9))
        self.steps.append((before, action, reward, self.seen, ending))
        self.game_over = ending in ("over", "time")
        return [self.seen], reward, ending in ("life", "over"), {}

    def render(self):
        raise NotImplementedError


def by_hand(steps, stack, horizon):
    """Each transition of one environment's steps, under its newest frame."""
    ends = [i + 1 for i, step in enumerate(steps) if step[-1] != "none" or i == len(steps) - 1]
    for first, last in itertools.pairwise([0, *ends]):
        seen, actions, rewards, following, endings = zip(*steps[first:last], strict=True)
        frames = [0] * (stack - 1) + [*seen, following[-1]]
        for t, frame in enumerate(seen):
            n = min(horizon, len(seen) - t)
            dies = t + n == len(seen) and endings[-1] in ("life", "over")
            reward = sum(0.5**i * r for i, r in enumerate(rewards[t : t + n]))
            after = None if dies else frames[t + n : t + n + stack]
            yield frame, (actions[t], reward, 0 if dies else 0.5**n, frames[t : t + stack], after)


@pytest.mark.parametrize(
    ("count", "stack", "horizon", "scheme"),
    slow_but(
        ["uniform", "prioritized"],
        {
            "uniform": (3, 3, 3, "uniform"),
            "prioritized": (5, 2, 2, "prioritized"),
            "plain": (10, 1, 1, "uniform"),
        },
    ),
)
def test_batches_equal_those_of_separate_episodes_by_hand(tmp_path, count, stack, horizon, scheme):
    Diary.copies.clear()
    bindings = [wide(count), f"stack_size = {stack}", f"update_horizon = {horizon}", "gamma = 0.5"]
    bindings += ["Runner.create_environment_fn = @Diary", "Runner.evaluation_steps = 0"]
    bindings += ["Runner.training_steps = 90", "Runner.num_iterations = 4", "replay_capacity = 202"]
    bindings += ["min_replay_history = 202", "update_period = 1000", "batch_size = 4000"]
    replay = runs.run(
        tmp_path, GM, [*bindings, f"GMDQNAgent.replay_scheme = '{scheme}'"]
    ).agent.buffer.replay
    learned, share = Diary.copies, 90 // count
    expected = dict(itertools.chain(*(by_hand(steps, stack, horizon) for steps in learned)))
    assert len(expected) == 360

    batch = plain(replay.sample(np.random.default_rng(0)))
    for action, reward, discount, state, following in zip(*batch, strict=True):
        after = following[0].tolist() if discount else None
        assert (action, reward, discount, state[0].tolist(), after) == expected[state[0, -1]]
    # All that is drawn is recent, and is drawn equally often. So is all of the last iteration.
    drawn, times = np.unique(batch.states[..., -1], return_counts=True)
    assert stats.chisquare(times).pvalue > 0.01
    assert {step[0] for steps in learned for step in steps[-share:-horizon]} <= set(drawn)
    assert not {step[0] for steps in learned for step in steps[:share]} & set(drawn)


@pytest.mark.thorough
def test_a_gin_file_means_the_same_learning_at_any_width(tmp_path):
    """Its episodes have 10 steps, so one environment also ends on the budget."""
    bindings = ["game = 'tests.tasks:Plain-v0'", "Runner.num_iterations = 2", "update_period = 4"]
    bindings += ["Runner.training_steps = 160", "Runner.evaluation_steps = 0"]
    bindings += ["min_replay_history = 63", "epsilon_decay_period = 1000"]
    one, many = (runs.run(tmp_path / f"{n}", GM, [*bindings, wide(n)]) for n in (1, 8))
    for runner in (one, many):
        assert [row["steps"] for row in runner.history.scores] == [160, 320]
        assert runner.agent.schedule.steps == 320
        assert runner.agent.learner.optimizer.steps.numpy() == (320 - 64) / 4


@pytest.mark.parametrize("evaluators", [1, 4])
def test_episodes_run_on_across_iterations_and_evaluations(tmp_path, evaluators):
    """Each has 10 steps, of which an iteration plays 3."""
    bindings = [
        "game = 'tests.tasks:Plain-v0'",
        "Runner.num_iterations = 7",
        wide(4),
        "stack_size = 2",
    ]
    bindings += ["Runner.training_steps = 10", "Runner.evaluation_steps = 10", "update_horizon = 1"]
    runner = runs.run(tmp_path, GM, [*bindings, f"ResumableRunner.num_eval_envs = {evaluators}"])
    lengths = [log["train_episode_lengths"] for log in runner.history.logs.values()]
    assert lengths == [[], [], [], [10] * 4, [], [], [10] * 4]
    assert (runner.history.steps, runner.agent.buffer.replay.add_count) == (84, 84)
    steps = runner.agent.buffer.replay.gather(np.arange(80))
    times = np.arange(80) // 4 % 10
    np.testing.assert_array_equal(steps.states[0].frames[:, 0].T, [np.maximum(times - 1, 0), times])
    np.testing.assert_array_equal(steps.ends, times == 9)


@pytest.mark.parametrize("task", ["GlobalNoise", "ShortOrLong", "Corners"])
@pytest.mark.thorough
def test_a_run_that_restarts_after_each_iteration_is_the_same(tmp_path, task, capsys):
    bindings = [f"game = 'tests.tasks:{task}-v0'", wide(3), "Runner.training_steps = 21"]
    bindings += ["Runner.evaluation_steps = 5", "Runner.num_iterations = 9"]
    name = runs.LINEAR if task != "Corners" else GM
    runs.run(tmp_path / "alone", name, bindings)
    for count in range(1, 10, 4 if name == GM else 1):
        runs.run(tmp_path / "run", name, [*bindings, f"Runner.num_iterations = {count}"])
    assert runs.outcome(tmp_path / "run") == runs.outcome(tmp_path / "alone")
    assert "did not repeat" not in capsys.readouterr().err


@pytest.mark.thorough
def test_the_stored_actions_do_not_grow_with_the_run(tmp_path):
    bindings = ["game = 'tests.tasks:ShortOrLong-v0'", wide(8), "Runner.training_steps = 80"]
    runner = runs.run(tmp_path, runs.LINEAR, [*bindings, "Runner.num_iterations = 30"])
    with checkpoints.open_newest(runner.folder.checkpoints, print) as checkpoint:
        assert 10 < len(checkpoint.read("unfinished/actions")) < 10 + 40


def test_episodes_that_cannot_be_brought_back_end_as_time_outs(tmp_path, capsys, monkeypatch):
    bindings = [
        "game = 'tests.tasks:Plain-v0'",
        wide(2),
        "Runner.training_steps = 6",
        "update_horizon = 1",
    ]
    runs.run(tmp_path, GM, [*bindings, "Runner.num_iterations = 1"])
    monkeypatch.setattr("dopamine_gm.training.unfinished._checksum", lambda lanes: 0)
    replay = runs.run(tmp_path, GM, [*bindings, "Runner.num_iterations = 2"]).agent.buffer.replay
    assert "the episodes that were under way end there" in capsys.readouterr().err
    batch = plain(replay.sample(np.random.default_rng(0)))
    pairs = zip(batch.states[:, 0, 0], batch.next_states[:, 0, 0], strict=True)
    assert set(pairs) == {(0, 1), (1, 2), (2, 3)}
    assert batch.discounts.all()


def test_an_agent_that_cannot_store_its_episodes_drops_them(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.linear_agent.LinearAgent.state_in_phase", lambda self: None)
    bindings = ["game = 'tests.tasks:Plain-v0'", wide(2), "Runner.training_steps = 30"]
    runs.run(tmp_path / "alone", runs.LINEAR, [*bindings, "Runner.num_iterations = 2"])
    for count in (1, 2):
        runner = runs.run(
            tmp_path / "run", runs.LINEAR, [*bindings, f"Runner.num_iterations = {count}"]
        )
    assert runner.history.logs["iteration_1"]["train_episode_lengths"] == [10, 10]
    assert runs.outcome(tmp_path / "run") == runs.outcome(tmp_path / "alone")


@pytest.mark.parametrize(
    "budget", ["Runner.evaluation_steps = 200", "ResumableRunner.evaluation_episodes = 40"]
)
def test_short_episodes_are_not_favoured(tmp_path, budget):
    bindings = ["game = 'tests.tasks:ShortOrLong-v0'", wide(16), "Runner.training_steps = 200"]
    runner = runs.run(tmp_path, runs.LINEAR, [*bindings, budget, "Runner.num_iterations = 20"])
    logs = runner.history.logs.values()
    for phase in ("train", "eval"):
        lengths = np.concatenate([log[f"{phase}_episode_lengths"] for log in logs])
        assert stats.binomtest((lengths == 40).sum(), len(lengths), 0.5).pvalue > 0.01
    assert "episodes" not in budget or len(lengths) == 20 * 40


@pytest.mark.learns
@pytest.mark.parametrize("agent", slow_but(["gm_dqn"], ["gm_dqn", "mmdqn"]))
@pytest.mark.thorough
def test_many_environments_learn(tmp_path, agent):
    corners = ["game = 'tests.tasks:Corners-v0'", "Torso.convolutions = [(4, 3, 2)]", "gamma = 0.5"]
    corners += ["Runner.training_steps = 1200", "Runner.evaluation_steps = 80", wide(8)]
    runner = runs.run(tmp_path, f"cartpole/{agent}", [*TOY, *corners])
    assert runner.history.scores[-1]["eval_return"] == 4


@pytest.mark.slow
def test_vector_rewards(tmp_path):
    runner = runs.run(tmp_path, "multi_objective/deep_sea_treasure", [*runs.TINY, wide(3)])
    assert runner.agent.info.has_learned
    assert runner.history.scores[-1]["eval_return_1"] < 0


def test_emulators_in_other_processes_give_the_same_frames(monkeypatch):
    monkeypatch.setattr("dopamine_gm.machine.cpu.cores", lambda: [0, 1])
    settings = {"sticky_actions": True, "max_noops": 5, "terminal_on_life_loss": True, "mode": 4}
    alone = [AtariEnvironment("Breakout", **settings) for _ in range(3)]
    others = set(psutil.Process().children())
    with contextlib.closing(workers.open_pool(alone[0], None, 3)) as pool:
        started = set(psutil.Process().children()) - others
        list(pool.seed({lane: 7 + lane for lane in range(3)}))
        for lane, frame in enumerate(pool.reset(dict.fromkeys(range(3)))):
            alone[lane].seed(7 + lane)
            np.testing.assert_array_equal(frame, alone[lane].reset())
        lives_lost = 0
        for row in np.random.default_rng(0).integers(4, size=(100, 3)):
            actions = {lane: int(action) for lane, action in enumerate(row) if action}
            for (lane, action), result in zip(actions.items(), pool.step(actions), strict=True):
                np.testing.assert_equal(
                    result, (*alone[lane].step(action)[:3], alone[lane].game_over)
                )
                lives_lost += result[2]
        assert (len(started), lives_lost > 0) == (2, True)
        started.pop().kill()
        with pytest.raises(RunError, match="emulator's process has ended"):
            list(pool.step(dict.fromkeys(range(3), 0)))
    assert not started.pop().is_running()


@pytest.mark.slow
def test_a_seed_gives_the_same_run_with_any_number_of_processes(tmp_path, monkeypatch):
    for count in (1, 3):
        monkeypatch.setattr("dopamine_gm.machine.cpu.cores", lambda count=count: range(count))
        runs.run(
            tmp_path / f"{count}", "atari/gm_dqn", [*runs.TINY, "sticky_actions = True", wide(4)]
        )
    assert runs.outcome(tmp_path / "1") == runs.outcome(tmp_path / "3")


@pytest.mark.parametrize("agent", slow_but(["qr_dqn"], ["gm_dqn", "qr_dqn", "iqn", "c51", "dqn"]))
@pytest.mark.thorough
def test_batched_evaluation_plays_the_agents_policy_and_leaves_training_alone(tmp_path, agent):
    """The chain is the same in every episode, so a greedy policy's score is too."""
    bindings = [*runs.TINY, "game = 'tests.tasks:Plain-v0'", "epsilon_eval = 0.0", "stack_size = 2"]
    one, many = (
        runs.run(
            tmp_path / f"{n}",
            f"cartpole/{agent}",
            [*bindings, f"ResumableRunner.num_eval_envs = {n}"],
        )
        for n in (1, 6)
    )
    np.testing.assert_equal(many.agent.state(), one.agent.state())
    scores = [runner.history.logs["iteration_1"]["eval_episode_returns"] for runner in (one, many)]
    assert list(map(len, scores)) == [2, 6]
    assert agent == "iqn" or set(scores[0]) == set(scores[1])


@pytest.mark.parametrize(
    "name", slow_but(["minatar/gm_dqn"], ["minatar/gm_dqn", "minatar/qr_dqn", "atari/mmdqn"])
)
@pytest.mark.thorough
def test_evaluate_plays_the_same_episodes_at_any_width(tmp_path, name):
    runs.run(tmp_path, name, [*runs.TINY, "game = 'Asterix'", "gamma = 0.5", "stack_size = 2"])
    longer = ["epsilon_eval = 0.3", "Runner.max_steps_per_episode = 150"]
    policy = dopamine_gm.load_policy(tmp_path, gin_bindings=longer)
    one, many = (evaluation.evaluate(policy, 9, 1, calibrate=True, num_envs=n) for n in (1, 6))
    singly = [runs.played_by_hand(policy, 1, number) for number in range(9)]
    assert len(set(singly)) > 2
    for result in (one, many):
        assert list(zip(result["lengths"], result["scores"], strict=True)) == singly
    figures = [tf.nest.flatten(result["calibration"]) for result in (one, many)]
    np.testing.assert_allclose(*figures, atol=1e-3)


def test_a_report_notes_a_difference_in_width(tmp_path, capsys):
    folders = [tmp_path / "one", tmp_path / "many"]
    for folder, count in zip(folders, (1, 4), strict=True):
        runs.run(folder, runs.LINEAR, [*runs.TINY, wide(count)])
    gin.clear_config()
    assert cli.main(["report", *(f"{f.name}={f}" for f in folders), f"--out={tmp_path}/out"]) == 0
    assert "Environments at once: 1 for one; 4 for many" in capsys.readouterr().out


@gin.configurable
class OfBytes:
    def __init__(self, layout, capacity, update_horizon, gamma): ...


@pytest.mark.parametrize(
    ("name", "bindings", "message"),
    [
        ("cartpole/qr_dqn", [wide(2)], "learn from one environment, not 2.*num_eval_envs"),
        (GM, [wide(0)], "num_envs must be a whole number from 1 to 1,024"),
        (GM, ["ResumableRunner.num_eval_envs = 5000"], "num_eval_envs must be"),
        (GM, [wide(7), "ResumableRunner.exact_steps = True"], "must be a multiple"),
        (GM, [wide(64)], "too small to share between 64 environments"),
        (GM, ["GMDQNAgent.create_replay = @OfBytes"], "CHANGELOG.md says how"),
        (GM, ["ResumableRunner.save_minutes = 0"], "save_minutes must be a number"),
    ],
)
def test_refusals(tmp_path, name, bindings, message):
    with pytest.raises(ConfigError, match=message):
        runs.build(tmp_path, name, [*runs.TINY, *bindings])
