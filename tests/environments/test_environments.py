import ale_py
import gymnasium
import numpy as np
import pytest
from dopamine.discrete_domains import atari_lib

from dopamine_gm.environments import (
    AtariEnvironment,
    GymnasiumEnvironment,
    MinAtarEnvironment,
    minatar,
)
from tests import runs

gymnasium.register_envs(ale_py)


class OldGymInterface:
    """Gymnasium's own Atari environment, as Dopamine's wrapper expects it."""

    def __init__(self, game, sticky):
        probability = 0.25 * sticky
        self._env = gymnasium.make(
            f"ALE/{game}-v5", frameskip=1, repeat_action_probability=probability
        )
        self.ale = self._env.unwrapped.ale
        self.observation_space = self._env.observation_space
        self.ale.setInt("random_seed", 7)
        self._env.unwrapped.load_game()

    def reset(self):
        return self._env.reset()[0]

    def step(self, action):
        observation, reward, terminal, _, info = self._env.step(action)
        return observation, reward, terminal, info


@pytest.mark.parametrize(
    ("game", "sticky", "options"),
    [
        ("Asterix", False, {}),
        ("Qbert", True, {}),
        ("Breakout", True, {"terminal_on_life_loss": True}),
        ("Breakout", False, {"frame_skip": 3, "screen_size": 42}),
    ],
)
def test_frames_are_dopamines(game, sticky, options):
    ours = AtariEnvironment(game, sticky, **options)
    ours.seed(7)
    theirs = atari_lib.AtariPreprocessing(OldGymInterface(game, sticky), **options)
    rng = np.random.default_rng(0)
    lost_lives = 0
    for _ in range(2):
        np.testing.assert_array_equal(ours.reset(), theirs.reset()[..., 0])
        while not ours.game_over:
            action = rng.integers(ours.action_space.n)
            mine, other = ours.step(action), theirs.step(action)
            assert np.array_equal(mine[0], other[0][..., 0])
            assert (*mine[1:3], ours.game_over) == (*other[1:3], theirs.game_over)
            lost_lives += mine[2] and not ours.game_over
    assert lost_lives == (8 if "terminal_on_life_loss" in options else 0)


def test_no_op_starts_take_1_to_max_steps():
    environment = AtariEnvironment("Pong", max_noops=3)
    frames = set()
    for _ in range(25):
        environment.reset()
        frames.add(environment.ale.getEpisodeFrameNumber())
    assert frames == {4, 8, 12}


def test_atari_100k_starts_after_0_to_29_frames(tmp_path):
    environment, frames = (
        runs.build(tmp_path, "atari_100k/gm_dqn", ["game = 'Pong'"]).environment,
        set(),
    )
    for _ in range(200):
        environment.reset()
        frames.add(environment.ale.getEpisodeFrameNumber())
    assert frames == set(range(30))


@pytest.mark.parametrize("name", ["space_invaders", "SpaceInvaders", "ALE/SpaceInvaders-v5"])
def test_spellings_of_a_game(name):
    assert AtariEnvironment(name).game == MinAtarEnvironment(name).game == "SpaceInvaders"


def trajectory(environment, seed):
    environment.seed(seed)
    frames = [environment.reset()]
    for action in np.random.default_rng(0).integers(environment.action_space.n, size=300):
        frames.append(environment.reset() if environment.game_over else environment.step(action)[0])
    return np.array(frames)


@pytest.mark.parametrize(
    ("kind", "game"),
    [
        (AtariEnvironment, "Asterix"),
        *((MinAtarEnvironment, game) for game in minatar.GAMES),
        (GymnasiumEnvironment, "CartPole-v1"),
        (GymnasiumEnvironment, "FrozenLake-v1"),
        (GymnasiumEnvironment, "resource-gathering-v0"),
    ],
)
def test_a_seed_wipes_out_all_that_came_before(kind, game):
    environment = kind(game, sticky_actions=True)
    first, other, again = (trajectory(environment, seed) for seed in (1, 2, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)
    assert not np.array_equal(first, trajectory(kind(game, sticky_actions=False), 1))
    assert first.shape[1:] == environment.observation_shape
    assert first.dtype == environment.observation_dtype


def test_a_time_out_is_not_terminal():
    environment = GymnasiumEnvironment("CartPole-v1", options={"max_episode_steps": 1})
    environment.reset()
    assert (environment.step(0)[2], environment.game_over) == (False, True)
