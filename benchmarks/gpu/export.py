"""Writes each contender's programs for Asterix, their inputs, and the CPU's results."""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from benchmarks.gpu import STORED_SIZE, first_value, sample
from benchmarks.speed import CONTENDERS
from dopamine_gm.acting.state import State
from dopamine_gm.environments import AtariEnvironment
from dopamine_gm.environments.pool import Pool
from dopamine_gm.experience.replay import Replay
from dopamine_gm.experience.steps import Spec
from dopamine_gm.learning import packing
from dopamine_gm.training.rounds import Rounds
from dopamine_gm.training.runner import ResumableRunner

BATCH_SIZES, ACTION_WIDTHS = (32, 128, 512), (1, 16, 256)
# Those that are not ours, that differ only on a CPU, or whose batches have another layout.
_LEFT_OUT = re.compile("qr_dqn|iqn|side_xla|prioritized|forecast")
PROGRAMS = {name: each for name, each in CONTENDERS.items() if not _LEFT_OUT.search(name)} | {
    "gm_cvar": ("gm_dqn", ["GMDQNAgent.risk = @CVaR()", "CVaR.alpha = 0.1"]),
    "gm_munchausen": ("gm_dqn", ["GMDQNAgent.target = @Munchausen()"]),
}

# These learn from a whole rollout in one call, in minibatches of each batch size.
FROM_ROLLOUTS = ("gm_dqn_fast", "mmdqn_fast")


def random_play() -> dict[str, np.ndarray]:
    """Packed batches, and stacked states to act on."""
    environment, rng = AtariEnvironment("Asterix"), np.random.default_rng(0)
    replays = {size: Replay(Spec(size, 4, (84, 84), np.uint8), 2000) for size in BATCH_SIZES}
    frame = environment.reset()
    for action in rng.integers(environment.action_space.n, size=2000):
        following, reward, end, _ = environment.step(action)
        for replay in replays.values():
            replay.add(frame, action, np.sign(reward), end)
        frame = environment.reset() if end else following
    batches = {size: replay.sample(rng) for size, replay in replays.items()}
    inputs = {f"update_{size}": packing.pack(steps, None) for size, steps in batches.items()}
    states = batches[512].states[0].frames
    return inputs | {f"action_{width}": states[:width].copy() for width in ACTION_WIDTHS}


def rollout(agent: Any) -> np.ndarray:
    """Packed, from the agent's own first play."""
    lanes, rng = Rounds(Pool([AtariEnvironment("Asterix")]), None), np.random.default_rng(0)
    while not (due := list(agent.buffer.due(0, rng))):
        lanes.begin()
        lanes.send(agent.act(np.array(lanes.observations), lanes.starts).tolist())
        agent.observe(lanes.receive())
    return agent.learner.pack(due[0], rng)


def variables_of(agent: Any) -> dict[str, tf.Variable]:
    online = {f"online/{name}": each for name, each in agent.learner.online.weights.items()}
    return online | agent.learner.variables


def build(agent: str, bindings: list[str], batch_size: int) -> Any:
    gin.clear_config()
    whole = [f"{name}.jit_compile = True" for name in ("GMDQNAgent", "MMDQNAgent")]
    bindings = [*bindings, *whole, f"batch_size = {batch_size}"]
    gin.parse_config_files_and_bindings([f"gin_configs/atari/{agent}.gin"], bindings)
    built = ResumableRunner("unused").agent
    for name, variable in variables_of(built).items():
        if variable.shape.num_elements() > STORED_SIZE:
            variable.assign(first_value(name, tuple(variable.shape)))
    return built


def write(path: Path, function: Callable, given: np.ndarray, variables: dict[str, Any]) -> None:
    """The program takes `given` and the variables, and gives its results and those it changed."""
    arrays, programs = {}, {}
    for precision in ("tf32", "float32"):
        tf.config.experimental.enable_tensor_float_32_execution(precision == "tf32")
        compiled = tf.function(lambda x: function(x), jit_compile=True, autograph=False)
        stage = compiled.experimental_get_compiler_ir(tf.constant(given))
        programs[precision] = stage("stablehlo")
    traced = compiled.get_concrete_function(tf.constant(given))
    unnamed = {f"other/{index}": variable for index, variable in enumerate(traced.variables)}
    by_handle = {id(v.handle): (name, v) for name, v in [*unnamed.items(), *variables.items()]}
    arguments = dict(by_handle[id(handle)] for handle in traced.captured_inputs)
    for name, variable in arguments.items():
        # Only named variables were drawn from a seed. The units, for one, were not.
        if name in unnamed or variable.shape.num_elements() <= STORED_SIZE:
            arrays[f"before/{name}"] = variable.numpy()
    for index, result in enumerate(tf.nest.flatten(compiled(tf.constant(given)))):
        arrays[f"result/{index}"] = result.numpy()
    arrays |= {f"after/{name}": sample(v.numpy()) for name, v in arguments.items() if "/m/" in name}
    aliases = re.findall(r"\{(\d+)\}: \((\d+),", stage("hlo").partition("\n")[0])
    description = {
        "programs": programs,
        "arguments": {name: list(variable.shape) for name, variable in arguments.items()},
        "changed": {int(output): int(argument) - 1 for output, argument in aliases},
    }
    np.savez_compressed(path, description=json.dumps(description).encode(), **arrays)


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    inputs = random_play()
    for name, (agent_file, bindings) in PROGRAMS.items():
        for size in BATCH_SIZES:
            agent = build(agent_file, bindings, size)
            variables = variables_of(agent)

            def choose(states: tf.Tensor, agent: Any = agent) -> tuple[tf.Tensor, tf.Tensor]:
                prediction = agent.predictor().assess(State(states))
                return prediction.actions, prediction.values

            jobs = {f"action_{width}": choose for width in ACTION_WIDTHS if size == BATCH_SIZES[0]}
            for job, function in (jobs | {f"update_{size}": agent.learner._update}).items():
                write(folder / f"{name}.{job}.npz", function, inputs[job], variables)
        print(name, flush=True)
    for name in FROM_ROLLOUTS:
        # A tiny rate keeps rounding from growing, while the moments still sum every gradient.
        bindings = ["ResumableRunner.num_envs = 1", "learning_rate = 1e-12"]
        for size in BATCH_SIZES:
            agent, job = build(name, bindings, size), f"update_{name}_{size}"
            inputs[job] = rollout(agent)
            write(
                folder / f"{name}.{job}.npz",
                agent.learner._update,
                inputs[job],
                variables_of(agent),
            )
        print(name, flush=True)
    np.savez_compressed(folder / "inputs.npz", **inputs)


if __name__ == "__main__":
    main()
