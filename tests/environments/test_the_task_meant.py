"""A run trains, loads and reports the task that the user meant."""

import functools
import itertools
import json
import sys
import types

import gin
import gym as old_gym
import gymnasium as gym
import numpy as np
import pytest
import tensorflow as tf
from dopamine.discrete_domains import run_experiment
from gymnasium import spaces

import dopamine_gm
from dopamine_gm.environments import GymnasiumEnvironment
from dopamine_gm.errors import ConfigError
from dopamine_gm.reports.readers import read_sources
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.trained import evaluation, export, video
from tests import cases, runs
from tests.cases import Paying, Quiz

GM = "gin_configs/gymnasium/gm_dqn_replay.gin"
ONE = [*runs.TINY, "Runner.num_iterations = 1"]


def train(folder, task, *bindings, file=runs.LINEAR):
    return dopamine_gm.train(folder, file, [*runs.TINY, *bindings], task)


def games_in(folder):
    return [run.game for run in read_sources([str(folder)], "eval", [])]


def in_a_notebook(code):
    """What the cell defines as `Task`."""
    scope = {"__name__": "__main__", "Quiz": Quiz, "Paying": Paying, "np": np}
    exec(code, scope)
    return scope["Task"]


def test_a_class_named_as_one_of_gymnasiums_is_the_users():
    assert type(GymnasiumEnvironment("tests.cases:Blackjack").env.unwrapped) is cases.Blackjack
    with pytest.raises(ConfigError, match=r"tests\.cases has no class or function Taxi"):
        GymnasiumEnvironment("tests.cases:Taxi")


def test_a_modules_own_id_wins_over_a_later_version_of_gymnasiums(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Blackjack-v0", cases.Blackjack, max_episode_steps=3)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    task = GymnasiumEnvironment("tests.cases:Blackjack")
    assert (type(task.env.unwrapped), task.env.spec.max_episode_steps) == (cases.Blackjack, 3)


PAYS = "class Task(Quiz):\n  def pay(self, action):\n    return {} * (action == self.bit)\n"
# For each way to give a task, its maker for a prize. The last differs only where no trial looks.
MAKERS = {
    "partial": lambda prize: functools.partial(Paying, prize),
    "keyword": lambda prize: functools.partial(Paying, prize=prize),
    "closure": lambda prize: lambda: Paying(prize),
    "default": lambda prize: lambda prize=prize: Paying(prize),
    "object": lambda prize: (lambda c: lambda: Paying(c.prize))(types.SimpleNamespace(prize=prize)),
    "constant": lambda prize: in_a_notebook(f"Task = lambda: Paying({prize})"),
    "global": lambda prize: in_a_notebook(
        f"TABLE = np.array([{prize}])\n" + PAYS.format("TABLE[0]")
    ),
    "method": lambda prize: in_a_notebook(PAYS.format(prize)),
    "attribute": lambda prize: in_a_notebook(PAYS.format("self.prize") + f"  prize = {prize}"),
    "rare": lambda prize: in_a_notebook(PAYS.format(f"({prize} if self.t > 99 else 1)")),
}


@pytest.mark.parametrize("form", MAKERS)
@pytest.mark.thorough
def test_another_task_of_the_same_name_is_refused_and_reported_apart(form, tmp_path):
    make = MAKERS[form]
    train(tmp_path / "a", make(1))
    before = runs.files(tmp_path)
    with pytest.raises(ConfigError, match="a run on another task"):
        train(tmp_path / "a", make(100))
    assert runs.files(tmp_path) == before

    assert len(train(tmp_path / "a", make(1), "Runner.num_iterations = 3").scores) == 3
    train(tmp_path / "b", make(1), "seed = 1")
    assert len(set(games_in(tmp_path))) == 1
    train(tmp_path / "c", make(100), "seed = 2")
    first, second, third = games_in(tmp_path)
    assert first == second != third


def test_an_id_that_a_notebook_registers_again_is_another_task(tmp_path, monkeypatch):
    def with_prize(prize):
        spec = gym.envs.registration.EnvSpec("Mine-v0", Paying, kwargs={"prize": prize})
        monkeypatch.setitem(gym.registry, spec.id, spec)
        train(tmp_path, None, "game = 'Mine-v0'")

    with_prize(1)
    with pytest.raises(ConfigError, match="argument prize of task: 1 in the run, 100 now"):
        with_prize(100)


COUNTS = '''
SECRET, LOG = "hunter2", []
class Task(Quiz):
    """{}"""
    made = 0
    def __init__(self):
        Task.made += 1
    def pay(self, action):
        LOG.append(SECRET)  # {}
        return 1.0
'''


def test_a_tasks_own_counters_and_comments_do_not_make_it_another_and_no_text_is_stored(tmp_path):
    task = in_a_notebook(COUNTS.format("One.", "one"))
    for length, maker in enumerate([task, task, in_a_notebook(COUNTS.format("Two.", "two"))], 1):
        assert len(train(tmp_path, maker, f"Runner.num_iterations = {length}").scores) == length
    assert not any(b"hunter2" in content for content, _ in runs.files(tmp_path).values())


def test_a_module_that_was_edited_between_seeds_is_another_task_if_it_pays_otherwise(
    tmp_path, monkeypatch
):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for seed, prize in enumerate(["1", "(lambda: 1)()", "100"]):
        (tmp_path / "edited.py").write_text("from tests.cases import Quiz\n" + PAYS.format(prize))
        sys.modules.pop("edited", None)
        train(tmp_path / "runs" / str(seed), None, "game = 'edited:Task'", f"seed = {seed}")
    del sys.modules["edited"]
    first, second, third = games_in(tmp_path / "runs")
    assert first == second != third


def test_a_task_given_to_a_loaded_policy_is_used_if_its_spaces_fit(tmp_path):
    class Sideways(Quiz):
        observation_space = spaces.Discrete(2)

    train(tmp_path, Quiz)
    plain, richer = (
        evaluation.evaluate(dopamine_gm.load_policy(tmp_path, task=task), 8, num_envs=2)["mean"]
        for task in (None, functools.partial(Paying, 100))
    )
    assert richer == 100 * plain > 0
    for task, space in ((cases.Signed, "actions"), (Sideways, "observations")):
        with pytest.raises(ConfigError, match=f"The {space} of .* same spaces"):
            dopamine_gm.load_policy(tmp_path, task=task)


def test_a_task_that_gin_would_pass_over_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="game = %game"):
        train(tmp_path, Quiz, "GymnasiumEnvironment.game = 'CartPole-v1'")


