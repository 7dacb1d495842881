"""Renders an episode beside each action's return density. It needs no display."""

import contextlib
import dataclasses
import itertools
import os
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import imageio_ffmpeg
import numpy as np
import tensorflow as tf
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from dopamine_gm.basics import seeding
from dopamine_gm.distributions import GaussianMixture
from dopamine_gm.errors import ConfigError, blame_task, check_integer
from dopamine_gm.output import files, style
from dopamine_gm.output.text_table import number
from dopamine_gm.risk import ParetoDominance
from dopamine_gm.trained import densities
from dopamine_gm.trained.playing import NumberedEpisodes
from dopamine_gm.trained.policy import Policy
from dopamine_gm.training import rounds

MAX_STEPS = 27_000
_PALETTE = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
_ENCODINGS: dict[str, dict[str, Any]] = {
    ".mp4": {"codec": "libx264", "quality": 7},
    ".gif": {
        "codec": "gif",
        "pix_fmt_out": "pal8",
        "quality": None,
        "output_params": ["-vf", _PALETTE],
    },
}
_CHOSEN, _OTHER = style.COLOURS[1], style.COLOURS[0]


def write(policy: Policy, out: Path, seed: int = 0, max_steps: int = 1000) -> int:
    """Writes one episode, or its first `max_steps`, and returns the number of steps."""
    if out.suffix.lower() not in _ENCODINGS:
        raise ConfigError(f"--out must end in .mp4 or .gif, not {out.name!r}.")
    check_integer("--steps", max_steps, 1, MAX_STEPS)
    check_integer("--seed", seed, 0)
    with _without_a_display(), policy.opened():
        if policy.environment.can_draw:
            policy.environment.prepare_to_render()
        return _write(policy, out, seed, max_steps)


@contextlib.contextmanager
def _without_a_display() -> Iterator[None]:
    """Not SDL's dummy driver, under which tasks such as highway-env's draw nothing."""
    chosen = os.environ.get("SDL_VIDEODRIVER", "dummy")
    wanted = {
        "SDL_VIDEODRIVER": "offscreen" if chosen == "dummy" else chosen,
        "SDL_AUDIODRIVER": os.environ.get("SDL_AUDIODRIVER", "dummy"),
        "PYGAME_HIDE_SUPPORT_PROMPT": "1",
    }
    with mock.patch.dict(os.environ, wanted):
        yield


