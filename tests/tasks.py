"""Tasks as users write them. Bind game = 'tests.tasks:NAME-v0'."""

import random
import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Plain(gym.Env):
    observation_space = spaces.Box(-20, 20, (3,), np.float32)
    action_space = spaces.Discrete(2)

    def observe(self):
        return np.full(3, self.time, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        self.time += 1
        return self.observe(), float(action), self.time == 10, False, {}


class ReusedArray(Plain):
    def __init__(self):
        self.buffer = np.zeros(3, np.float32)

    def observe(self):
        self.buffer[:] = self.time
        return self.buffer


class ChannelsFirst(Plain):
    observation_space = spaces.Box(0, 255, (3, 32, 32), np.uint8)

    def observe(self):
        return np.full((3, 32, 32), self.time, np.uint8)


class NotANumber(Plain):
    def observe(self):
        return np.array([1, np.nan if self.time == 4 else 0, 1], np.float32)


class WrongShape(Plain):
    def observe(self):
        return np.zeros(5, np.float32)


class FloatsAsBytes(Plain):
    observation_space = spaces.Box(0, 255, (3,), np.uint8)

    def observe(self):
        return np.full(3, self.time / 11)


class OldGym(Plain):
    def reset(self):
        self.time = 0
        return self.observe()

    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


class ArrayReward(Plain):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, np.array([reward]), *rest


class Disconnects(Plain):
    def step(self, action):
        raise ConnectionResetError("the simulator went away")


class FourValues(Plain):
    def step(self, action):
        observation, reward, done, _, info = super().step(action)
        return observation, reward, done, info


class Transposed(Plain):
    observation_space = spaces.Box(0, 1, (2, 3), np.float32)

    def observe(self):
        return np.zeros((3, 2))


class OutsideItsSpace(Plain):
    observation_space = spaces.Discrete(5)

    def observe(self):
        return 2 - self.time


class EndsOutsideItsSpace(Plain):
    observation_space = spaces.Discrete(10)

    def observe(self):
        return -1 if self.time == 10 else self.time


class Adapter(gym.Wrapper):
    def reset(self, **_):
        return self.env.reset(), {}

    def step(self, action):
        observation, reward, done, info = self.env.step(action)
        return observation, reward, done, False, info


class NoReward(Plain):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, None, *rest


class NothingAtTheEnd(Plain):
    def observe(self):
        return None if self.time == 10 else super().observe()


class GlobalNoise(Plain):
    def observe(self):
        return np.float32([np.random.random(), random.random(), self.time])


class Hangs(Plain):
    def step(self, action):
        print("hanging", flush=True)
        time.sleep(1000)


class FromFive(Plain):
    action_space = spaces.Discrete(2, start=5)


class SetsUpItsScreen(Plain):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode
        if render_mode:
            self.screen = np.zeros((8, 8, 3), np.uint8)

    def render(self):
        return self.screen + 20 * self.time


class Corners(Plain):
    """Four pictures in random order. Each pays 1 for the action that names its lit corner."""

    observation_space = spaces.Box(0, 1, (6, 6), np.float32)
    action_space = spaces.Discrete(4)

    def observe(self):
        self.corner = self.np_random.integers(4)
        return np.kron(np.eye(4)[self.corner].reshape(2, 2), np.ones((3, 3))).astype(np.float32)

    def step(self, action):
        self.time += 1
        reward = float(action == self.corner)
        return self.observe(), reward, self.time == 4, False, {}


class NoisyArms(Plain):
    """After Sutton and Barto's Example 6.7: a free step, then 16 arms that each pay N(0, 1)."""

    observation_space = spaces.Discrete(2)
    action_space = spaces.Discrete(16)

    def observe(self):
        return min(self.time, 1)

    def step(self, action):
        self.time += 1
        return 1, self.np_random.normal() * (self.time == 2), self.time == 2, False, {}


class ShortOrLong(Plain):
    """An episode has 1 step or 40, with equal chances."""

    def step(self, action):
        self.time += 1
        ends = self.time == 40 or (self.time == 1 and self.np_random.random() < 0.5)
        return np.zeros(3, np.float32), 1.0, ends, False, {}


class Countdown(Plain):
    """Four steps that look alike, and each pay N(1, 0.3²)."""

    def observe(self):
        return np.ones(3, np.float32)

    def step(self, action):
        self.time += 1
        return self.observe(), self.np_random.normal(1, 0.3), self.time == 4, False, {}


gym.register("Adapted-v0", entry_point=lambda: Adapter(OldGym()))
for task in (Plain, *Plain.__subclasses__()):
    gym.register(f"{task.__name__}-v0", entry_point=task)