def test_lanes_never_share_one_object(tmp_path):
    env = Quiz()
    with pytest.raises(ConfigError, match="the same object"):
        train(tmp_path, lambda: gym.Wrapper(env), "ResumableRunner.num_envs = 4")


@pytest.mark.thorough
def test_every_way_to_act_uses_the_tasks_own_actions(tmp_path):
    policy = train(tmp_path / "run", cases.Signed, file="gin_configs/cartpole/gm_dqn.gin").policy
    observation = policy.environment.reset()
    assert {policy.act(observation, epsilon=1) for _ in range(50)} == {-1, 0, 1}
    export.write(policy, tmp_path / "export")
    model = tf.saved_model.load(str(tmp_path / "export"))
    exported = model.act(observation[None])
    assert exported["action"][0] == policy.act(observation) == policy.action_values().argmax() - 1
    assert policy.environment.step(int(observation[0]))[1] == 1


def test_dopamines_own_runner_gives_a_task_its_own_actions(tmp_path):
    gin.parse_config_files_and_bindings([GM], [*ONE, "game = 'tests.tasks:FromFive-v0'"])
    runner = run_experiment.Runner(str(tmp_path), run_experiment.create_agent)
    length, score = runner._run_one_episode()
    assert 5 * length <= score <= 6 * length


@pytest.mark.parametrize("wrapper", ["NormalizeObservation", "NormalizeReward"])
@pytest.mark.parametrize("in_gin", [False, True])
def test_a_wrapper_with_running_statistics_is_refused(wrapper, in_gin, tmp_path):
    task = cases.Level if in_gin else lambda: getattr(gym.wrappers, wrapper)(cases.Level())
    bindings = [f"GymnasiumEnvironment.wrappers = ['gymnasium.wrappers.{wrapper}']"] * in_gin
    with pytest.raises(ConfigError, match=rf"{wrapper}.*Units\.normalize_observations"):
        train(tmp_path / "run", task, *bindings)
    assert not list(tmp_path.iterdir())


