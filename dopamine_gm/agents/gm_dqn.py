"""GM-DQN (Antonetti, Donâncio and Forbes 2025), for one objective or several."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import gin
import numpy as np

from dopamine_gm import metrics, risk
from dopamine_gm.agents.distributional_dqn import DistributionalDQN
from dopamine_gm.agents.interface import AgentInfo
from dopamine_gm.agents.registry import Request, register_agent
from dopamine_gm.errors import ConfigError, check_flag, check_instance, check_integer, check_number
from dopamine_gm.learning import update_rules
from dopamine_gm.networks import heads

MAX_COMPONENTS = 64
MAX_OBJECTIVES = 16


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class _MixtureAgent(DistributionalDQN):
    num_components: int = 5
    min_stddev: float = 0.01
    update_rule: update_rules.UpdateRule = dataclasses.field(
        default_factory=update_rules.TemporalDifference
    )

    def _check(self) -> None:
        super()._check()
        name = type(self).__name__
        check_integer(f"{name}.num_components", self.num_components, 1, MAX_COMPONENTS)
        check_number(f"{name}.min_stddev", self.min_stddev)
        check_instance(f"{name}.update_rule", self.update_rule, Callable, "TemporalDifference")  # type: ignore[arg-type]


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class GMDQNAgent(_MixtureAgent):
    """Learns each action's return as a Gaussian mixture. Its base has the other arguments.

    Attributes:
        num_components: K.
        min_stddev: the floor of a predicted stddev. Without one, Jensen-Tsallis against a
            terminal target is unbounded below.
        update_rule: see `update_rules`.
        likelihood_weight: adds this much of the target's log loss, which keeps rare outcomes.
        wide_range: lets components reach outcomes far beyond the usual size; see `MixtureHead`.
    """

    likelihood_weight: float = 0.0
    wide_range: bool = False

    def head(self) -> heads.Head:
        return heads.MixtureHead(self.num_components, self.min_stddev, self.wide_range)

    def _check(self) -> None:
        super()._check()
        check_number("GMDQNAgent.likelihood_weight", self.likelihood_weight, ends="[)")
        check_flag("GMDQNAgent.wide_range", self.wide_range)
        if self.likelihood_weight and self.representation:
            raise ConfigError(
                "GMDQNAgent.likelihood_weight is for its own mixtures. Set it to 0 to use "
                "another representation."
            )


@gin.configurable
@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class MOGMDQNAgent(_MixtureAgent):
    """GM-DQN for vector rewards, with full covariances (GM, Section 7 and Appendix C.3).

    Attributes:
        num_objectives: the length of a reward; the runner takes it from the environment.
        preference: one weight for each objective; None weighs them equally, summing to 1.
        risk: a measure of the weighted sum, or `ParetoDominance`.
    """

    num_objectives: int
    preference: Sequence[float] | None = None
    metric: metrics.Metric = dataclasses.field(default_factory=metrics.MixtureWasserstein)

    @classmethod
    def build(cls, request: Request, **arguments: Any) -> Self:
        if request.task.reward_shape:
            arguments["num_objectives"] = request.task.reward_shape[0]
        return super().build(request, **arguments)

    @property
    def info(self) -> AgentInfo:
        return dataclasses.replace(super().info, preference=self.objective_weights)

    def head(self) -> heads.Head:
        return heads.MultivariateHead(self.num_components, self.num_objectives, self.min_stddev)

    @property
    def reward_shape(self) -> tuple[int, ...]:
        return (self.num_objectives,)

    @property
    def objective_weights(self) -> np.ndarray:
        if self.preference is None:
            return np.full(self.num_objectives, 1 / self.num_objectives)
        return np.array(self.preference, float)

    def _ranking(self, measure: risk.RiskMeasure) -> risk.RiskMeasure:
        preference = self.objective_weights.tolist()
        if isinstance(measure, risk.ParetoDominance):
            return risk.ParetoDominance(measure.num_samples, measure.preference or preference)
        return risk.WeightedSum(preference, measure)

    def _check(self) -> None:
        if isinstance(self.risk, risk.EpisodeCVaR):
            raise ConfigError("EpisodeCVaR is for scalar rewards. Give MOGMDQNAgent another risk.")
        super()._check()
        check_integer("The number of objectives", self.num_objectives, 1, MAX_OBJECTIVES)
        if self.representation is not None:
            raise ConfigError("MOGMDQNAgent.representation is for scalar returns. Unset it.")
        if self.preference is None:
            return
        if np.shape(self.preference) != (self.num_objectives,):
            raise ConfigError(
                f"preference is {self.preference!r}, but the environment has "
                f"{self.num_objectives} objectives. Give a list with one weight for each."
            )
        for weight in self.preference:
            check_number("Each weight of preference", weight, -math.inf)


register_agent("gm_dqn", "GM-DQN", GMDQNAgent.build)
register_agent("mo_gm_dqn", "MO-GM-DQN", MOGMDQNAgent.build, vector_rewards=True)
