"""The λ target: a mixture of the n-step targets, which can be cut where the policy was left.

Its mean is the λ-return of Watkins's Q(λ) if traces are cut, and of Peng's Q(λ) if they are not
(Sutton and Barto 2018, chapter 12). Nam et al. (2021) mix the distributions in the same way.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.distributions import Distribution, Particles

MAX_LENGTH = 64
# Unless its length is given, a trace is followed until this share of its weight is left.
_NEGLIGIBLE = 0.05
_LONGEST_BY_DEFAULT = 16
_ALL_UP_TO, _THEN_EVERY = 16, 8  # the horizons of a sparse trace
_FEWEST_STEPS = 2.0  # However short the episodes are, a trace may last this long on average.


@dataclasses.dataclass(frozen=True)
class Trace:
    """Which n-step targets are mixed. With no `decay` there is one, of `shortest` steps.

    Otherwise the target of n steps has the weight (1 - λ) λ^(n - shortest), and that of `longest`
    steps takes all that is left. With `samples`, only so many values of n are drawn by those
    weights, which costs less and gives the same target on average.

    A trace lasts 1 / (1 - λ) steps on average. With a `share`, λ is lowered from `decay` until that
    is at most this share of an episode.

    A `sparse` trace rounds long horizons down to a few, so that it needs few states. It is for
    stretches that are already cut, as it cannot see the actions between its horizons.
    """

    shortest: int = 1
    decay: float = 0.0
    longest: int | None = None
    cuts: bool = True
    samples: int | None = None
    share: float | None = None
    sparse: bool = False

    @property
    def horizons(self) -> Sequence[int]:
        """The values of n."""
        if not self.decay:
            return range(self.shortest, self.shortest + 1)
        fading = math.log(_NEGLIGIBLE) / math.log(self.decay) if self.decay < 1 else math.inf
        longest = self.longest or self.shortest - 1 + math.ceil(min(fading, _LONGEST_BY_DEFAULT))
        every = range(1 if self.cuts else self.shortest, longest + 1)
        if not self.sparse:
            return every
        ends = self.shortest, longest
        return [n for n in every if n <= _ALL_UP_TO or n % _THEN_EVERY == 0 or n in ends]

    def mix(self, targets: Distribution, follows: Any, episode_length: Any = None) -> Distribution:
        """From the targets of B stretches, for one horizon after another, to their mixtures [B].

        `follows` [B, horizons - 1] is true where the action after that horizon's steps was the
        policy's. Where it was not, a trace gives all its remaining weight to that horizon's target,
        and so none to the rewards that came of the action.
        """
        count = len(self.horizons)
        if count == 1:
            return targets
        size = targets.batch_shape[0] // count
        gaps = np.diff(np.maximum(self.horizons, self.shortest)).astype(np.float32)
        decays = self._decay(episode_length) ** gaps
        left = tf.math.cumprod(decays * tf.cast(follows, tf.float32), 1)  # after each horizon
        if self.samples and self.samples < count:
            chosen, shares = _sampled(left, self.samples), tf.fill([size, 1], 1 / self.samples)
        else:
            before = tf.pad(left, [[0, 0], [1, 0]], constant_values=1)
            chosen, shares = tf.range(count), before - tf.pad(left, [[0, 0], [0, 1]])
        rows = chosen * size + tf.range(size)[:, None]
        return mixture(targets.map(lambda x: tf.gather(x, rows)), shares)

    def _decay(self, episode_length: Any) -> Any:
        if not self.share:
            return np.float32(self.decay)
        steps = tf.maximum(self.share * episode_length, _FEWEST_STEPS)
        return tf.minimum(1 - 1 / steps, self.decay)


def mixture(parts: Distribution, shares: tf.Tensor) -> Distribution:
    """From N parts and their shares, [B, N], to their exact mixture [B], with all their components.

    Particles are equally likely, so a mixture of them becomes atoms with weights.
    """
    parts = parts.as_atoms() if isinstance(parts, Particles) else parts
    weighted = parts.parameters | {"weights": shares[..., None] * parts.parameters["weights"]}
    joined = (tf.reshape(x, [-1, x.shape[1] * x.shape[2], *x.shape[3:]]) for x in weighted.values())
    return type(parts)(*joined)


def _sampled(left: tf.Tensor, count: int) -> tf.Tensor:
    """The places [B, count] of horizons that lie evenly spaced through a trace's weight.

    Where the spacing starts depends on the row alone, and so on nothing that happened in it.
    """
    starts = np.random.default_rng(0).random((left.shape[0], 1))
    levels = ((starts + np.arange(count)) / count).astype(np.float32)
    return tf.reduce_sum(tf.cast(1 - left[:, None] <= levels[..., None], tf.int32), -1)
