"""Any Keras model as the layers below the head."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from dopamine_gm.basics import seeding, signatures
from dopamine_gm.basics.arrays import WEIGHTS, Arrays, Reader
from dopamine_gm.errors import ConfigError
from dopamine_gm.networks import devices
from dopamine_gm.networks.base import Network
from dopamine_gm.networks.last_layers import Design, LastLayers

# On a CPU, a model of inputs with fewer numbers than this runs faster as one XLA program.
_SMALL_INPUT = 4096
_FINGERPRINT = WEIGHTS + "fingerprint"
# Far above what another device's rounding changes, even in bfloat16.
_TOLERANCE = 0.05


def allow_gin_classes(base: type[Any] = keras.Layer) -> None:
    """Keras fails to make a `@gin.configurable` class, as gin's wrapper hides its arguments."""
    for each in base.__subclasses__():
        init = vars(each).get("__init__")
        if inspect.isfunction(init) and hasattr(init, "__wrapped__"):
            vars(init)["__signature__"] = signatures.of(init)
        allow_gin_classes(each)


class KerasNetwork(Network):
    """The model maps scaled states to features of any shape, and the last layers are ours.

    It is given images as [B, height, width, channels × stack], and other states as [B, numbers].
    Of the torso, only `input_scale`, `channels_first` and `dueling` apply.
    """

    def __init__(self, design: Design, create: Callable[[], keras.Layer]) -> None:
        super().__init__(design, as_image=len(design.state_shape) in (3, 4))
        rng = np.random.default_rng(design.seed)
        self._name = getattr(create, "__name__", "The network")
        self._probe = np.random.default_rng(0).random((2, *self.input_shape), np.float32)
        # Keras takes the seeds of its initializers and of its dropout from Python's generator.
        with seeding.own_generators(int(rng.integers(2**32))):
            self.model = self._create(create)
            features = self._first_features()
        self.last = LastLayers(features.shape[-1], design, rng)

        # By position, as Keras's own names depend on the models that were made before.
        own = {f"keras_{i}_{each.name}": each for i, each in enumerate(self.model.variables)}
        moved = set(map(id, self.model.trainable_variables))
        self.lower_weights = {name: each.value for name, each in own.items() if id(each) in moved}
        self.weights = {name: each.value for name, each in own.items()} | self.last.weights("head")
        self.trainable = self.lower_weights | self.last.weights("head")

    def prefers_one_program(self, device: str) -> bool:
        if devices.is_deterministic():
            return False  # XLA then refuses a pooling's gradient (tensorflow/tensorflow#69417).
        return "GPU" in device or math.prod(self.input_shape) < _SMALL_INPUT

    def fingerprint(self) -> Arrays:
        """Its features for two fixed inputs, which change with any layer that matters."""
        return {_FINGERPRINT: self._features_of_probe()}

    def check_fingerprint(self, read: Reader) -> None:
        now = self._features_of_probe()
        stored = read(_FINGERPRINT, out=np.empty_like(now))
        if not np.linalg.norm(now - stored) <= _TOLERANCE * np.linalg.norm(stored):
            raise ConfigError(
                f"{self._name} is not the network that these weights were trained in: with them, "
                "it gives other outputs. Put its code and its settings back, or start a new run."
            )

    def lower(self, x: tf.Tensor, training: bool) -> tf.Tensor:
        features = self.model(x, training=training)
        if not tf.is_tensor(features) or features.shape.rank < 2:
            raise ConfigError(f"{self._name} must give one tensor of features, [batch, ...].")
        return tf.reshape(features, [-1, math.prod(features.shape[1:])])

    def penalties(self) -> list[tf.Tensor]:
        return self.model.losses

    def _features_of_probe(self) -> np.ndarray:
        return tf.cast(self.lower(tf.constant(self._probe), training=False), tf.float32).numpy()

    def _create(self, create: Callable[[], keras.Layer]) -> keras.Layer:
        if keras.backend.backend() != "tensorflow":
            raise ConfigError("A network needs Keras on TensorFlow. Set KERAS_BACKEND=tensorflow.")
        allow_gin_classes()
        if not isinstance(model := create(), keras.Layer):
            raise ConfigError(
                f"{self._name} must give a Keras model, not {type(model).__name__}. "
                "docs/extending.md has an example."
            )
        return model

    def _first_features(self) -> np.ndarray:
        """The first call is the one that makes the model's weights."""
        try:
            return self._features_of_probe()
        except ConfigError:
            raise
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            raise ConfigError(
                f"{self._name} cannot take this task's inputs, of shape "
                f"{['batch', *self.input_shape]}. Change it, or unset the agent's network. "
                f"Keras says: {error}"
            ) from error
