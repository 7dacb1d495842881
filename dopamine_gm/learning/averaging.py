"""A running average of a network's weights, which rests on more data than the latest do."""

import tensorflow as tf

from dopamine_gm.networks.base import Network

_SHORTEST = 10  # It reaches back about half this many updates, until it starts to lengthen.


def fold_in(average: Network, latest: Network, count: tf.Tensor) -> None:
    """For the update that is `count` after the start of the long average, or before it if below 0.

    From that start, each update's weights count in proportion to how late they are
    (Lacoste-Julien, Schmidt and Bach 2012).
    """
    share = 2 / (_SHORTEST + tf.cast(tf.maximum(count, 0), tf.float32))
    for name, weight in average.weights.items():
        if name in average.trainable:
            weight.assign_add(share * (latest.weights[name] - weight))
        else:
            weight.assign(latest.weights[name])
