"""The arguments that our agents share, and the checks on them."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from dopamine_gm import (
    losses,  # noqa: F401 (for gin)
    metrics,
)
from dopamine_gm import risk as risks
from dopamine_gm.acting.units import Units
from dopamine_gm.errors import (
    ConfigError,
    check_choice,
    check_instance,
    check_integer,
    check_number,
)
from dopamine_gm.experience.prioritized_replay import PrioritizedReplay
from dopamine_gm.experience.replay import Replay
from dopamine_gm.experience.steps import Spec
from dopamine_gm.learning import targets
from dopamine_gm.learning.optimizer import Adam
from dopamine_gm.learning.schedule import check_schedule, linearly_decaying_epsilon
from dopamine_gm.networks.forecast import Forecast
from dopamine_gm.networks.heads import Head
from dopamine_gm.networks.impala import Impala  # noqa: F401 (for gin)
from dopamine_gm.networks.torso import Torso

REPLAYS = {"uniform": Replay, "prioritized": PrioritizedReplay}


@dataclasses.dataclass(eq=False, repr=False)
class Arguments:
    """Those without a note are Dopamine's; defaults are GM's Table 2.

    Attributes:
        units: how it rescales returns and observations.
        metric: the distance from prediction to target that training minimises.
        risk: ranks actions, both when acting and in the Bellman target.
        target: what a prediction is trained towards; see `targets`.
        forecast: adds a second head, which `returns` then gives.
        representation: a head in place of the agent's own, such as `CategoricalHead`.
        network: gives a new Keras model, from states to features. None builds `torso`.
        replay_scheme: 'uniform' or 'prioritized'.
        create_replay: called with the arguments of `Replay`, it gives an object like one.
        gradient_clip: the largest global norm of the gradient, or None.
        precision: 'bfloat16' runs the torso in that type; weights and losses stay float32.
        tf_device: such as '/gpu:0'. None takes a GPU if there is one.
        jit_compile: whether the update is one XLA program. None chooses the faster way.
        jit_hidden: False leaves a large network's hidden layers to oneDNN, which is faster on
            some processors.
        for_acting: builds no target network, optimizer or replay, so that it cannot learn.
        num_envs: how many environments it learns from. The runner gives it its own `num_envs`.
    """

    num_actions: int
    _: dataclasses.KW_ONLY
    observation_shape: tuple[int, ...] = (84, 84)
    observation_dtype: Any = np.uint8
    stack_size: int = 4
    torso: Torso = dataclasses.field(default_factory=Torso)
    units: Units = dataclasses.field(default_factory=Units)
    metric: metrics.Metric = dataclasses.field(default_factory=metrics.MMD)
    risk: risks.RiskMeasure = dataclasses.field(default_factory=risks.Mean)
    target: targets.Target = dataclasses.field(default_factory=targets.Greedy)
    forecast: Forecast | None = None
    representation: Head | None = None
    network: Callable[[], keras.Layer] | None = None
    replay_scheme: str = "uniform"
    create_replay: Callable[[Spec, int], Replay] | None = None
    gamma: float = 0.99
    update_horizon: int = 1
    batch_size: int = 32
    replay_capacity: int = 100_000
    min_replay_history: int = 50_000
    update_period: int = 4
    target_update_period: int = 10_000
    epsilon_fn: Callable[[int, int, int, float], float] = linearly_decaying_epsilon
    epsilon_train: float = 0.01
    epsilon_eval: float = 0.001
    epsilon_decay_period: int = 250_000
    optimizer: Adam = dataclasses.field(default_factory=Adam)
    gradient_clip: float | None = None
    precision: str = "float32"
    tf_device: str | None = None
    jit_compile: bool | None = None
    jit_hidden: bool = True
    eval_mode: bool = False
    seed: int = 0
    summary_writer: Any = None
    summary_writing_frequency: int = 500
    for_acting: bool = False
    num_envs: int = 1

    def _check_network(self, name: str) -> None:
        if isinstance(self.network, keras.Layer) or not callable(self.network):
            raise ConfigError(
                f"{name}.network must make a Keras model, as two are needed. Give a class or a "
                "function, such as @Impala, without parentheses."
            )
        for setting, is_set in {
            f"{name}.precision": self.precision != "float32",
            "Torso.padding": self.torso.padding != "same",
            "Torso.layer_norm": self.torso.layer_norm,
        }.items():
            if is_set:
                raise ConfigError(f"{setting} applies only to the default network. Unset it.")

    def _check(self) -> None:
        name = type(self).__name__
        if self.forecast is not None:
            check_instance(f"{name}.forecast", self.forecast, Forecast, "Forecast")
        if self.representation is not None:
            check_instance(f"{name}.representation", self.representation, Head, "CategoricalHead")
        check_integer(f"{name}.num_envs", self.num_envs)
        check_schedule(name, self, self.observation_shape, getattr(self.forecast, "horizon", 0))
        check_choice(f"{name}.replay_scheme", self.replay_scheme, REPLAYS)
        if self.create_replay and self.replay_scheme != "uniform":
            raise ConfigError(f"{name}.create_replay and replay_scheme are both set. Unset one.")
        is_used = self.create_replay and not self.for_acting
        if is_used and "layout" in inspect.signature(self.create_replay).parameters:  # type: ignore[arg-type]
            raise ConfigError(
                f"{name}.create_replay takes a layout, but a replay is now made from (spec, "
                "capacity), and gives Steps. CHANGELOG.md says how to change it."
            )
        check_instance(f"{name}.metric", self.metric, metrics.Metric, "MMD")
        risks.check(f"{name}.risk", self.risk)
        if isinstance(self.risk, risks.EpisodeCVaR) and not self.gamma:
            raise ConfigError("EpisodeCVaR divides its stock by gamma. Set gamma above 0.")
        check_instance(f"{name}.units", self.units, Units, "Units")
        check_instance(f"{name}.target", self.target, Callable, "Greedy")  # type: ignore[arg-type]
        check_instance(f"{name}.torso", self.torso, Torso, "Torso")
        check_instance(f"{name}.optimizer", self.optimizer, Adam, "Adam")
        check_choice(f"{name}.precision", self.precision, ("float32", "bfloat16"))
        if self.network is not None:
            self._check_network(name)
        check_integer(f"{name}.seed", self.seed, 0)
        if self.gradient_clip is not None:
            check_number(f"{name}.gradient_clip", self.gradient_clip)
        if self.jit_compile and not self.metric.compilable:
            raise ConfigError(
                f"XLA cannot compile {self.metric}, which runs on the host. "
                f"Leave {name}.jit_compile unset."
            )
