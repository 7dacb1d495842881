"""Small tasks that are easy to mistake or to mishandle. Bind game = 'tests.cases:NAME'."""

import os

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Quiz(gym.Env):
    """Five questions each pay 1 for the bit shown; chance is 2.5."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(2)

    def draw(self):
        self.bit = int(self.np_random.integers(2))

    def show(self):
        return np.array([self.bit, self.t], np.float64)

    def pay(self, action):
        return float(action == self.bit)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.draw()
        return self.show(), {}

    def step(self, action):
        reward = self.pay(action)
        self.t += 1
        self.draw()
        return self.show(), reward, self.t == 5, False, {}


class Blackjack(Quiz):
    """It shares its name with one of gymnasium's."""


class Paying(Quiz):
    def __init__(self, prize=1.0):
        self.prize = prize

    def pay(self, action):
        return self.prize * super().pay(action)


class Signed(Quiz):
    action_space = spaces.Discrete(3, start=-1)


class Level(Quiz):
    """For gymnasium's NormalizeObservation wrapper."""

    def draw(self):
        if self.t == 0:
            self.level = self.np_random.uniform(100, 110)
            self.bit = int(self.level > 105)

    def show(self):
        return np.array([self.level, 0.0])


class Cursor(Quiz):
    """It reads on through its data from one episode to the next, whatever the seed."""

    data = np.random.default_rng(0).integers(2, size=10**6)
    place = 0

    def draw(self):
        self.place += 1
        self.bit = int(self.data[self.place])


class DrawnAtBirth(Quiz):
    def __init__(self):
        self.bonus = np.random.normal()

    def pay(self, action):
        return super().pay(action) + self.bonus


class Exclusive(Quiz):
    """A simulator of which one may be open."""

    busy = False

    def __init__(self):
        if Exclusive.busy:
            raise RuntimeError("The simulator is in use.")
        Exclusive.busy = True

    def close(self):
        Exclusive.busy = False


class TwoLevers(Quiz):
    action_space = spaces.Tuple((spaces.Discrete(2), spaces.Discrete(3)))

    def pay(self, action):
        return super().pay(action[0])


class TwoPayments(Quiz):
    """For MO-Gymnasium's LinearReward wrapper."""

    reward_space, reward_dim = spaces.Box(0, 1, (2,)), 2

    def pay(self, action):
        return np.array([super().pay(action), 0], np.float32)


class WithText(Quiz):
    observation_space = spaces.Tuple((spaces.Text(3), spaces.Discrete(2)))

    def show(self):
        return "abc", self.bit


class OnlyText(WithText):
    """All that matters is in the text."""

    def show(self):
        return "ab"[self.bit], 0


class BlankUnderDummy(Quiz):
    """Like highway-env, it draws nothing under SDL's dummy driver."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 5}  # noqa: RUF012

    def render(self):
        is_blank = os.environ.get("SDL_VIDEODRIVER") == "dummy"
        return np.full((30, 120, 3), 0 if is_blank else 150, np.uint8)
