"""The functions of an exported policy, as docs/formats.md describes them."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from dopamine_gm.acting.state import State
from dopamine_gm.environments import masks
from dopamine_gm.trained import export_inputs
from dopamine_gm.trained.policy import Policy


class Functions:
    """Each takes observations, and then those of `stock`, `steps` and `mask` that it needs.

    Attributes:
        stacked: the form of stacked observations, with any stock.
        inputs: what the stacked form needs after those.
    """

    def __init__(self, policy: Policy) -> None:
        self._policy, self._task = policy, policy.task
        predictor, task = policy.predictor, policy.task
        self._stock, self._shape = (
            predictor.stock,
            (*task.observation_shape, policy.info.stack_size),
        )
        self._assess, self._weights = predictor.for_export()
        # Few runtimes have float64, so it is kept only where float32 would lose the task's signal.
        needs_float64 = predictor.scaling and predictor.scaling.needs_float64
        is_rounded = task.observation_dtype == np.float64 and not needs_float64
        self._dtype = np.float32 if is_rounded else task.observation_dtype
        dtype = np.result_type(self._dtype, np.float32) if self._stock else self._dtype
        self.stacked = tf.TensorSpec([None, *policy.state.shape], dtype, "observations")
        self._specs = {
            "stock": tf.TensorSpec([None], name="stock"),
            "steps": tf.TensorSpec([None], tf.int32, "steps"),
            "mask": tf.TensorSpec([None, len(task.action_names)], tf.float32, "mask"),
        }
        # A stock means nothing without the time left, so then a guess at the step will not do.
        needs_steps = bool(self._stock and predictor.timeline and not predictor.timeline.shows_time)
        self.inputs = ["steps"] * needs_steps + ["mask"] * task.has_mask

    def model(self) -> tuple[tf.Module, dict[str, Any]]:
        """With its signatures."""
        model, task, stock = tf.Module(), self._task, self._stock
        model.weights, mask = self._weights, ["mask"] * task.has_mask
        own_forms = export_inputs.signatures(task, self._dtype)

        def taking_own(function: Callable[[State], Any], names: Sequence[str]) -> Any:
            names = [name for name in names if name != "mask" or not task.shows_mask]
            return self._traced(function, self._of_own, own_forms, names)

        model.__call__ = self._traced(self._outputs, self._of_stacked, [self.stacked], self.inputs)
        signatures = {"serving_default": model.__call__}
        if self._policy.predictor.uses_step:
            model.at_step = signatures["at_step"] = self._traced(
                self._outputs, self._of_stacked, [self.stacked], ["steps", *mask]
            )
        if self._shape[-1] == 1:
            carried = ["stock"] * bool(stock)
            model.act = taking_own(self._outputs, [*carried, *self.inputs])
            if self._policy.predictor.uses_step:
                model.act_at_step = taking_own(self._outputs, [*carried, "steps", *mask])
        if stock:
            model.first_stock = taking_own(self._first_stock, mask)
            frames = tf.TensorSpec([None, *self._shape], self._dtype, "observations")
            signatures["first_stock"] = self._traced(
                lambda state: {"stock": self._first_stock(state)}, State, [frames], mask
            )
            numbers = [self._specs["stock"], tf.TensorSpec([None], name="reward")]
            model.next_stock = tf.function(self._next_stock, numbers, autograph=False)
            signatures["next_stock"] = tf.function(
                lambda stock, reward: {"next_stock": self._next_stock(stock, reward)},
                numbers,
                autograph=False,
            )
        return model, signatures

    def _traced(
        self,
        function: Callable[[State], Any],
        state_of: Callable[[Any], State],
        forms: Sequence[Any],
        names: Sequence[str],
    ) -> Any:
        """A function of observations in any of those `forms`, and then of the inputs named."""
        fields = {"stock": "stock", "steps": "step", "mask": "legal"}

        def call(*given: Any, **by_name: Any) -> Any:
            arguments = signature.bind(*given, **by_name).arguments
            extras = {fields[name]: arguments[name] for name in names}
            return function(state_of(arguments["observations"])._replace(**extras))

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        signature = inspect.Signature(
            [inspect.Parameter(x, kind) for x in ("observations", *names)]
        )
        vars(call)["__signature__"], others = signature, [self._specs[name] for name in names]
        # Only a single signature makes TensorFlow convert what it is given.
        traced = tf.function(call, None if forms[1:] else [*forms, *others], autograph=False)
        for form in forms:
            traced.get_concrete_function(form, *others)
        return traced

    def _of_stacked(self, observations: tf.Tensor) -> State:
        return State.of_array(observations, self._shape, bool(self._stock))

    def _of_own(self, observations: Any) -> State:
        """With no earlier frames."""
        task, newest = self._task, observations
        if task.flattener:
            newest = export_inputs.flatten(task.flattener, observations, self._dtype)
        newest = tf.cast(newest, self._dtype)[..., None]
        frames = tf.concat([tf.zeros_like(newest)] * (self._shape[-1] - 1) + [newest], -1)
        if not task.shows_mask:
            return State(frames)
        return State(frames, legal=export_inputs.legal(task, observations[masks.KEY]))

    def _outputs(self, state: State) -> dict[str, tf.Tensor]:
        returns, values, actions = self._assess(state)
        action = tf.gather(self._task.action_table, actions)
        return {"action": action, "action_values": values, **returns.parameters}

    def _first_stock(self, state: State) -> tf.Tensor:
        first = state._replace(step=tf.zeros(tf.shape(state.frames)[:1], tf.int32))
        return self._stock.best_first(first)  # type: ignore[union-attr]

    def _next_stock(self, stock: tf.Tensor, reward: tf.Tensor) -> tf.Tensor:
        paid = tf.clip_by_value(reward, -1, 1) if self._policy.settings.clip_rewards else reward
        return self._stock.after(stock, paid)  # type: ignore[union-attr]
