"""Writes each agent's programs, their inputs, and the CPU's results."""

import argparse
import dataclasses
import functools
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gin
import numpy as np
import tensorflow as tf

from benchmarks.gpu import PEERS, STORED_SIZE, Exported, first_value, lowering
from benchmarks.speed import CONTENDERS
from dopamine_gm import risk
from dopamine_gm.acting.state import State
from dopamine_gm.environments import AtariEnvironment
from dopamine_gm.environments.pool import Pool
from dopamine_gm.experience.replay import Replay
from dopamine_gm.experience.steps import Spec, Steps
from dopamine_gm.training.rounds import Rounds
from dopamine_gm.training.runner import ResumableRunner

Jobs = Iterator[tuple[str, Exported]]

ACTION_WIDTHS = 1, 64
# Those that differ only on a CPU, or whose parts the agents below cover.
_LEFT_OUT = re.compile("side_xla|prioritized|forecast")
FROM_REPLAY = {name: each for name, each in CONTENDERS.items() if not _LEFT_OUT.search(name)} | {
    "gm_cvar": ("gm_dqn", ["GMDQNAgent.risk = @CVaR()", "CVaR.alpha = 0.1"]),
    "gm_munchausen": ("gm_dqn", ["GMDQNAgent.target = @Munchausen()"]),
}
# The others differ from these only in their losses, and so act by the same programs.
ACTING = ("gm_energy", "gm_expectile", "gm_cvar", "mmdqn_multiquadric")
# These also update at a batch of 256, where the arithmetic counts for more than at Table 2's 32.
WIDE = (*PEERS, "gm_energy", "gm_bfloat16", "mmdqn_multiquadric")
FROM_ROLLOUTS = {
    "atari_gm_fast": ("atari/gm_dqn_fast", []),
    "atari_mmdqn_fast": ("atari/mmdqn_fast", []),
    "minatar_gm_fast": ("minatar/gm_dqn_fast", []),
}
_VECTORS = "multi_objective/resource_gathering"
PARTS = {
    "prioritized": ("minatar/gm_dqn_tuned", ["GMDQNAgent.replay_scheme = 'prioritized'"]),
    "impala": ("minatar/gm_dqn", ["GMDQNAgent.network = @Impala"]),
    "vectors": (_VECTORS, []),
    "vectors_wasserstein": (_VECTORS, ["MOGMDQNAgent.metric = @MixtureWasserstein()"]),
    "vectors_pareto": (_VECTORS, ["MOGMDQNAgent.risk = @ParetoDominance()"]),
}
# These are trained first, since rounding matters most where a mixture has narrow, rare components.
OWN_TASKS = {
    "press": ["game = 'tests.press:Press'", "GMDQNAgent.risk = @EpisodeCVaR()"],
    "taxi": ["game = 'Taxi-v4'"],
}
TRAINING_STEPS = 200_000
# Over a rollout, a tiny rate keeps rounding from growing, while the moments sum every gradient.
STILL = ["ResumableRunner.num_envs = 1", "learning_rate = 1e-12"]


@functools.cache
def random_play(batch_size: int) -> Steps:
    environment, rng = AtariEnvironment("Asterix"), np.random.default_rng(0)
    replay, frame = Replay(Spec(batch_size, 4, (84, 84), np.uint8), 2000), environment.reset()
    for action in rng.integers(environment.action_space.n, size=2000):
        following, reward, end, _ = environment.step(action)
        replay.add(frame, action, np.sign(reward), end)
        frame = environment.reset() if end else following
    return replay.sample(rng)


def runner_of(file: str, bindings: Sequence[str], folder: str = "unused") -> Any:
    gin.clear_config()
    whole = [f"{name}.jit_compile = True" for name in ("GMDQNAgent", "MOGMDQNAgent", "MMDQNAgent")]
    gin.parse_config_files_and_bindings([f"gin_configs/{file}.gin"], [*bindings, *whole])
    return ResumableRunner(folder)


def variables_of(agent: Any) -> dict[str, tf.Variable]:
    weights = agent.predictor().network.weights
    return {f"online/{name}": each for name, each in weights.items()} | agent.learner.variables


def seeded(agent: Any) -> Any:
    for name, variable in variables_of(agent).items():
        if variable.shape.num_elements() > STORED_SIZE:
            variable.assign(first_value(name, tuple(variable.shape)))
    return agent


def lowered(agent: Any, function: Callable, given: Sequence[np.ndarray]) -> Exported:
    exported = lowering.of_function(function, given, variables_of(agent))
    return dataclasses.replace(exported, uses_tf32=agent.predictor().network.wants_tf32)


