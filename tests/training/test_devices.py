"""A job that was given a GPU never trains on the CPU unnoticed, and faults name their cause."""

import atexit
import os
import resource
import signal
import subprocess
import sys

import jax
import numpy as np
import psutil
import pytest
import tensorflow as tf
from jax._src import xla_bridge

import dopamine_gm
from dopamine_gm import errors, risk
from dopamine_gm.agents.gm_dqn import GMDQNAgent
from dopamine_gm.networks import compiled, devices
from dopamine_gm.networks.torso import Torso
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.training import stopping
from tests import runs

without_gpu = pytest.mark.skipif(
    bool(tf.config.list_physical_devices("GPU")), reason="needs a machine without a GPU"
)
BOTH_LIBRARIES = pytest.mark.parametrize(
    ("agent", "library"),
    [("gm_dqn", "TensorFlow"), pytest.param("qr_dqn", "JAX", marks=pytest.mark.slow)],
)


@without_gpu
@BOTH_LIBRARIES
def test_a_gpu_that_is_demanded_must_be_there(agent, library, tmp_path):
    with pytest.raises(errors.Error, match=f"{library} cannot use one. .*device = 'cpu'"):
        runs.run(tmp_path, f"cartpole/{agent}", ["ResumableRunner.device = 'gpu'"])
    assert not runs.files(tmp_path)


@without_gpu
@BOTH_LIBRARIES
def test_a_gpu_that_cannot_be_used_is_explained(agent, library, tmp_path, monkeypatch, capsys):
    runs.program(tmp_path, monkeypatch, "nvidia-smi", "echo GPU-1234")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    runs.run(tmp_path / "run", f"cartpole/{agent}", runs.TINY)
    assert (
        f"as {library} cannot use this machine's NVIDIA GPU. The driver's"
        in capsys.readouterr().err
    )
    longer = ["Runner.num_iterations = 3", "ResumableRunner.device = 'cpu'"]
    runs.run(tmp_path / "run", f"cartpole/{agent}", runs.TINY + longer)
    assert not capsys.readouterr().err


def test_two_settings_that_disagree(tmp_path):
    bindings = ["ResumableRunner.device = 'gpu'", "GMDQNAgent.tf_device = '/cpu:0'"]
    with pytest.raises(errors.Error, match="Unset one"):
        runs.build(tmp_path, "cartpole/gm_dqn", bindings)


@without_gpu
@pytest.mark.parametrize(("convolutions", "rounds"), [([], False), ([(2, 3, 1)], True)])
def test_a_gpu_uses_tf32_only_for_a_network_of_images(convolutions, rounds, monkeypatch):
    settings = {"observation_shape": (4, 4), "risk": risk.EpisodeCVaR(0.1), "gamma": 1.0}
    agent = GMDQNAgent(2, torso=Torso(convolutions, [4]), **settings)
    agent.predictor().device = "/GPU:0"  # TensorFlow's soft placement then takes the CPU.
    enabled, seen = tf.config.experimental.tensor_float_32_execution_enabled, []

    def note(self, *arrays):
        """In place of the call that would compile it."""
        seen.append(enabled())
        return tf.zeros(1, tf.int32)

    monkeypatch.setattr(compiled.Program, "__call__", note)
    monkeypatch.setattr(devices, "describe", str)
    agent.eval_mode, agent.epsilon_eval = True, 0.0
    agent.act(np.zeros((1, 4, 4), np.uint8), [True])
    agent.learner.update(agent.learner.pack(agent.learner.spec.blank(), np.random.default_rng(0)))
    # The first stock, the action and the update.
    assert seen == [rounds] * 3
    assert agent.info.tf32 == rounds
    assert enabled()


ON_A_SECOND_DEVICE = """
import sys, tensorflow as tf, dopamine_gm
cpu = tf.config.list_physical_devices('CPU')[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
policy = dopamine_gm.load_policy(sys.argv[1], gin_bindings=["GMDQNAgent.tf_device = '/cpu:1'"])
policy.act([0.1] * 4)
(device,) = {x.device for x in policy.predictor.network.weights.values()}
print(device, policy.action_values().tolist())
"""


