"""Every optional part and added baseline, as a user would bind it."""

import gin
import keras


@gin.configurable
def with_state(activation="relu"):
    """It has weights that no optimizer moves, a random generator and a penalty."""
    dense = keras.layers.Dense(32, kernel_regularizer=keras.regularizers.L2(1e-6))
    norm, dropout = keras.layers.BatchNormalization(momentum=0.9), keras.layers.Dropout(0.02)
    last = [keras.layers.Activation(activation), dropout]
    return keras.Sequential([keras.layers.Flatten(), dense, norm, *last])


@gin.configurable
class Inner(keras.Layer):
    def __init__(self, width=3):
        super().__init__()
        self.dense = keras.layers.Dense(width)

    def call(self, x):
        return self.dense(x)


@gin.configurable
class Outer(keras.Model):
    def __init__(self, copies=1):
        super().__init__()
        self.inner, self.copies = Inner(), copies

    def call(self, x):
        return keras.ops.tile(self.inner(x), [1, self.copies])


# For each: what the method's name adds, and the bindings, where AGENT is either of ours.
SHARED = {
    "double": ("Double", ["AGENT.target = @Double()"]),
    "munchausen": ("Munchausen", ["AGENT.target = @Munchausen()"]),
    "forecast": ("Forecast", ["AGENT.forecast = @Forecast()"]),
    "clock": ("Forecast clock=True", ["AGENT.forecast = @Forecast()", "Forecast.clock = True"]),
    "prioritized": ("Prioritized", ["AGENT.replay_scheme = 'prioritized'"]),
    "layer_norm": ("LayerNorm", ["Torso.layer_norm = True"]),
    "dueling": ("Dueling", ["Torso.dueling = True"]),
    "unpadded": ("Unpadded", ["Torso.padding = 'valid'"]),
    "impala": ("Impala", ["AGENT.network = @Impala", "Impala.channels = [4, 4]"]),
    "keras": ("with_state", ["import tests.parts", "AGENT.network = @with_state"]),
    "categorical": ("CategoricalHead", ["AGENT.representation = @CategoricalHead()"]),
}
C51_LOSS = [
    "GMDQNAgent.metric = @KullbackLeibler()",
    "GMDQNAgent.representation = @CategoricalHead()",
]
TORSO_OPTIONS = ["Torso.padding = 'valid'", "Torso.layer_norm = True", "Torso.dueling = True"]
# For each: its gin file, its method's name, and its bindings.
PARTS = {
    **{
        f"{agent}-{part}": (agent, f"{title}, {word})", [b.replace("AGENT", owner) for b in bound])
        for agent, owner, title in [
            ("gm_dqn", "GMDQNAgent", "GM-DQN (Energy"),
            ("mmdqn", "MMDQNAgent", "MMDQN (Multiquadric"),
        ]
        for part, (word, bound) in SHARED.items()
    },
    "quantile_huber": ("mmdqn", "MMDQN (QuantileHuber)", ["MMDQNAgent.metric = @QuantileHuber()"]),
    "c51_loss": ("gm_dqn", "GM-DQN (KullbackLeibler, CategoricalHead)", C51_LOSS),
    "dqn": ("dqn", "DQN", []),
    "c51": ("c51", "C51", []),
    "rainbow": ("rainbow", "Rainbow", []),
    "iqn-options": ("iqn", "IQN (Unpadded, LayerNorm, Dueling)", TORSO_OPTIONS),
    "qr_dqn-options": ("qr_dqn", "QR-DQN (Unpadded, LayerNorm, Dueling)", TORSO_OPTIONS),
}
