"""The λ target: a mixture of the n-step targets, which can be cut where the policy was left.

Its mean is the λ-return of Watkins's Q(λ) if traces are cut, and of Peng's Q(λ) if they are not
(Sutton and Barto 2018, chapter 12). Nam et al. (2021) mix the distributions in the same way.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.distributions import Distribution, Particles

MAX_LENGTH = 64
# Unless its length is given, a trace is followed until this share of its weight is left.
_NEGLIGIBLE = 0.05
_LONGEST_BY_DEFAULT = 16
_FEWEST_STEPS = 2.0  # However short the episodes are, a trace may last this long on average.


@dataclasses.dataclass(frozen=True)
class Trace:
    """Which n-step targets are mixed. With no `decay` there is one, of `shortest` steps.

    Otherwise the target of n steps has the weight (1 - λ) λ^(n - shortest), and that of `longest`
    steps takes all that is left. With `samples`, only so many values of n are drawn by those
    weights, which costs less and gives the same target on average.

    A trace lasts 1 / (1 - λ) steps on average. With a `share`, λ is lowered from `decay` until that
    is at most this share of an episode.
    """

    shortest: int = 1
    decay: float = 0.0
    longest: int | None = None
    cuts: bool = True
    samples: int | None = None
    share: float | None = None

    @property
    def horizons(self) -> range:
        """The values of n."""
        if not self.decay:
            return range(self.shortest, self.shortest + 1)
        fading = math.log(_NEGLIGIBLE) / math.log(self.decay) if self.decay < 1 else math.inf
        longest = self.longest or self.shortest - 1 + math.ceil(min(fading, _LONGEST_BY_DEFAULT))
        return range(1 if self.cuts else self.shortest, longest + 1)

    def mix(
        self,
        targets: Sequence[Distribution],
        follows: Callable[[int], tf.Tensor],
        episode_length: Any = None,
    ) -> Distribution:
        """From a target of batch [B] for each of the `horizons`, to their mixture.

        `follows(i)` is true, for each of the B, if the action after the steps of `targets[i]` was
        the policy's. Where it was not, a trace that `cuts` gives all its remaining weight to that
        target, and so none to the rewards that came of the action.
        """
        if len(targets) == 1:
            return targets[0]
        decay = self.decay
        if self.share:
            decay = tf.minimum(
                decay, 1 - 1 / tf.maximum(self.share * episode_length, _FEWEST_STEPS)
            )
        shares, left = [], tf.ones(targets[0].batch_shape)
        for index, horizon in enumerate(self.horizons[:-1]):
            goes_on = left * (decay if horizon >= self.shortest else 1.0)
            if self.cuts:
                goes_on *= tf.cast(follows(index), tf.float32)
            shares.append(left - goes_on)
            left = goes_on
        if self.samples and self.samples < len(targets):
            return _sampled(targets, shares, self.samples)
        return mixture(targets, [*shares, left])


def mixture(parts: Sequence[Distribution], shares: Sequence[tf.Tensor]) -> Distribution:
    """The exact mixture, which has the components of all its parts. Each share has shape [B].

    Particles are equally likely, so a mixture of them becomes atoms with weights.
    """
    parts = [part.as_atoms() if isinstance(part, Particles) else part for part in parts]
    weighted = [
        part.parameters | {"weights": share[:, None] * part.parameters["weights"]}
        for part, share in zip(parts, shares, strict=True)
    ]
    joined = (tf.concat([each[name] for each in weighted], 1) for name in weighted[0])
    return type(parts[0])(*joined)


def _sampled(
    parts: Sequence[Distribution], shares: Sequence[tf.Tensor], count: int
) -> Distribution:
    """An equal mixture of `count` parts, which lie evenly spaced through all shares but the last.

    Where the spacing starts depends on the row alone, and so on nothing that happened in it.
    """
    starts = np.random.default_rng(0).random((shares[0].shape[0], 1))
    levels = ((starts + np.arange(count)) / count).astype(np.float32)
    passed = tf.cumsum(tf.stack(shares, 1), 1)[:, None] <= levels[..., None]
    chosen = tf.reduce_sum(tf.cast(passed, tf.int32), -1)
    stacked = tf.nest.map_structure(lambda *each: tf.stack(each, 1), *parts)
    drawn = [
        stacked.map(functools.partial(tf.gather, indices=x, batch_dims=1))
        for x in tf.unstack(chosen, axis=1)
    ]
    return mixture(drawn, [tf.fill(shares[0].shape, 1 / count)] * count)