def of_state(agent: Any, function: Callable[[State], Any], state: State) -> Exported:
    given = {name: part for name, part in state._asdict().items() if part is not None}

    def of_parts(*parts: tf.Tensor) -> Any:
        return function(State(**dict(zip(given, parts, strict=True))))

    return lowered(agent, of_parts, [*given.values()])


def action(agent: Any, state: State) -> Exported:
    """It gives the best action's value, since a near tie may change the action itself."""
    return of_state(agent, lambda x: tf.reduce_max(agent.predictor().assess(x).values, -1), state)


def update(agent: Any, steps: Steps) -> Exported:
    packed = agent.learner.pack(steps, np.random.default_rng(0))
    return lowered(agent, agent.learner._update, [packed])


def first_batch(runner: Any) -> Steps:
    """From the agent's own play. With rollouts, it is a whole rollout."""
    agent, rng = runner.agent, np.random.default_rng(0)
    lanes = Rounds(Pool([runner.environment]), None)
    agent.eval_mode = False
    while not (due := list(agent.buffer.due(agent.schedule.steps, rng))):
        lanes.begin()
        agent.legal = lanes.legal
        lanes.send(agent.act(np.array(lanes.observations), lanes.starts).tolist())
        outcomes = lanes.receive()
        agent.legal = lanes.legal
        agent.observe(outcomes)
    return due[0]


def from_replay(name: str) -> Jobs:
    file, bindings = FROM_REPLAY[name]
    for size in (32, 256) if name in WIDE else (32,):
        agent = runner_of(f"atari/{file}", [*bindings, f"batch_size = {size}"]).agent
        steps = random_play(size)
        if name in PEERS:
            states, following = (state.frames for state in steps.states.values())
            actions, rewards = steps.actions[:, 0], steps.rewards[:, 0]
            batch = states, actions, following, rewards, np.zeros(size, np.uint8)
            yield f"update_{size}", lowering.of_bundled_update(agent.agent, batch)
            continue
        seeded(agent)
        for width in ACTION_WIDTHS if name in ACTING and size == 32 else ():
            yield f"action_{width}", action(agent, State(random_play(256).states[0].frames[:width]))
        yield f"update_{size}", update(agent, steps)


def from_own_play(name: str) -> Jobs:
    file, bindings = (FROM_ROLLOUTS | PARTS)[name]
    runner = runner_of(file, [*bindings, *STILL, "min_replay_history = 500"])
    agent, steps = seeded(runner.agent), first_batch(runner)
    frames = steps.states[0].frames[:64]
    yield f"action_{len(frames)}", action(agent, State(frames))
    yield "rollout" if name in FROM_ROLLOUTS else "update", update(agent, steps)


def own_task(name: str) -> Jobs:
    bindings = [*OWN_TASKS[name], "EpisodeCVaR.alpha = 0.1", f"total_steps = {TRAINING_STEPS}"]
    with tempfile.TemporaryDirectory() as folder:
        runner_of("gymnasium/gm_dqn", bindings, folder).run_experiment()
        bindings += [*STILL, f"ResumableRunner.initial_weights = {folder!r}"]
        runner = runner_of("gymnasium/gm_dqn", bindings)
    agent, predictor = runner.agent, runner.agent.predictor()
    agent.schedule.steps = TRAINING_STEPS
    steps = first_batch(runner)
    states = steps.states[0]._replace(outputs=None)

    def forecast(state: State) -> list[tf.Tensor]:
        returns = predictor.assess(state).returns
        return [returns.mean(), risk.CVaR(0.1)(returns), risk.CVaR(0.01)(returns)]

    yield "action_16", action(agent, states.map(lambda part: part[:16]))
    yield "mean_and_cvars", of_state(agent, forecast, states)
    if predictor.stock:
        first = states._replace(stock=None).map(lambda part: part[:1])
        yield "first_stock", of_state(agent, predictor.stock.best_first, first)
    yield "rollout", update(agent, steps)


EXPORTERS = (
    dict.fromkeys(FROM_REPLAY, from_replay)
    | dict.fromkeys(FROM_ROLLOUTS | PARTS, from_own_play)
    | dict.fromkeys(OWN_TASKS, own_task)
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="AGENT", help=f"of {', '.join(EXPORTERS)}")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or EXPORTERS:
        for job, exported in EXPORTERS[name](name):
            exported.save(options.folder / f"{name}.{job}.npz")
        print(name, flush=True)


if __name__ == "__main__":
    main()
