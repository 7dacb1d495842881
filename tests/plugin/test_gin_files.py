import json

import gin
import numpy as np
import pytest
from dopamine.discrete_domains import run_experiment
from dopamine.jax.agents.dqn import dqn_agent

from dopamine_gm import kernels, metrics
from dopamine_gm.agents.distributional_dqn import DistributionalDQN
from dopamine_gm.config import usage
from dopamine_gm.environments import GymnasiumEnvironment
from dopamine_gm.runs import identity
from tests import runs

RUNNABLE = sorted(
    str(path.relative_to(runs.ROOT))
    for path in (runs.ROOT / "gin_configs").rglob("*.gin")
    if path.parent.name not in ("agents", "sweeps", "analysis")
    and path.stem not in ("protocol", "protocol_tuned", "protocol_fast", "plugin", "rollouts")
)
# What `release_1.digest` gives for the config.gin that release 0.1.0 wrote for each file.
RELEASED = json.loads((runs.FIXTURES / "digests.json").read_text())
LATER = json.loads((runs.ROOT / "tests/fixtures/6c616c8/digests.json").read_text())
# New files, and those whose meaning has changed, which needs an upgrade step in CHANGELOG.md.
CHANGED = {
    "gin_configs/atari/gm_dqn_fast.gin": "0c25b8a6",
    "gin_configs/atari/mmdqn_fast.gin": "0b52749a",
    "gin_configs/atari_100k/c51.gin": "018028af",
    "gin_configs/atari_100k/dqn.gin": "fef5f412",
    "gin_configs/atari_100k/gm_dqn.gin": "0968d17b",
    "gin_configs/atari_100k/iqn.gin": "a16616a4",
    "gin_configs/atari_100k/mmdqn.gin": "19a0a27b",
    "gin_configs/atari_100k/qr_dqn.gin": "86799e6b",
    "gin_configs/atari_100k/rainbow.gin": "fb915c9b",
    "gin_configs/gymnasium/c51.gin": "001de351",
    "gin_configs/gymnasium/dqn.gin": "62149ca4",
    "gin_configs/gymnasium/gm_dqn.gin": "4db8c65f",
    "gin_configs/gymnasium/gm_dqn_replay.gin": "232128e2",
    "gin_configs/gymnasium/iqn.gin": "50e17610",
    "gin_configs/gymnasium/mmdqn.gin": "40dfe75d",
    "gin_configs/gymnasium/mmdqn_replay.gin": "d8f4fce8",
    "gin_configs/gymnasium/qr_dqn.gin": "6c12a008",
    "gin_configs/gymnasium/rainbow.gin": "17960b2d",
    "gin_configs/minatar/gm_dqn_fast.gin": "ee42ff07",
    "gin_configs/minatar/mmdqn_fast.gin": "26555f83",
    "gin_configs/minatar/pqn.gin": "0246b79a",
    "gin_configs/multi_objective/deep_sea_treasure.gin": "f18dfa46",
    "gin_configs/multi_objective/resource_gathering.gin": "58f43d28",
    "gin_configs/papers/gaussian_mixtures/deep_sea_treasure.gin": "822c8ece",
    "gin_configs/papers/gaussian_mixtures/resource_gathering.gin": "8d9f15ba",
}
DIGESTS = LATER | RELEASED | CHANGED
TABLE_2 = {
    "gamma": 0.99,
    "stack_size": 4,
    "batch_size": 32,
    "replay_capacity": 10**5,
    "update_period": 4,
    "target_update_period": 10**4,
    "epsilon": [1, 1, 0.505, 0.01, 0.01],
    "epsilon_eval": 10**-3,
    "training_steps": 2.5e5,
    "min_replay_history": 5e4,
    "adam": [5e-5, 0.9, 0.999, 10**-2 / 32],
    "update_horizon": 1,
    "replay_scheme": "uniform",
    "sticky_probability": 0,
}


