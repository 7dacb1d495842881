"""Tasks whose risk is known exactly."""

import bisect
import functools
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

# CVaR at 0.1 of each order, on the last day and with no stock.
LAST_DAY_CVAR = np.array([0, -10, -160, -310, -460])
LAST_DAY = {"stock": np.float32([0]), "days_left": np.float32([1]), "season": 1}


class Inventory(gym.Env):
    """Order 0 to 40 perishable items a day, at 15 each plus a fee of 10, and sell them at 30."""

    action_space = spaces.Discrete(5)
    observation_space = spaces.Dict(
        stock=spaces.Box(0, 500, (1,), np.float32),
        days_left=spaces.Box(0, 400, (1,), np.float32),
        season=spaces.Discrete(2),
    )

    def __init__(self, days=10, unit=1.0):
        self.days, self.unit = days, unit

    def observe(self):
        stock, left = np.float32([[self.stock], [self.days - self.day]])
        return {"stock": stock, "days_left": left, "season": self.day % 2}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock = self.day = 0
        return self.observe(), {}

    def step(self, action):
        ordered = 10 * int(action)
        demand = 5 if self.np_random.random() < 0.15 else 40
        sold = min(self.stock + ordered, demand)
        self.stock = (self.stock + ordered - sold) // 10
        self.day += 1
        reward = 30.0 * sold - 15 * ordered - 10 * (ordered > 0)
        return self.observe(), self.unit * reward, self.day == self.days, False, {}


class Bets(gym.Env):
    """Six rounds. Each pays a sure 100, or 500 with chance 0.7 and else -200."""

    observation_space, action_space = spaces.Discrete(7), spaces.Discrete(2)
    PAYS: ClassVar = [{100: 1.0}, {500: 0.7, -200: 0.3}]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.round = 0
        return 0, {}

    def step(self, action):
        self.round += 1
        reward = (500 if self.np_random.random() < 0.7 else -200) if action else 100
        return self.round, float(reward), self.round == 6, False, {}


class BetsWithATrap(Bets):
    """A third action, which only exploration takes, now and then loses a thousand totals."""

    action_space = spaces.Discrete(3)

    def step(self, action):
        number, reward, *rest = super().step(action == 1)
        if action == 2:
            reward = -1e6 if self.np_random.random() < 0.001 else -300.0
        return number, reward, *rest


class BetsInPictures(Bets):
    """The round is the lit pixel."""

    observation_space = spaces.Box(0, 1, (3, 3), np.float32)

    @staticmethod
    def picture(number):
        return np.eye(9, dtype=np.float32)[number].reshape(3, 3)

    def reset(self, **arguments):
        return self.picture(super().reset(**arguments)[0]), {}

    def step(self, action):
        number, *rest = super().step(action)
        return self.picture(number), *rest


def best_cvar_of_bets(alpha):
    """By dynamic programming over the winnings, for every goal."""

    @functools.cache
    def shortfall(rounds, lacking):
        if not rounds:
            return max(lacking, 0)
        return min(
            sum(p * shortfall(rounds - 1, lacking - r) for r, p in pays.items())
            for pays in Bets.PAYS
        )

    return max(goal - shortfall(6, goal) / alpha for goal in range(-1200, 3001, 100))


def exact_cvar_of_bets(policy, alpha, shown=int):
    """Of a loaded policy's total, over every way that an episode can go."""

    def totals(rewards):
        policy.reset()
        action = policy.act(shown(0))
        for time, reward in enumerate(rewards, 1):
            action = policy.act(shown(time), reward=reward)
        for reward, chance in Bets.PAYS[action].items():
            rest = totals([*rewards, reward]) if len(rewards) < 5 else [(sum(rewards) + reward, 1)]
            yield from ((total, chance * p) for total, p in rest)

    values, chances = np.transpose(sorted(totals([])))
    return np.diff(np.minimum(chances.cumsum(), alpha), prepend=0) @ values / alpha


class TruncatedBets(Bets):
    """It ends by `truncated`."""

    def step(self, action):
        number, reward, has_ended, _, info = super().step(action)
        return number, reward, False, has_ended, info


class Cover(gym.Env):
    """Each of 50 days pays 1, and loses 20 with chance 0.002. Action 1 insures it, for 0.2.

    Insuring every day totals 40. Never insuring has a mean of 48, and a CVaR at 0.1 of 30.
    """

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return 0, {}

    def step(self, action):
        self.day += 1
        reward = 0.8 if action else 1 - 20.0 * (self.np_random.random() < 0.002)
        return 0, reward, self.day == 50, False, {}


class Corridor(gym.Env):
    """Action 0 gives up. Twelve steps on pay 0.01 each, but the last pays a prize."""

    CHANCES = (0.7, 0.3)
    PRIZES = (100.0, -50.0)
    observation_space, action_space = spaces.Discrete(13), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        if not action:
            return 0, -0.02, True, False, {}
        self.place += 1
        prize = self.PRIZES[bisect.bisect(np.cumsum(self.CHANCES[:-1]), self.np_random.random())]
        return self.place, prize if self.place == 12 else 0.01, self.place == 12, False, {}


class ThreePrizes(Corridor):
    CHANCES = (0.5, 0.35, 0.15)
    PRIZES = (500.0, 100.0, -400.0)


class RareDisaster(Corridor):
    CHANCES = (0.98, 0.02)
    PRIZES = (10.0, -200.0)


class Jackpot(Corridor):
    CHANCES = (0.02, 0.58, 0.4)
    PRIZES = (1000.0, 5.0, -5.0)


class Quiz(gym.Env):
    """Five questions each pay 1 for the bit shown."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space, steps = spaces.Discrete(2), 0

    def ask(self):
        self.bit = int(self.np_random.integers(2))
        return np.array([self.bit, self.left], float)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = 5
        return self.ask(), {}

    def pay(self, action):
        return float(action == self.bit)

    def step(self, action):
        reward, self.left, self.steps = self.pay(action), self.left - 1, self.steps + 1
        return self.ask(), reward, not self.left, False, {}


class Stamp(Quiz):
    def ask(self):
        return super().ask() * 30 + 1.7e9


class EarlyDisaster(Quiz):
    def pay(self, action):
        return -1e4 if self.steps == 500 else super().pay(action)


class LateFeature(Quiz):
    def ask(self):
        return np.array([super().ask()[0], self.np_random.uniform(0, 5000) * (self.steps > 1100)])


class RareLoss(gym.Env):
    """One step, which pays 1, or -20 once in 200 times."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(1)
    CHANCE = 0.005

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, -20.0 if self.np_random.random() < self.CHANCE else 1.0, True, False, {}