@pytest.mark.slow
def test_a_policy_acts_on_a_device_that_is_not_the_default():
    run = runs.FIXTURES / "gm_dqn"
    printed = subprocess.check_output([sys.executable, "-c", ON_A_SECOND_DEVICE, run], text=True)
    policy = dopamine_gm.load_policy(run)
    policy.act([0.1] * 4)
    assert printed.endswith(f"CPU:1 {policy.action_values().tolist()}\n")


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (tf.errors.ResourceExhaustedError(None, None, "OOM on GPU_0_bfc"), "GPU ran out of memory"),
        (jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory"), "ran out of memory"),
        (MemoryError(), "machine ran out of memory"),
        (tf.errors.ResourceExhaustedError(None, None, "x; No space left on device"), "some room"),
    ],
)
def test_what_was_exhausted_is_named(error, message, tmp_path):
    def fail(*_):
        raise error

    runner = runs.build(tmp_path, runs.LINEAR, runs.TINY)
    runner.agent.act = fail
    with pytest.raises(errors.RunError, match=message) as caught:
        runner.run_experiment()
    assert ("disk" in str(caught.value)) == ("space" in str(error))


def test_a_closed_pipe_is_named(tmp_path, monkeypatch):
    runner = runs.build(tmp_path, runs.LINEAR, runs.TINY)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", pipe)
        with pytest.raises(
            errors.RunError, match="pipe that took this command's output was closed"
        ):
            runner.run_experiment()


def impatient():
    stopping.SECONDS_TO_NOTICE, stopping.SECONDS_TO_GIVE_UP = 0.2, 0.6


def test_a_hung_task_does_not_swallow_sigterm(tmp_path):
    process = runs.start(tmp_path, runs.LINEAR, ["game = 'tests.tasks:Hangs-v0'"], before=impatient)
    try:
        assert "hanging\n" in process.stdout
        process.terminate()
        output, _ = process.communicate(timeout=60)
    finally:
        process.kill()
    assert process.returncode == 128 + signal.SIGTERM
    assert output.startswith("Got SIGTERM. Stopping once the task's step ends")


def limit_address_space():
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 4 * 10**9,) * 2)


def test_a_replay_too_large_for_ulimit_is_named(tmp_path):
    bindings = ["replay_capacity = 1000000"]
    output = runs.train(tmp_path, "atari/gm_dqn", bindings, status=1, before=limit_address_space)
    assert "Lower replay_capacity" in output


def test_no_training_steps_points_to_evaluate(tmp_path):
    with pytest.raises(errors.Error, match="dopamine-gm evaluate"):
        runs.build(tmp_path, runs.LINEAR, ["Runner.training_steps = 0"])


def with_a_gpu_that_tells():
    """No GPU is here, so this notes what would keep CUDA from starting, and when."""
    from tensorflow.python.eager import context

    def tell(devices, kind):
        started = context.context()._initialized or bool(xla_bridge._backends)
        print(f"Visible: {devices} {kind}. Started: {started}")

    tf.config.set_visible_devices = tell
    atexit.register(lambda: print("JAX:", jax.config.jax_platforms))


@pytest.mark.thorough
def test_the_cpu_device_hides_every_gpu_before_a_library_starts(tmp_path):
    program = "from tests.training import test_devices as t; t.with_a_gpu_that_tells()"
    program += "; import runpy; runpy.run_module(sys.argv.pop(1), None, '__main__', True)"
    command = [sys.executable, "-c", f"import sys; {program}", "dopamine.discrete_domains.train"]
    command += [f"--base_dir={tmp_path}", f"--gin_files={runs.LINEAR}"]
    command += [f"--gin_bindings={b}" for b in [*runs.TINY, "ResumableRunner.device = 'cpu'"]]
    printed = subprocess.check_output(command, text=True)
    assert "Visible: [] GPU. Started: False" in printed
    assert "JAX: cpu" in printed


def test_impala_trains_with_deterministic_ops(tmp_path):
    bindings = [*runs.TINY, "GMDQNAgent.network = @Impala", "Impala.channels = [2]"]
    bindings += ["ResumableRunner.deterministic_ops = True", "Runner.num_iterations = 1"]
    run = dopamine_gm.train(tmp_path, "gin_configs/minatar/gm_dqn.gin", bindings)
    assert RunFolder(run.path).read_info()["learned"]