def values_in_use(runner):
    """Read from the parts that were built, not from gin."""
    agent = runner.agent
    if isinstance(agent, DistributionalDQN):
        replay = agent.buffer.replay
        sizes = replay.spec.stack_size, replay.spec.batch_size, replay.capacity
        gamma, horizon = (term := agent.learner.objective.terms[0]).gamma, term.trace.shortest
        adam = list(vars(agent.learner.optimizer.adam).values())
        scheme = agent.replay_scheme
    else:
        agent = agent.agent
        replay = agent._replay
        sizes = replay._stack_size, replay._batch_size, replay._replay_capacity
        gamma, horizon = replay._gamma, replay._update_horizon
        bound = usage.arguments(dqn_agent.create_optimizer)
        adam = [bound[name] for name in ("learning_rate", "beta1", "beta2", "eps")]
        # Adam's first step for a gradient of eps is half the learning rate.
        step, _ = agent.optimizer.update(np.float32(adam[3]), agent.optimizer.init(np.float32(0)))
        assert step == pytest.approx(-adam[0] / 2, rel=1e-4)
        scheme = getattr(agent, "_replay_scheme", "uniform")
    schedule = agent.epsilon_decay_period, agent.min_replay_history, agent.epsilon_train
    ale = getattr(runner.environment, "ale", None)
    return {
        "gamma": gamma,
        **dict(zip(("stack_size", "batch_size", "replay_capacity"), sizes, strict=True)),
        "update_period": agent.update_period,
        "target_update_period": agent.target_update_period,
        "epsilon": [
            round(float(agent.epsilon_fn(schedule[0], step, *schedule[1:])), 5)
            for step in (0, 50_000, 175_000, 300_000, 10**7)
        ],
        "epsilon_eval": agent.epsilon_eval,
        "training_steps": runner.settings.training_steps,
        "min_replay_history": agent.min_replay_history,
        "adam": adam,
        "update_horizon": horizon,
        "replay_scheme": scheme,
        "sticky_probability": ale and ale.getFloat("repeat_action_probability"),
    }


@pytest.mark.parametrize("acts", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", RUNNABLE)
def test_every_shipped_file_builds_its_agent_from_any_directory(
    name, acts, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    runner = runs.build("run", name, ["replay_capacity = 50000"])
    assert "Warning" not in capsys.readouterr().err
    assert identity.digest_of(runner.usage) == DIGESTS[name]
    runner.agent.eval_mode = True
    if acts:
        (action,) = runner.agent.act(runner.environment.reset()[None], [True])
        assert action in runner.environment.action_space
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("agent", [*runs.AGENTS, "dqn", "c51"])
def test_the_built_agent_uses_table_2(agent, tmp_path):
    assert values_in_use(runs.build(tmp_path, f"atari/{agent}")) == TABLE_2


@pytest.mark.parametrize("suite", ["minatar", "cartpole"])
def test_the_agents_share_a_protocol_and_its_macros(suite, tmp_path):
    macros = ["replay_capacity = 777", "min_replay_history = 55"]
    values = [
        values_in_use(runs.build(tmp_path, f"{suite}/{agent}", macros))
        for agent in [*runs.AGENTS, "dqn", "c51"]
    ]
    assert values == [values[0] | {"replay_capacity": 777, "min_replay_history": 55}] * 6


@pytest.mark.parametrize(
    ("game", "clip"), [("Asterix", 100), ("bowling", 100), ("ALE/Qbert-v5", 1)]
)
def test_the_gaussian_mixture_papers_settings(game, clip, tmp_path):
    bindings = [f"game = {game!r}", "sticky_actions = True"]
    runner = runs.build(tmp_path, "papers/gaussian_mixtures/rbf_mixture", bindings)
    assert values_in_use(runner) == TABLE_2 | {"sticky_probability": 0.25}
    assert runner.agent.learner.optimizer.clip == clip
    assert runner.agent.metric.kernel.bandwidths == kernels.GM_BANDWIDTHS
    assert runner.agent.info.head_size == 15


def test_the_multiquadric_papers_settings(tmp_path, monkeypatch):
    monkeypatch.setattr("dopamine_gm.machine.memory.available", lambda: 10**10)
    runner = runs.build(tmp_path, "papers/multiquadric/rbf_mixture")
    epsilon = [1, 1, 0.87625, 0.7525, 0.01]
    assert values_in_use(runner) == TABLE_2 | {"replay_capacity": 10**6, "epsilon": epsilon}
    assert runner.environment.protocol == {
        "sticky_actions": False,
        "max_noops": 30,
        "terminal_on_life_loss": True,
    }
    assert runner.agent.gradient_clip is None
    assert runner.agent.metric.kernel.bandwidths == kernels.MQ_BANDWIDTHS
    assert isinstance(runner.agent.metric, metrics.MMD)
    assert (runner.agent.metric.unbiased, runner.agent.info.head_size) == (False, 200)


def test_our_agents_run_and_resume_under_dopamines_stock_runner(tmp_path):
    gin.parse_config_files_and_bindings(["gin_configs/cartpole/gm_dqn.gin"], runs.TINY)
    first = run_experiment.Runner(str(tmp_path), run_experiment.create_agent)
    first.run_experiment()
    second = run_experiment.Runner(str(tmp_path), run_experiment.create_agent)
    assert isinstance(second._environment, GymnasiumEnvironment)
    assert second._start_iteration == 2
    np.testing.assert_equal(second._agent.state(), first._agent.state())
