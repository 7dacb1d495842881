"""The arguments that our agents share, and the checks on them."""

import dataclasses
from collections.abc import Callable
from typing import Any, cast

import keras
import numpy as np

from dopamine_gm import (
    losses,  # noqa: F401 (for gin)
    metrics,
)
from dopamine_gm import risk as risks
from dopamine_gm.acting.units import Units
from dopamine_gm.basics import signatures
from dopamine_gm.errors import (
    ConfigError,
    check_choice,
    check_flag,
    check_instance,
    check_integer,
    check_number,
)
from dopamine_gm.experience.prioritized_replay import PrioritizedReplay
from dopamine_gm.experience.replay import Replay
from dopamine_gm.experience.rollouts import Rollouts
from dopamine_gm.experience.steps import Spec
from dopamine_gm.learning import targets, traces, update_rules
from dopamine_gm.learning.optimizer import Adam, RisingClip
from dopamine_gm.learning.schedule import check_replay, check_schedule, linearly_decaying_epsilon
from dopamine_gm.learning.traces import Trace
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
        trace_decay: λ. Above 0, the target is a mixture of n-step targets; see `traces`.
        trace_length: the greatest n in that mixture. None chooses it from λ.
        trace_samples: draws only this many values of n for each target. None mixes them all.
        trace_share: lowers λ until a trace lasts at most this share of an episode, on average.
            It applies only where the `units` follow the task, as they measure the episodes.
        cut_traces: ends a trace at an action that is not the policy's, such as a random one.
        value_weight: adds this much of the squared error in each action's mean, or in its value
            under `EpisodeCVaR`. It is taken against the target, and also against a single step.
        experience: `Rollouts` learns from fresh play. None learns from a replay.
        forecast: adds a second head, which `returns` then gives.
        representation: a head in place of the agent's own, such as `CategoricalHead`.
        network: gives a new Keras model, from states to features. None builds `torso`.
        replay_scheme: 'uniform' or 'prioritized'.
        create_replay: called with the arguments of `Replay`, it gives an object like one.
        epsilon_persistence: the chance that a random action is repeated at the next step.
        epsilon_repeat_period: after this many steps of training, each such repeat is a new random
            action instead. With None it never is.
        epsilon_spread: some environments explore more than epsilon in training, and others less.
        epsilon_per_episode: once the `units` have stopped following the task, epsilon rises to
            give this many random actions in an episode, but not past a half. It does not apply
            under `EpisodeCVaR`.
        epsilon_rises_after: that rise also waits for this many steps of training.
        gradient_clip: the largest global norm of the gradient, a `RisingClip`, or None.
        precision: 'bfloat16' runs the torso in that type; weights and losses stay float32.
        tf_device: such as '/gpu:0'. None takes a GPU if there is one.
        jit_compile: whether the update is one XLA program. None chooses the faster way.
        jit_hidden: False leaves a large network's hidden layers to oneDNN, and True to XLA. None
            chooses by the processor.
        for_acting: builds no target network, optimizer or replay, so that it cannot learn.
        num_envs: how many environments it learns from. The runner gives it its own `num_envs`.
        sees_step: the network also takes the step in the episode. The runner asks the task.
        has_mask: it is told which actions are `legal`. The runner asks the task.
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
    trace_decay: float = 0.0
    trace_length: int | None = None
    trace_samples: int | None = None
    trace_share: float | None = None
    cut_traces: bool = True
    value_weight: float = 0.0
    experience: Rollouts | None = None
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
    epsilon_persistence: float = 0.0
    epsilon_repeat_period: int | None = None
    epsilon_spread: bool = False
    epsilon_per_episode: float = 0.0
    epsilon_rises_after: int = 0
    optimizer: Adam = dataclasses.field(default_factory=Adam)
    gradient_clip: float | RisingClip | None = None
    precision: str = "float32"
    tf_device: str | None = None
    jit_compile: bool | None = None
    jit_hidden: bool | None = None
    eval_mode: bool = False
    seed: int = 0
    summary_writer: Any = None
    summary_writing_frequency: int = 500
    for_acting: bool = False
    num_envs: int = 1
    sees_step: bool = False
    has_mask: bool = False

    # Arguments only of the agents whose heads are mixtures.
    update_rule = cast(Any, update_rules.TemporalDifference())
    likelihood_weight = 0.0

    @property
    def trace(self) -> Trace:
        return Trace(
            self.update_horizon,
            self.trace_decay,
            self.trace_length,
            self.cut_traces,
            self.trace_samples,
            self.trace_share if self.units.follow_steps else None,
            sparse=bool(self.experience and self.trace_samples),
        )

    @property
    def forecast_trace(self) -> Trace:
        if not self.forecast:
            return Trace()
        horizon, decay = self.forecast.horizon, self.forecast.trace_decay
        return Trace(1, decay, horizon, samples=self.trace_samples) if decay else Trace(horizon)

    def _check_traces(self, name: str) -> None:
        check_number(f"{name}.trace_decay", self.trace_decay, 0, 1, "[]")
        check_number(f"{name}.value_weight", self.value_weight, ends="[)")
        check_flag(f"{name}.cut_traces", self.cut_traces)
        if self.trace_length is not None:
            check_integer(f"{name}.trace_length", self.trace_length, self.update_horizon)
        if self.trace_samples is not None:
            check_integer(f"{name}.trace_samples", self.trace_samples)
        if self.trace_share is not None:
            check_number(f"{name}.trace_share", self.trace_share)
        check_instance(f"{name}.units", self.units, Units, "Units")
        for trace, setting in (
            (self.trace, "trace_length"),
            (self.forecast_trace, "Forecast.horizon"),
        ):
            if trace.decay and trace.horizons[-1] > traces.MAX_LENGTH:
                raise ConfigError(
                    f"A trace would be {trace.horizons[-1]:,} steps long, and the limit is "
                    f"{traces.MAX_LENGTH}. Lower {setting}."
                )

    def _check_rollouts(self, name: str, rollouts: Rollouts) -> None:
        check_instance(f"{name}.experience", rollouts, Rollouts, "Rollouts")
        for setting, is_set in {
            "replay_scheme": self.replay_scheme != "uniform",
            "create_replay": self.create_replay is not None,
            "target = @Double()": isinstance(self.target, targets.Double),
        }.items():
            if is_set:
                raise ConfigError(
                    f"{name}.{setting} has no meaning with Rollouts, which have no replay and no "
                    "target network. Unset one of the two."
                )
        for setting in () if self.for_acting else ("num_envs", "batch_size"):
            if rollouts.steps % (count := getattr(self, setting)):
                raise ConfigError(
                    f"Rollouts.steps ({rollouts.steps:,}) must be a multiple of {setting} "
                    f"({count:,}). Change one of them."
                )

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
        check_schedule(name, self, self.observation_shape)
        check_number(f"{name}.epsilon_persistence", self.epsilon_persistence, 0, 1, "[)")
        if self.epsilon_repeat_period is not None:
            check_integer(f"{name}.epsilon_repeat_period", self.epsilon_repeat_period, 0)
        check_flag(f"{name}.epsilon_spread", self.epsilon_spread)
        check_number(f"{name}.epsilon_per_episode", self.epsilon_per_episode, ends="[)")
        check_integer(f"{name}.epsilon_rises_after", self.epsilon_rises_after, 0)
        self._check_traces(name)
        if self.experience is None:
            check_replay(self, max(self.trace.horizons[-1], self.forecast_trace.horizons[-1]))
        else:
            self._check_rollouts(name, self.experience)
        check_choice(f"{name}.replay_scheme", self.replay_scheme, REPLAYS)
        if self.create_replay and self.replay_scheme != "uniform":
            raise ConfigError(f"{name}.create_replay and replay_scheme are both set. Unset one.")
        is_used = self.create_replay and not self.for_acting
        if is_used and "layout" in signatures.of(self.create_replay).parameters:  # type: ignore[arg-type]
            raise ConfigError(
                f"{name}.create_replay takes a layout, but a replay is now made from (spec, "
                "capacity), and gives Steps. CHANGELOG.md says how to change it."
            )
        check_instance(f"{name}.metric", self.metric, metrics.Metric, "MMD")
        risks.check(f"{name}.risk", self.risk)
        if isinstance(self.risk, risks.EpisodeCVaR) and not self.gamma:
            raise ConfigError("EpisodeCVaR divides its stock by gamma. Set gamma above 0.")
        check_instance(f"{name}.target", self.target, Callable, "Greedy")  # type: ignore[arg-type]
        check_instance(f"{name}.torso", self.torso, Torso, "Torso")
        check_instance(f"{name}.optimizer", self.optimizer, Adam, "Adam")
        check_choice(f"{name}.precision", self.precision, ("float32", "bfloat16"))
        if self.network is not None:
            self._check_network(name)
        check_integer(f"{name}.seed", self.seed, 0)
        if not isinstance(self.gradient_clip, RisingClip | None):
            check_number(f"{name}.gradient_clip", self.gradient_clip)
        if self.jit_compile and not self.metric.compilable:
            raise ConfigError(
                f"XLA cannot compile {self.metric}, which runs on the host. "
                f"Leave {name}.jit_compile unset."
            )
