"""Turns a function of TensorFlow's, or a bundled agent's update, into an `Exported`.

An update is judged by Adam's first moments, which from 0 become a weighted sum of the gradients.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import tensorflow as tf
from dopamine.jax.agents.implicit_quantile import implicit_quantile_agent
from dopamine.jax.agents.quantile import quantile_agent

from benchmarks.gpu import PRECISIONS, STORED_SIZE, Exported, first_value, sample
from dopamine_gm.networks import devices


def of_function(
    function: Callable, given: Sequence[np.ndarray], named: dict[str, tf.Variable]
) -> Exported:
    """It calls the function once, which for an update moves the variables."""
    tensors, texts = [tf.constant(each) for each in given], {}
    for precision in PRECISIONS:
        with devices.tf32_switched(precision == "tf32"):
            compiled = tf.function(lambda *x: function(*x), jit_compile=True, autograph=False)
            stage = compiled.experimental_get_compiler_ir(*tensors)
            texts[precision] = stage("stablehlo")
    traced = compiled.get_concrete_function(*tensors)
    unnamed = {f"other/{index}": variable for index, variable in enumerate(traced.variables)}
    by_handle = {id(v.handle): (name, v) for name, v in [*unnamed.items(), *named.items()]}
    variables = dict(by_handle[id(handle)] for handle in traced.captured_inputs)
    before = {name: np.array(variable.numpy()) for name, variable in variables.items()}
    aliases = re.findall(r"\{(\d+)\}: \((\d+),", stage("hlo").partition("\n")[0])
    changed = {int(output): int(argument) - len(given) for output, argument in aliases}
    results = dict(enumerate(tf.nest.flatten(compiled(*tensors))))
    if changed:
        names = list(variables)
        moments = {at: names[place] for at, place in changed.items() if "/m/" in names[place]}
        results = {at: variables[name] for at, name in moments.items()}
    expected = {at: sample(result.numpy()) for at, result in results.items()}
    return Exported(texts, list(given), before, changed, expected)


def of_bundled_update(agent: Any, batch: Sequence[np.ndarray]) -> Exported:
    """Dopamine's own `train`, on states, actions, next states, rewards and terminals."""
    is_iqn = isinstance(agent, implicit_quantile_agent.JaxImplicitQuantileAgent)
    state = [agent.optimizer_state, agent.online_params, agent.target_network_params]
    paths, tree = jax.tree.flatten_with_path(state)
    variables = {}
    for path, leaf in paths:
        name = ("adam/", "online/", "target/")[path[0].idx] + jax.tree_util.keystr(path[1:])
        is_large = leaf.size > STORED_SIZE
        variables[name] = first_value(name, leaf.shape) if is_large else np.asarray(leaf)

    def update(*arrays: Any) -> list[Any]:
        moments, online, target = jax.tree.unflatten(tree, arrays[len(batch) :])
        shared = agent.network_def, online, target, agent.optimizer, moments, *arrays[: len(batch)]
        if is_iqn:
            counts = agent.num_tau_samples, agent.num_tau_prime_samples, agent.num_quantile_samples
            others = agent.cumulative_gamma, agent.double_dqn, agent.kappa, jax.random.PRNGKey(0)
            return jax.tree.leaves(implicit_quantile_agent.train(*shared, *counts, *others)[1:3])
        others = agent._kappa, agent._num_atoms, agent.cumulative_gamma
        return jax.tree.leaves(quantile_agent.train(*shared, *others)[:2])

    arguments, texts = [*batch, *variables.values()], {}
    compiled = jax.jit(update, keep_unused=True)
    for precision, setting in zip(PRECISIONS, ("highest", None), strict=True):
        with jax.default_matmul_precision(setting):
            texts[precision] = compiled.lower(*arguments).as_text()
    results = dict(enumerate(compiled(*arguments)))
    moments = [at for at, name in enumerate(variables) if ".mu[" in name]
    expected = {at: sample(np.asarray(results[at])) for at in moments}
    return Exported(texts, list(batch), variables, {at: at for at in results}, expected)
