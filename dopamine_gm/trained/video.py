"""Renders an episode beside each action's return density. It needs no display."""

import contextlib
import os
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np
import tensorflow as tf
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from dopamine_gm.distributions import Categorical, GaussianMixture, Particles
from dopamine_gm.errors import ConfigError, blame_task, check_integer
from dopamine_gm.output import files, style
from dopamine_gm.trained.playing import Recorder
from dopamine_gm.trained.policy import Policy

MAX_STEPS = 27_000
_BINS = 200
_ENCODINGS: dict[str, dict[str, Any]] = {
    ".mp4": {"codec": "libx264", "quality": 7},
    ".gif": {
        "codec": "gif",
        "pix_fmt_out": "pal8",
        "quality": None,
        "output_params": [
            *(
                "-vf",
                "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none",
            )
        ],
    },
}
_CHOSEN, _OTHER = style.COLOURS[1], style.COLOURS[0]


def _check_path(out: Path) -> None:
    if out.suffix.lower() not in _ENCODINGS:
        raise ConfigError(f"--out must end in .mp4 or .gif, not {out.name!r}.")


def write(policy: Policy, out: Path, seed: int = 0, max_steps: int = 1000) -> int:
    """Writes one episode, or its first `max_steps`, and returns the number of steps."""
    _check_path(out)
    check_integer("--steps", max_steps, 1, MAX_STEPS)
    check_integer("--seed", seed, 0)
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    policy.environment.prepare_to_render()
    pictures: list[np.ndarray] = []
    Recorder(policy, seed, lambda _: pictures.append(_picture(policy))).play(0, 1)

    # A first play of the same episode finds axes that can stay still.
    seen: list[GaussianMixture] = []
    Recorder(policy, seed, lambda _: seen.append(_smooth(policy))).play(0, max_steps)
    sampled = tf.nest.map_structure(lambda *parts: tf.stack(parts), *seen[:: 1 + len(seen) // 200])
    low, high = (np.percentile(sampled.quantile(alpha), 100 * alpha) for alpha in (0.005, 0.995))
    edges = np.linspace(low - 0.05 * (high - low), high + 0.05 * (high - low), _BINS + 1)
    peak = np.percentile([_shares(returns, edges).max() for returns in sampled], 80)

    with style.applied(), files.output_file(out) as partial:
        partial.touch()
        screen = _Screen(policy, pictures[0], edges, peak)
        writer = imageio_ffmpeg.write_frames(
            str(partial),
            screen.canvas.get_width_height(),
            fps=policy.environment.steps_per_second,
            ffmpeg_log_level="error",
            **_ENCODINGS[out.suffix.lower()],
        )
        writer.send(None)
        with contextlib.closing(writer):
            recorder = Recorder(policy, seed, lambda action: writer.send(screen.draw(action)))
            return recorder.play(0, max_steps).length


def _picture(policy: Policy) -> np.ndarray:
    with blame_task("as it drew itself."):
        return policy.environment.render()


def _smooth(policy: Policy) -> Any:
    """The actions' returns as mixtures.

    Particles are blurred by half of Silverman's bandwidth, and fixed atoms by half their spacing.
    """
    returns = policy.scalar(policy.returns())
    if isinstance(returns, Particles):
        width = 0.53 * returns.stddev() * returns.values.shape[-1] ** -0.2
    elif isinstance(returns, Categorical):
        width = returns.spacing() / 2
    else:
        return returns
    atoms = returns.as_mixture()
    return GaussianMixture(atoms.weights, atoms.means, atoms.stddevs + width[:, None] + 1e-3)


def _shares(returns: GaussianMixture, edges: np.ndarray) -> np.ndarray:
    """Probability by action and bin, which unlike the density misses no narrow component."""
    return np.diff(returns.cdf(edges[:, None]), axis=0).T


class _Screen:
    """The still parts are drawn once, and the rest is painted over them for each step."""

    def __init__(self, policy: Policy, picture: np.ndarray, edges: np.ndarray, peak: float) -> None:
        self._policy, self._edges, self._peak, self._step = policy, edges, peak, 0
        names = policy.action_names
        self._figure = Figure((8.8, 4.48), dpi=100, layout="constrained")
        self.canvas = FigureCanvasAgg(self._figure)
        game, self._axes = self._figure.subplots(1, 2, width_ratios=[2, 3])
        game.set_axis_off()
        game.set_title(policy.environment.game)
        self._axes.set(xlim=edges[[0, -1]], ylim=(0, len(names)), title=policy.method)
        self._axes.set_xlabel(
            "learned value, which is not the return's distribution"
            if policy.info.caveat
            else "discounted return (the tick is the mean)"
        )
        self._floors = np.arange(len(names))[::-1]
        self._axes.set_yticks(self._floors + 0.4, names)
        self._axes.tick_params(axis="y", length=0)
        self._axes.grid(False, axis="y")

        self._image = game.imshow(picture, interpolation="nearest", animated=True)
        self._shapes = [self._axes.fill([0], [0], alpha=0.75, animated=True)[0] for _ in names]
        (self._means,) = self._axes.plot([], [], "k|", markersize=9, animated=True)
        self._label = self._axes.text(
            0, 0, "▶ chosen", color=_CHOSEN, weight="bold", va="top", animated=True
        )
        self._counter = self._figure.text(0.01, 0.015, "", animated=True)
        self.canvas.draw()
        self._background = self.canvas.copy_from_bbox(self._figure.bbox)

    def draw(self, action: int) -> bytes:
        returns = _smooth(self._policy)
        heights = 0.9 * np.minimum(_shares(returns, self._edges) / self._peak, 1)
        x = [self._edges[0], *(self._edges[1:] + self._edges[:-1]) / 2, self._edges[-1]]
        for row, shape in enumerate(self._shapes):
            shape.set_xy(np.column_stack([x, self._floors[row] + np.pad(heights[row], 1)]))
            shape.set_color(_CHOSEN if row == action else _OTHER)
        self._means.set_data(returns.mean(), self._floors + 0.1)
        self._label.set_position((self._edges[2], self._floors[action] + 0.85))
        self._image.set_data(_picture(self._policy))
        self._counter.set_text(f"step {self._step}")
        self._step += 1

        self.canvas.restore_region(self._background)
        for artist in (self._image, *self._shapes, self._means, self._label, self._counter):
            self._figure.draw_artist(artist)
        return np.asarray(self.canvas.buffer_rgba())[..., :3].tobytes()
