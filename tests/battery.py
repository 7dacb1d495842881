"""A battery that earns small margins on the daily price of power, and hedges rare spikes in it."""

import functools

import gymnasium as gym
import numpy as np

HOURS, CAPACITY = 48, 4
_MOVES = 0, 1, -1  # each action's change in the charge
_SPIKE, _SPIKE_CHANCE, _NOISE = 1500.0, 0.01, 5.0
_TOTALS = np.arange(-9000, 4000, 5.0)


def _usual_price(hour):
    return 50 + 25 * np.sin(2 * np.pi * hour / 24)


def _pay(price, move):
    """Each hour one unit is sold at a fixed price. Charging loses 15%."""
    return 80 - price * (1 + (1.15 if move > 0 else move))


class Battery(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,), np.float32)
    action_space = gym.spaces.Discrete(len(_MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour = self.charge = 0
        return self._next_price(), {}

    def step(self, action):
        reward = float(_pay(self.price, _MOVES[action]))
        self.hour, self.charge = self.hour + 1, self.charge + _MOVES[action]
        return self._next_price(), reward, False, self.hour == HOURS, {}

    def action_masks(self):
        return np.array([0 <= self.charge + move <= CAPACITY for move in _MOVES])

    def _next_price(self):
        usual = self.np_random.normal(_usual_price(self.hour), _NOISE)
        self.price = _SPIKE if self.np_random.random() < _SPIKE_CHANCE else usual
        return np.array([self.hour % 24, self.charge, self.price], np.float32)


@functools.cache
def best_cvar(alpha):
    """Over all policies, by dynamic programming on the charge and on the total less its goal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    chances = [*(1 - _SPIKE_CHANCE) * weights / weights.sum(), _SPIKE_CHANCE]
    values = np.tile(np.minimum(_TOTALS, 0), (CAPACITY + 1, 1))
    for hour in reversed(range(HOURS)):
        later, values = values, np.zeros_like(values)
        prices = [*_usual_price(hour) + _NOISE * nodes, _SPIKE]
        for price, chance in zip(prices, chances, strict=True):
            for charge in range(CAPACITY + 1):
                options = [
                    np.interp(_TOTALS + _pay(price, move), _TOTALS, later[charge + move])
                    for move in _MOVES
                    if 0 <= charge + move <= CAPACITY
                ]
                values[charge] += chance * np.max(options, 0)
    # Near the grid's lower end, losses are cut short.
    return np.max((values[0] / alpha - _TOTALS)[_TOTALS > -4000])
