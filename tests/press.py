"""A year of running a press, with rare large losses. Any policy's total is known exactly."""

import gymnasium as gym
import numpy as np
import pandas as pd

WEEKS, LEVELS = 52, 6
HARD, GENTLE, SERVICE = range(3)
# For each action: the chance of a breakdown at each level of wear, that of more wear, and the pay.
_BREAKS = [
    [0.002, 0.004, 0.008, 0.012, 0.02, 0.04],
    [0.0002, 0.0004, 0.001, 0.002, 0.004, 0.008],
    [0] * 6,
]
_WEARS, _PAYS = [0.3, 0.2, 0], [(800, 1000, 1200), (600, 800, 1000), (-500,) * 3]
_LOSS, _GRID = -20000, 100
TOTALS = np.arange(-220_000, 440_000, _GRID)


def _outcomes(wear, action):
    """Each is a chance, a reward and the next wear."""
    breaks, wears = _BREAKS[action][wear], _WEARS[action]
    moves = [(wears, min(wear + 1, LEVELS - 1)), (1 - wears, 0 if action == SERVICE else wear)]
    rest = [((1 - breaks) * p / 3, pay, to) for p, to in moves for pay in _PAYS[action]]
    return [(breaks, _LOSS, 0), *rest]


OUTCOMES = [[_outcomes(wear, action) for action in range(3)] for wear in range(LEVELS)]


class Press(gym.Env):
    """As most people write one: the observation has no time, and the year ends by `truncated`."""

    observation_space, action_space = gym.spaces.Discrete(LEVELS), gym.spaces.Discrete(3)
    weeks = WEEKS

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wear = self.week = 0
        return 0, {}

    def step(self, action):
        draw = self.np_random.random()
        for outcome in OUTCOMES[self.wear][action]:
            if (draw := draw - outcome[0]) < 0:
                break
        _, reward, self.wear = outcome
        self.week += 1
        return self.wear, float(reward), False, self.week == self.weeks, {}


class SevenYears(Press):
    """Its episodes are several times as long as a rollout."""

    weeks = 7 * WEEKS


def current(wear):
    """Runs hard until the press is nearly worn out."""
    return HARD if wear < 4 else SERVICE


def proposed(wear):
    """Runs gently, and services early."""
    return GENTLE if wear < 3 else SERVICE


def logs(episodes, seed):
    """Of the current rule, which gives way to the proposed one at 40% of its steps."""
    task, rng, rows = Press(), np.random.default_rng(seed), []
    for episode in range(episodes):
        wear, _ = task.reset(seed=int(rng.integers(2**31)))
        for week in range(WEEKS):
            action = proposed(wear) if rng.random() < 0.4 else current(wear)
            after, reward, *_ = task.step(action)
            rows.append((episode, week, wear, action, reward))
            wear = after
    return pd.DataFrame(rows, columns=["episode", "step", "wear", "action", "reward"])


class CurrentRule(Press):
    """Its only action is to follow `current`."""

    action_space = gym.spaces.Discrete(1)

    def step(self, action):
        return super().step(current(self.wear))


def exact_chances(choose, weeks=WEEKS):
    """Of each of TOTALS. `choose(week, wear, totals)` gives the action at each total so far."""
    chances = np.zeros((LEVELS, len(TOTALS)))
    chances[0, TOTALS == 0] = 1
    for week in range(weeks):
        before, chances = chances, np.zeros_like(chances)
        for wear in range(LEVELS):
            (places,) = np.nonzero(before[wear] > 1e-12)
            actions = np.broadcast_to(
                choose(week, wear, TOTALS[places]) if len(places) else 0, places.shape
            )
            for action, outcomes in enumerate(OUTCOMES[wear]):
                here = places[actions == action]
                for chance, reward, to in outcomes:
                    chances[to, np.maximum(here + reward // _GRID, 0)] += (
                        chance * before[wear, here]
                    )
    return chances.sum(0)


def mean_and_cvar(chances, alpha=0.1):
    return chances @ TOTALS, np.diff(
        np.minimum(chances.cumsum(), alpha), prepend=0
    ) @ TOTALS / alpha


def chooser(policy):
    """For `exact_chances`: what a loaded policy does, at every total so far at once."""
    from dopamine_gm.acting.state import State

    policy.reset()
    policy.act(0)
    first_stock, predictor = policy.state[-1, 0], policy.predictor

    def choose(week, wear, totals):
        # Padded to one width, so that it is compiled once.
        stocks = (
            np.resize(first_stock + totals, 2048).astype(np.float32) if predictor.stock else None
        )
        count = 1 if stocks is None else len(stocks)
        frames = np.tile(np.eye(LEVELS, dtype=np.float32)[wear, :, None], (count, 1, 1))
        return predictor(State(frames, np.full(count, week, np.int32), stocks)).actions[
            : len(totals)
        ]

    return choose