class DrawnFromItsOwn(cases.DrawnAtBirth):
    def __init__(self):
        self.bonus = self.np_random.normal()


@pytest.mark.parametrize("task", [cases.DrawnAtBirth, DrawnFromItsOwn])
def test_one_seed_gives_one_task_in_every_run_lane_and_load(task, tmp_path, capsys):
    first, _, other = (
        train(tmp_path / name, task, f"seed = {seed}", "ResumableRunner.num_envs = 2")
        for name, seed in (("a", 3), ("b", 3), ("c", 4))
    )
    assert runs.outcome(tmp_path / "a") == runs.outcome(tmp_path / "b")
    bonus = first.policy.environment.env.unwrapped.bonus
    assert bonus != other.policy.environment.env.unwrapped.bonus
    scores = [*first.episodes.score, *evaluation.evaluate(first.policy, 6, num_envs=3)["scores"]]
    answers = np.array(scores) - 5 * bonus
    np.testing.assert_allclose(answers, answers.round(), atol=1e-9)
    assert len(set(games_in(tmp_path))) == 1
    assert "does not repeat" not in capsys.readouterr().err


class OwnStream(Quiz):
    def __init__(self):
        self.rng = np.random.default_rng(np.random.randint(2**31))

    def pay(self, action):
        return self.rng.normal()


class Unseeded(cases.DrawnAtBirth):
    def __init__(self):
        self.bonus = np.random.default_rng().normal()


@pytest.mark.parametrize("task", [cases.Cursor, OwnStream, Unseeded, Quiz])
def test_a_task_that_cannot_repeat_is_told_and_recorded(task, tmp_path, capsys):
    train(tmp_path, task)
    assert ("does not repeat itself" in capsys.readouterr().err) == (task is not Quiz)
    assert RunFolder(tmp_path).read_info()["task"]["repeats"] == (task is Quiz)


def test_lanes_of_a_task_with_its_own_generator_play_different_episodes(tmp_path):
    scores = evaluation.evaluate(train(tmp_path, OwnStream).policy, 4, num_envs=4)["scores"]
    assert len(set(scores)) == 4


def test_a_task_is_closed_whenever_we_are_done_with_it(tmp_path, monkeypatch):
    monkeypatch.setattr(cases.Exclusive, "busy", False)
    with pytest.raises(ConfigError, match="learning_rate"):
        train(tmp_path / "run", cases.Exclusive, "learning_rte = 1")
    policy = train(tmp_path / "run", cases.Exclusive).policy
    evaluation.evaluate(policy, 2)
    video.write(policy, tmp_path / "play.gif")
    with pytest.raises(KeyError):
        longer = [*runs.TINY, "Runner.num_iterations = 3"]
        dopamine_gm.train(
            tmp_path / "run", runs.LINEAR, longer, cases.Exclusive, [lambda row: row["x"]]
        )
    assert not cases.Exclusive.busy
    policy.environment.reset()
    evaluation.evaluate(policy, 2)
    assert cases.Exclusive.busy
    policy.close()
    assert not cases.Exclusive.busy


def test_every_lane_is_closed(tmp_path):
    open_ones = set()

    class Counted(Quiz):
        def __init__(self):
            open_ones.add(self)

        def close(self):
            open_ones.remove(self)

    run = train(tmp_path, Counted, "ResumableRunner.num_envs = 3")
    evaluation.evaluate(run.policy, 4, num_envs=4)
    assert not open_ones


def test_text_that_varies_is_refused_with_a_remedy_that_works(tmp_path):
    with pytest.raises(ConfigError, match=r"observation\[0\] changes") as caught:
        train(tmp_path, cases.OnlyText)
    remedy = str(caught.value).split("bind ")[-1].rstrip(".")
    assert len(train(tmp_path, cases.OnlyText, remedy).scores) == 2


class Numbered(Quiz):
    observation_space = spaces.Dict({0: spaces.Discrete(2), 1: spaces.Box(0, 9, ())})

    def show(self):
        return {0: self.bit, 1: np.float32(self.t)}


