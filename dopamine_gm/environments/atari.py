"""Atari 2600 games, straight from the emulator."""

import dataclasses
import functools
from collections.abc import Callable

import ale_py
import cv2
import gin
import numpy as np
from ale_py import roms

from dopamine_gm.basics import games
from dopamine_gm.environments.base import Environment, Step, find_rom
from dopamine_gm.errors import ConfigError, check_flag, check_integer

STICKY_PROBABILITY = 0.25


@gin.configurable
@dataclasses.dataclass(eq=False)
class AtariEnvironment(Environment):
    """Gives the same frames as Dopamine's `AtariPreprocessing`.

    Args:
        game: such as 'SpaceInvaders', 'space_invaders' or 'ALE/SpaceInvaders-v5'.
        sticky_actions: each frame repeats the previous action with probability 0.25.
        max_noops: an episode starts after 1 to this many no-op steps; 0 for none.
        terminal_on_life_loss: the agent learns a lost life as an end. Scores still cover games.
        frame_skip: frames in a step. The observation is the maximum of the last two.
        screen_size: the side of the grey, square observation.
        full_action_space: all 18 actions, and not only those that the game uses.
        mode: one of the game's variants (Machado et al. 2018). None is its default.
        difficulty: likewise, one of its difficulties.
        noops_in_frames: the no-ops are instead 0 to `max_noops` - 1 single frames, as in
            Dopamine's Atari-100k runner.
    """

    suite = "Atari"
    evaluation_width = 16
    always_repeats = True

    game: str
    sticky_actions: bool = False
    max_noops: int = 0
    terminal_on_life_loss: bool = False
    frame_skip: int = 4
    screen_size: int = 84
    full_action_space: bool = False
    mode: int | None = None
    difficulty: int | None = None
    noops_in_frames: bool = False

    def __post_init__(self) -> None:
        check_flag("sticky_actions", self.sticky_actions)
        for name in ("terminal_on_life_loss", "full_action_space", "noops_in_frames"):
            check_flag(f"AtariEnvironment.{name}", getattr(self, name))
        check_integer("AtariEnvironment.max_noops", noops := self.max_noops, 0)
        check_integer("AtariEnvironment.frame_skip", self.frame_skip, 2)
        check_integer("AtariEnvironment.screen_size", self.screen_size, 1, 4096)
        rom = find_rom(self.game, roms.get_all_rom_ids(), self.suite)
        if type(self) is AtariEnvironment:
            self.recipe = functools.partial(AtariEnvironment, **dataclasses.asdict(self))
        self.game, self.frames_per_step = games.title(rom), self.frame_skip
        self.observation_shape = (self.screen_size, self.screen_size)
        self.protocol = {
            "sticky_actions": self.sticky_actions,
            "max_noops": f"{noops} frames" if self.noops_in_frames and noops else noops,
            "terminal_on_life_loss": self.terminal_on_life_loss,
        }
        self._variant = {"mode": self.mode, "difficulty": self.difficulty}
        self.protocol |= {"full_action_space": True} if self.full_action_space else {}
        self.protocol |= {name: x for name, x in self._variant.items() if x is not None}
        self._rom = str(roms.get_rom_path(rom))

        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.ale = ale_py.ALEInterface()
        # The emulator would end the whole process on loading such a game.
        if self.ale.isSupportedROM(self._rom) is None:
            raise ConfigError(f"ale-py has no one-player {self.game}. Choose another game.")
        self.ale.setFloat("repeat_action_probability", STICKY_PROBABILITY * self.sticky_actions)
        self.seed(0)
        every, used = self.ale.getLegalActionSet(), self.ale.getMinimalActionSet()
        self._actions = every if self.full_action_space else used
        self.action_names = [action.name for action in self._actions]
        self._screens = np.zeros((2, *self.ale.getScreenDims()), np.uint8)
        self._lives = 0

    def seed(self, seed: int) -> None:
        self.ale.setInt("random_seed", seed % 2**31)
        self.ale.loadROM(self._rom)
        self._set_variant("mode", self.ale.getAvailableModes(), self.ale.setMode)
        self._set_variant("difficulty", self.ale.getAvailableDifficulties(), self.ale.setDifficulty)
        self._rng = np.random.default_rng(seed)

    def reset(self) -> np.ndarray:
        self._restart()
        least, frames = (0, 1) if self.noops_in_frames else (1, self.frames_per_step)
        for _ in range(self._rng.integers(least, self.max_noops + least) if self.max_noops else 0):
            self._emulate(ale_py.Action.NOOP, frames)
            if self.game_over:
                self._restart()
        if self.noops_in_frames:
            self._show_only_the_latest()
        return self._observe()

    def step(self, action: int) -> Step:
        reward, terminal = self._emulate(self._actions[action], self.frames_per_step)
        return self._observe(), reward, terminal, {}

    def render(self) -> np.ndarray:
        return self.ale.getScreenRGB()

    def _set_variant(self, name: str, offered: list[int], choose: Callable[[int], None]) -> None:
        """Loading a game puts these back to their defaults."""
        if (value := self._variant[name]) is None:
            return
        if type(value) is not int or value not in offered:
            raise ConfigError(
                f"AtariEnvironment.{name} is {value!r}, but {self.game} has only {offered}. "
                "Choose one of those, or None for its default."
            )
        choose(value)

    def _restart(self) -> None:
        self.ale.reset_game()
        self.game_over = False
        self._lives = self.ale.lives()
        self._show_only_the_latest()

    def _show_only_the_latest(self) -> None:
        self.ale.getScreenGrayscale(self._screens[0])
        self._screens[1].fill(0)

    def _emulate(self, action: ale_py.Action, frames: int) -> tuple[float, bool]:
        reward, terminal = 0.0, False
        for frames_left in reversed(range(frames)):
            reward += self.ale.act(action)
            terminal = self.game_over = self.ale.game_over()
            if self.terminal_on_life_loss:
                lives_before, self._lives = self._lives, self.ale.lives()
                terminal |= self._lives < lives_before
            if frames_left < 2:
                self.ale.getScreenGrayscale(self._screens[1 - frames_left])
            if terminal:
                break
        return reward, terminal

    def _observe(self) -> np.ndarray:
        earlier, latest = self._screens
        # Pooled in place, as Dopamine does: a step that ends early sees the last pooled screen.
        np.maximum(earlier, latest, out=earlier)
        return cv2.resize(earlier, self.observation_shape, interpolation=cv2.INTER_AREA)
