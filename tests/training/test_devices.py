"""A job that was given a GPU never trains on the CPU unnoticed, and faults name their cause."""

import os
import signal
import subprocess
import sys

import jax
import pytest
import tensorflow as tf

import dopamine_gm
from dopamine_gm import errors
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


ON_A_SECOND_DEVICE = """
import sys, tensorflow as tf, dopamine_gm
cpu = tf.config.list_physical_devices('CPU')[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
policy = dopamine_gm.load_policy(sys.argv[1], gin_bindings=["GMDQNAgent.tf_device = '/cpu:1'"])
policy.act([0.1] * 4)
print(policy.returns().means.device, policy.action_values().tolist())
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