@pytest.mark.parametrize(
    ("task", "own", "batches"),
    [
        (
            cases.WithText,
            ("abc", 1),
            [(None, np.array([1])), (tf.constant(["abc"]), np.array([1]))],
        ),
        (Numbered, {0: 1, 1: 3.0}, [{"0": np.array([1]), "1": np.float32([3])}]),
    ],
    ids=["text", "numbered"],
)
@pytest.mark.thorough
def test_odd_observations_export(task, own, batches, tmp_path):
    policy = train(tmp_path / "run", task, file=GM).policy
    export.write(policy, tmp_path / "export")
    model = tf.saved_model.load(str(tmp_path / "export"))
    for batch in batches:
        np.testing.assert_allclose(model.act(batch)["means"], policy.returns([own]).means, 1e-4)


class Console(Quiz):
    action_space = spaces.Dict(
        a=spaces.MultiBinary(2), b=spaces.Tuple([spaces.Discrete(2, start=4)])
    )

    def pay(self, action):
        assert action in self.action_space
        return 0.0


def test_tuples_and_dicts_of_discrete_actions(tmp_path):
    levers = GymnasiumEnvironment("tests.cases:TwoLevers")
    assert list(map(levers.action_of, range(6))) == list(itertools.product(range(2), range(3)))
    policy = train(tmp_path, Console).policy
    assert len(policy.action_names) == 8
    assert policy.act([0, 0]) in Console.action_space


def test_continuous_actions_get_advice_that_works_or_none():
    with pytest.raises(ConfigError, match="DiscretizeAction"):
        GymnasiumEnvironment("Pendulum-v1")
    with pytest.raises(ConfigError, match="ActionWrapper"):
        GymnasiumEnvironment(f"{__name__}:Dial")


class Dial(Quiz):
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))])


def test_vector_rewards_that_a_wrapper_has_weighed_are_scalar(tmp_path):
    wrapper = "('mo_gymnasium.wrappers.LinearReward', {'weight': %weights})"
    gin.constant("weights", np.array([2.0, 1.0]))
    try:
        run = train(tmp_path, cases.TwoPayments, f"GymnasiumEnvironment.wrappers = [{wrapper}]")
    finally:
        gin.config._CONSTANTS.pop("weights")
    assert set(run.episodes.score) <= {0, 2, 4, 6, 8, 10}
    assert run.episodes.score.max() > 0
    assert GymnasiumEnvironment("tests.cases:TwoPayments").reward_shape == (2,)


@pytest.mark.parametrize("name", ["action_space", "observation_space"])
def test_the_old_gyms_spaces_are_named(name, tmp_path):
    with pytest.raises(ConfigError, match=rf"{name}.*gymnasium\.spaces"):
        train(tmp_path, type("Old", (Quiz,), {name: old_gym.spaces.Discrete(2)}))


@pytest.mark.parametrize("driver", [None, "dummy"])
def test_watch_gets_a_picture_from_a_task_that_shuns_the_dummy_driver(
    driver, tmp_path, monkeypatch
):
    monkeypatch.delenv("SDL_VIDEODRIVER", raising=False)
    if driver:
        monkeypatch.setenv("SDL_VIDEODRIVER", driver)
    shades, render = [], cases.BlankUnderDummy.render
    monkeypatch.setattr(
        cases.BlankUnderDummy, "render", lambda env: shades.append(render(env)) or shades[-1]
    )
    video.write(train(tmp_path / "run", cases.BlankUnderDummy).policy, tmp_path / "play.gif")
    assert np.unique(shades).tolist() == [150]


def test_ale_pys_own_tasks_keep_their_own_limit():
    task = GymnasiumEnvironment("ALE/Pong-v5", default_time_limit=10_000)
    assert task.imposed_limit is None


def test_evaluate_counts_the_episodes_that_we_cut_short(tmp_path):
    train(tmp_path, None, "game = 'tests.tasks:ShortOrLong-v0'")
    for bindings, cuts in [
        ([], True),
        (["Runner.max_steps_per_episode = 40"], False),
        (["GymnasiumEnvironment.default_time_limit = 10"], True),
        (["GymnasiumEnvironment.options = {'max_episode_steps': 10}"], False),
    ]:
        result = evaluation.evaluate(dopamine_gm.load_policy(tmp_path, gin_bindings=bindings), 20)
        long = sum(length > 1 for length in result["lengths"])
        assert json.loads(json.dumps(result))["cut_short"] == long * cuts
        (row,) = (line for line in evaluation.describe([result]).split("\n") if "cut short" in line)
        assert row.endswith(f" {long * cuts}")
        assert 0 < long < 20
