"""A trained agent, loaded from its run folder without its replay. Nothing there is changed."""

import os
from collections.abc import Callable, Sequence
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from dopamine_gm import risk as risks
from dopamine_gm.agents import compiled
from dopamine_gm.agents.frame_stack import FrameStack
from dopamine_gm.agents.state import WEIGHTS
from dopamine_gm.config import loading, mistakes, statements, usage
from dopamine_gm.distributions import Distribution, MultivariateGaussianMixture, Particles
from dopamine_gm.errors import ConfigError, check_choice
from dopamine_gm.output import console
from dopamine_gm.plugin import baselines, factory
from dopamine_gm.plugin.history import History
from dopamine_gm.run_folder import RunFolder
from dopamine_gm.runs import checkpoints, user_modules

# Acting needs no replay, and the run's device need not be here.
_FOR_ACTING = [
    "ResumableRunner.device = None",
    *(f"{agent.__name__}.tf_device = None" for agent in factory.AGENTS.values()),
    *(
        f"{agent.__name__}.min_replay_history = 1000\n{replay.__name__}.replay_capacity = 1000"
        for agent, replay, _ in baselines.BUNDLED.values()
    ),
]


@gin.configurable(allowlist=["risk"])
class Policy:
    """Acts greedily on an environment's observations, stacking frames itself.

    Attributes:
        environment: a fresh copy of the run's, with the same preprocessing.
        iteration: the one after which these weights were saved, from 0.
        ranking: maps the actions' returns to their values. The gin binding `Policy.risk`
            replaces the agent's own measure, for the bundled agents too.
    """

    def __init__(
        self, risk: risks.RiskMeasure | None = None, stored_config: str | None = None
    ) -> None:
        if risk is not None:
            risks.check("Policy.risk", risk)
        self.settings = factory.RunSettings.from_gin()
        self.environment = factory.create_environment(self.settings)
        if stored_config:
            factory.keep_channel_order(stored_config, self.environment)
        device = gin.get_bindings("ResumableRunner").get("device")
        self.agent = factory.create_agent(self.environment, 0, check_memory=False, device=device)
        self.method = factory.method_name(self.agent)
        self.ranking = self.agent.action_ranking(risk)
        self.iteration = -1
        self._stack = FrameStack(
            self.environment.observation_shape,
            self.agent.stack_size,
            self.environment.observation_dtype,
        )
        self._latest: tuple[Distribution, np.ndarray] | None = None
        self._traced: Any = None

    @property
    def action_names(self) -> list[str]:
        return self.environment.action_names

    @property
    def state(self) -> np.ndarray:
        """The stacked observations that the last `act` saw, shape [*observation, stack]."""
        return self._stack.state.copy()

    def reset(self) -> None:
        """Call at the start of each episode."""
        self._stack.clear()
        self._latest = None

    def act(self, observation: np.ndarray) -> int:
        """Takes in the episode's next observation, and gives the best action."""
        shape = self.environment.observation_shape
        if np.shape(observation) not in (shape, (*shape, 1)):
            raise ConfigError(
                f"An observation must have shape {shape}, as policy.environment gives them, "
                f"not {np.shape(observation)}."
            )
        if not np.isfinite(observation).all():
            raise ConfigError(f"An observation must be finite, not {observation}.")
        self._stack.push(observation)
        self._latest = self._predict(self._stack.state[None])
        return int(self._latest[1].argmax())

    def returns(self) -> Distribution:
        """Each action's discounted return at the last `act`: batch shape [actions]."""
        return self._prediction()[0]

    def action_values(self) -> np.ndarray:
        """The risk measure of each of `returns`."""
        return self._prediction()[1]

    def scalar(self, returns: Distribution) -> Distribution:
        """Vector returns as their weighted sum; others as they are."""
        if isinstance(returns, MultivariateGaussianMixture):
            return returns.weighted_sum(self.agent.objective_weights)  # type: ignore[union-attr]
        return returns

    def _predict(self, states: np.ndarray) -> tuple[Distribution, np.ndarray]:
        """For a batch of one state: the actions' returns and values, from one compiled call."""
        to_returns: Callable[[tf.Tensor], Distribution] = self.agent.returns
        inputs = states
        if isinstance(self.agent, baselines.Baseline):
            # The bundled agents' networks run in JAX, outside the graph.
            inputs, to_returns = self.agent.returns(states).values.numpy(), Particles

        def predict(inputs: tf.Tensor) -> tuple[Distribution, tf.Tensor]:
            returns = to_returns(inputs)
            return returns[0], self.ranking(returns)[0]

        with self.agent.on_device():
            if self._traced is None:
                spec = tf.TensorSpec(inputs.shape, inputs.dtype)
                self._traced = compiled.trace(predict, spec, jit_compile=True)
            returns, values = compiled.call(self._traced, inputs)
        return returns, values.numpy()

    def _prediction(self) -> tuple[Distribution, np.ndarray]:
        if self._latest is None:
            raise ConfigError("Call policy.act(observation) first.")
        return self._latest


def load(
    run: str | os.PathLike[str], weights: str = "latest", gin_bindings: Sequence[str] = ()
) -> Policy:
    check_choice("weights", weights, ("latest", "best"))
    folder = RunFolder(run)
    prefix = checkpoints.BEST if weights == "best" else ""
    checkpoint = checkpoints.open_newest(folder.checkpoints, console.warn, (prefix + WEIGHTS,))
    if checkpoint is None:
        raise ConfigError(f"{folder.path} has no usable checkpoint. Restore one from a backup.")
    config, overrides = checkpoint.manifest["config"], statements.Sources((), gin_bindings)
    with checkpoint, loading.set_aside():
        loading.parse([], [config, *_FOR_ACTING, *gin_bindings])
        with mistakes.located(overrides):
            policy = Policy(stored_config=config)
        if gin_bindings:
            stored = statements.values(config)
            console.warn_of_idle(mistakes.without_effect(overrides, usage.current(), stored))
        policy.agent.restore(
            lambda name, out=None: checkpoint.read(prefix + name, out), weights_only=True
        )
    modules = checkpoint.manifest.get("modules", {})
    user_modules.warn_of_edits(modules, user_modules.fingerprints(), folder.path)
    if not checkpoint.manifest.get("learned", True):
        console.warn(f"{folder.path} has not left its warm-up, so these weights are untrained.")
    history = History(**checkpoint.manifest["history"])
    policy.iteration = history.best_iteration if prefix else len(history) - 1
    return policy
