"""Builds states from observations, and explores. Training and loaded policies both act by it."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dopamine_gm.acting.state import State
from dopamine_gm.acting.stock import Stock
from dopamine_gm.basics.arrays import Arrays, Reader


class Actor:
    """Acts for N environments at once. Each is known by its lane, a number from 0.

    Attributes:
        states: the stacked frames, [N, *observation, stack]. The next `see` overwrites them.
        observations: the newest of those, [N, *observation].
        steps: each lane's step in its episode, [N].
        legal: the actions that each may take, [N, actions] of bool, or None for all.
        rng: the generator behind exploration.

    Args:
        persistence: the chance that a random action is followed by another.
    """

    steps: np.ndarray
    legal: np.ndarray | None = None
    _stocks: np.ndarray
    _held: np.ndarray  # each lane's latest action if that was random, and else -1

    def __init__(
        self,
        observation_shape: Sequence[int],
        dtype: Any,
        stack_size: int,
        num_actions: int,
        stock: Stock | None = None,
        persistence: float = 0.0,
    ) -> None:
        self._persistence = persistence
        self._shape, self._dtype = (*observation_shape, stack_size), dtype
        self._num_actions, self._stock = num_actions, stock
        self._resize(1)
        self.reseed(0)

    @property
    def now(self) -> State:
        """The frames, with their extras."""
        stocks = self._stock and self._stocks.astype(np.float32)
        legal = None if self.legal is None else self.legal.view(np.uint8)
        return State(self.states, self.steps, stocks, legal)

    def reseed(self, seed: int, lane: int | None = None) -> None:
        """Restarts the generator that the lanes share, or gives one `lane` its own."""
        if lane is None:
            self.rng = np.random.default_rng(seed)
            self._own_rngs: dict[int, np.random.Generator] = {}
        else:
            self._own_rngs[lane] = np.random.default_rng(seed)

    def see(
        self,
        observations: np.ndarray,
        starts: Sequence[bool],
        legal: np.ndarray | None = None,
        steps: Any = None,
    ) -> np.ndarray:
        """Adds observations [N, *observation] to their episodes' stacks, and gives `states`.

        `steps` [N] replace its own count of them.
        """
        if len(observations) != len(self.states):
            self._resize(len(observations))
        starting = [lane for lane, start in enumerate(starts) if start]
        if starting:
            self.states[starting] = self.steps[starting] = 0
            self._held[starting] = -1
        self.observations[...] = np.reshape(observations, self.observations.shape)
        # Shifting the flat array moves each pixel's frames along in one fast copy.
        flat = self.states.reshape(-1)
        flat[:-1] = flat[1:]
        self.states[..., -1] = self.observations
        self.legal = legal
        if steps is not None:
            self.steps = np.array(steps, np.int32)
        if self._stock and starting:
            self._stocks[starting] = self._stock.first(self.now.map(lambda part: part[starting]))
        return self.states

    def vary_first_stocks(self, starts: Sequence[bool], epsilon: float) -> None:
        """Explores the stock of each episode that has just started, if there is one."""
        for lane in np.flatnonzero(starts) if self._stock else ():
            self._stocks[lane] = self._stock.varied(self._stocks[lane], epsilon, self.rng)  # type: ignore[union-attr]

    def ahead(self, observations: Sequence[np.ndarray | None]) -> State:
        """What `now` would be after seeing those that are given, with no episode starting."""
        frames = np.roll(self.states, -1, -1)
        for lane, seen in enumerate(observations):
            frames[lane, ..., -1] = 0 if seen is None else np.reshape(seen, self._shape[:-1])
        return self.now._replace(frames=frames)

    def earn(self, rewards: Sequence[Any]) -> None:
        """Moves the extras on by one step, in which each lane was paid that reward."""
        self.steps = self.steps + 1
        if self._stock:
            self._stocks = self._stock.after(self._stocks, np.asarray(rewards))

    def choose(
        self,
        greedy: Callable[[np.ndarray], np.ndarray],
        epsilon: float,
        spread: bool = False,
        repeats: bool = True,
    ) -> np.ndarray:
        """Actions [N]: random with chance `epsilon`, or else what `greedy` gives for `states`.

        With `spread`, the lanes' own chances lie evenly around that, as widely as they can. If it
        `repeats`, a lane that persists takes the same random action again, and else a new one.
        """
        # In plain Python, which for a few environments is several times as fast as NumPy.
        count = len(self.states)
        rngs = [self._own_rngs.get(lane, self.rng) for lane in range(count)]
        repeated = self._repeated(rngs) if self._persistence and epsilon else {}
        gap = 2 * min(epsilon, 1 - epsilon) / (count - 1) if spread and count > 1 else 0
        shares = [epsilon + gap * (lane - (count - 1) / 2) for lane in range(count)]
        # Fewer random actions start, so that with their repeats they are still that share of all.
        chances = [x * (1 - self._persistence) / (1 - x * self._persistence) for x in shares]
        exploring = [
            lane
            for lane, rng in enumerate(rngs)
            if lane in repeated or rng.random() < chances[lane]
        ]
        actions = np.empty(count, int) if len(exploring) == count else np.array(greedy(self.states))
        self._held.fill(-1)
        for lane in exploring:
            is_same = repeats and lane in repeated
            drawn = repeated[lane] if is_same else self._random_action(lane, rngs[lane])
            actions[lane] = self._held[lane] = drawn
        return actions

    def state(self, prefix: str = "phase/") -> Arrays:
        """For `Agent.state_in_phase`: its states and its generator."""
        generator = np.frombuffer(json.dumps(self.rng.bit_generator.state).encode(), np.uint8)
        arrays = {"states": self.states, "steps": self.steps, "stocks": self._stocks}
        arrays |= {"held": self._held} if self._persistence else {}
        return {prefix + name: x for name, x in (arrays | {"generator": generator}).items()}

    def restore(self, read: Reader, prefix: str = "phase/") -> None:
        states = read(f"{prefix}states")
        self._resize(len(states))
        self.states[:], self.observations[:] = states, states[..., -1]
        read(f"{prefix}steps", out=self.steps)
        read(f"{prefix}stocks", out=self._stocks)
        if self._persistence:
            read(f"{prefix}held", out=self._held)
        self.rng.bit_generator.state = json.loads(read(f"{prefix}generator").tobytes())

    def _repeated(self, rngs: Sequence[np.random.Generator]) -> dict[int, int]:
        """The lanes that take their latest random action again, with that action."""
        return {
            lane: action
            for lane, action in enumerate(self._held.tolist())
            if action >= 0
            and (self.legal is None or self.legal[lane, action])
            and rngs[lane].random() < self._persistence
        }

    def _random_action(self, lane: int, rng: np.random.Generator) -> int:
        if self.legal is None:
            return int(rng.integers(self._num_actions))
        allowed = np.flatnonzero(self.legal[lane])
        return allowed[rng.integers(len(allowed))]

    def _resize(self, count: int) -> None:
        self._held = np.full(count, -1)
        self.states = np.zeros((count, *self._shape), self._dtype)
        self.observations = self.states[..., -1].copy()
        self.steps, self._stocks = np.zeros(count, np.int32), np.zeros(count)