def _write(policy: Policy, out: Path, seed: int, max_steps: int) -> int:
    pictures: list[np.ndarray] = []
    policy.warn_of_caveat()
    if policy.environment.can_draw:
        _play(policy, seed, 1, lambda _: pictures.append(_picture(policy)))

    # A first play of the same episode finds axes that can stay still.
    seen: list[tuple[int, GaussianMixture]] = []
    _play(policy, seed, max_steps, lambda now: seen.append((now.actions[0], _smooth(policy, now))))
    actions, mixtures = zip(*seen, strict=True)
    sampled = tf.nest.map_structure(
        lambda *parts: tf.stack(parts), *mixtures[:: 1 + len(seen) // 200]
    )
    edges = densities.edges_for(sampled)
    peak = np.percentile([densities.shares(returns, edges).max() for returns in sampled], 80)
    times_taken = np.bincount(actions, minlength=len(policy.action_names))
    rows = np.sort(np.argsort(-times_taken, stable=True)[: densities.MAX_ROWS])

    with style.applied(), files.output_file(out) as partial:
        partial.touch()
        screen = _Screen(policy, next(iter(pictures), None), rows, edges, peak)
        writer = imageio_ffmpeg.write_frames(
            str(partial),
            screen.canvas.get_width_height(),
            fps=policy.environment.steps_per_second,
            ffmpeg_log_level="error",
            **_ENCODINGS[out.suffix.lower()],
        )
        writer.send(None)
        with contextlib.closing(writer):
            return _play(policy, seed, max_steps, lambda now: writer.send(screen.draw(now)))


def _play(policy: Policy, seed: int, steps: int, look: Callable[[NumberedEpisodes], Any]) -> int:
    """The seed's first episode, for at most so many steps. It gives their number."""
    with policy.opened() as pool, seeding.own_generators(seed % 2**32):
        lane = NumberedEpisodes(policy, pool, seed, [0], on_choice=look)
        return sum(1 for _ in itertools.islice(rounds.play(lane, lane.player), steps))


def _picture(policy: Policy) -> np.ndarray:
    with blame_task("as it drew itself."):
        return policy.environment.render()


def _smooth(policy: Policy, now: NumberedEpisodes) -> GaussianMixture:
    """The best action's return stands in for an illegal one's, which was never learned."""
    returns, values, (best,) = now.player.latest
    rows = np.where(values[0] > -np.inf, np.arange(len(values[0])), best)
    shown = returns[0].map(lambda parameter: tf.gather(parameter, rows))
    return densities.smooth(policy.scalar(shown), policy.info.return_scale)


@dataclasses.dataclass
class _Screen:
    """The still parts are drawn once, and the rest is painted over them for each step."""

    policy: Policy
    picture: np.ndarray | None  # the task's first, if it can draw itself
    rows: np.ndarray  # the actions to show
    edges: np.ndarray
    peak: float

    def __post_init__(self) -> None:
        policy, picture, rows, edges, self._step = (
            self.policy,
            self.picture,
            self.rows,
            self.edges,
            0,
        )
        self._has_goal = bool(policy.predictor.stock) and policy.risk is None
        self._marks_values = not (
            self._has_goal or isinstance(policy.predictor.measure, ParetoDominance)
        )
        self._figure = Figure((8.8, 4.48), dpi=100, layout="constrained")
        self.canvas, self._images = FigureCanvasAgg(self._figure), []
        if picture is None:
            axes, title = self._figure.subplots(), f"{policy.method} on {policy.environment.game}"
        else:
            (game, axes), title = self._figure.subplots(1, 2, width_ratios=[2, 3]), policy.method
            game.set_axis_off()
            game.set_title(textwrap.fill(policy.environment.game, 32))
            self._images = [game.imshow(picture, interpolation="nearest", animated=True)]
        title = textwrap.fill(title, 50 if self._images else 90)
        axes.set(xlim=edges[[0, -1]], ylim=(0, len(rows)), title=title, xlabel=self._legend())
        self._floors = np.arange(len(rows))[::-1]
        axes.set_yticks(self._floors + 0.4, [policy.action_names[row] for row in rows])
        axes.tick_params(axis="y", length=0)
        axes.grid(False, axis="y")

        self._shapes = [axes.fill([0], [0], alpha=0.75, animated=True)[0] for _ in rows]
        (self._means,) = axes.plot([], [], "k|", markersize=9, animated=True)
        (self._values,) = axes.plot([], [], "k^", markersize=6, animated=True)
        (self._goal,) = axes.plot([], [], "k--", linewidth=1, animated=True)
        self._label = axes.text(0, 0, "", color=_CHOSEN, weight="bold", va="top", animated=True)
        self._counter = self._figure.text(0.01, 0.015, "", animated=True)
        self.canvas.draw()
        self._background = self.canvas.copy_from_bbox(self._figure.bbox)

    def draw(self, now: NumberedEpisodes) -> bytes:
        returns, values = _smooth(self.policy, now), now.player.latest.values[0]
        action, rows, is_legal = now.actions[0], self.rows, values > -np.inf
        heights = 0.9 * np.minimum(densities.shares(returns, self.edges) / self.peak, 1)
        x = [self.edges[0], *(self.edges[1:] + self.edges[:-1]) / 2, self.edges[-1]]
        self._label.set_text("")
        for row, floor, shape in zip(rows, self._floors, self._shapes, strict=True):
            shape.set_xy(np.column_stack([x, floor + np.pad(heights[row], 1)]))
            shape.set_visible(is_legal[row])
            shape.set_color(_CHOSEN if row == action else _OTHER)
            if row == action:
                self._label.set_position((self.edges[2], floor + 0.85))
                self._label.set_text(f"▶ chosen, at {number(values[row])}")
        self._means.set_data(np.where(is_legal, returns.mean(), np.nan)[rows], self._floors + 0.1)
        if self._marks_values:
            self._values.set_data(values[rows], self._floors + 0.05)
        if self._has_goal:
            self._goal.set_data([-now.player.actor.now.stock[0]] * 2, [0, len(rows)])
        for image in self._images:
            image.set_data(_picture(self.policy))
        self._counter.set_text(f"step {self._step}")
        self._step += 1

        self.canvas.restore_region(self._background)
        marks = self._means, self._values, self._goal, self._label, self._counter
        for artist in (*self._images, *self._shapes, *marks):
            self._figure.draw_artist(artist)
        return np.asarray(self.canvas.buffer_rgba())[..., :3].tobytes()

    def _legend(self) -> str:
        if self.policy.info.caveat:
            return "learned value, which is not the return's distribution"
        kind = "rest of the total" if self.policy.info.gamma == 1 else "discounted return"
        if self._has_goal:
            return f"{kind} (| mean; the least shortfall below the dashes chooses)"
        return f"{kind} (| mean{', ▲ the value that chooses' * self._marks_values})"
