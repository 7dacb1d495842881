"""MinAtar (Young and Tian 2019): five 10 x 10 miniatures of Atari games."""

import gin
import numpy as np

from dopamine_gm.basics import games
from dopamine_gm.environments.base import Environment, Step, find_rom
from dopamine_gm.errors import check_flag

GAMES = ("asterix", "breakout", "freeway", "seaquest", "space_invaders")
STICKY_PROBABILITY = 0.1
_ACTION_NAMES = ("NOOP", "LEFT", "UP", "RIGHT", "DOWN", "FIRE")


@gin.configurable
class MinAtarEnvironment(Environment):
    """A game with its minimal action set. Sticky actions repeat with MinAtar's usual 0.1."""

    suite = "MinAtar"
    steps_per_second = 10
    evaluation_width = 64
    always_repeats = True

    def __init__(self, game: str, sticky_actions: bool = True) -> None:
        import minatar  # imports seaborn, which other runs need not wait for

        check_flag("sticky_actions", sticky_actions)
        name = find_rom(game, GAMES, self.suite)
        self._game = minatar.Environment(name, STICKY_PROBABILITY * sticky_actions)
        self._actions = self._game.minimal_action_set()
        self.game = games.title(name)
        self.action_names = [_ACTION_NAMES[action] for action in self._actions]
        self.observation_shape = tuple(self._game.state_shape())
        self.protocol = {"sticky_actions": sticky_actions}
        # Each observation is a new array of the right shape. A subclass's may not be.
        self.checks_itself = type(self) is MinAtarEnvironment
        self.seed(0)

    def seed(self, seed: int) -> None:
        self._game.seed(seed)

    def reset(self) -> np.ndarray:
        self._game.reset()
        # MinAtar would let the last episode's action stick in this one.
        self._game.last_action = 0
        self.game_over = False
        return self._game.state().view(np.uint8)

    def step(self, action: int) -> Step:
        reward, terminal = self._game.act(self._actions[action])
        self.game_over = bool(terminal)
        return self._game.state().view(np.uint8), float(reward), self.game_over, {}

    def render(self) -> np.ndarray:
        from matplotlib import colormaps

        channels = self.observation_shape[-1]
        colours = colormaps["cubehelix"](np.linspace(0, 0.9, channels + 1), bytes=True)[:, :3]
        return colours[(self._game.state() * np.arange(1, channels + 1)).max(-1)]
