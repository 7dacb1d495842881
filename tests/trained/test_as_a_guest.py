"""`dopamine_gm.train` shares a process with the caller, and with other calls."""

import concurrent.futures
import gc
import os
import subprocess
import sys
import threading

import gin
import pytest
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.util import _pywrap_determinism

import dopamine_gm
from tests import runs

GM = "gin_configs/gymnasium/gm_dqn_replay.gin"


def test_calls_from_threads_each_give_the_run_that_they_give_alone(tmp_path):
    def train(name, seed, start=lambda: None):
        bindings = [*runs.TINY, f"seed = {seed}", f"learning_rate = 0.0{seed}"]
        start()
        dopamine_gm.train(tmp_path / name, runs.LINEAR, [*bindings, NOISY])
        return runs.outcome(tmp_path / name), (tmp_path / name / "config.gin").read_text()

    gin.parse_config("mine = 3")
    barrier = threading.Barrier(3)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda seed: train(f"{seed}", seed, barrier.wait), (1, 2, 3)))
    assert gin.query_parameter("%mine") == 3
    assert together == [train(f"{seed} alone", seed) for seed in (1, 2, 3)]


NOISY = "game = 'tests.tasks:GlobalNoise-v0'"


@pytest.mark.thorough
def test_training_prints_none_of_the_libraries_notices(tmp_path):
    """As in a notebook, sys.stderr is not the process's own stream here."""
    script = f"""
import io, sys, dopamine_gm
sys.stderr = io.StringIO()
dopamine_gm.train("run", {str(runs.LINEAR)!r}, ["Runner.num_iterations = 1"])
print("and to sys.stderr:", repr(sys.stderr.getvalue()))
"""
    environment = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("and to sys.stderr: ''\n")


def test_deterministic_ops_end_with_the_call(tmp_path):
    def state(*_):
        return _pywrap_determinism.is_enabled(), os.environ.get("XLA_FLAGS")

    before, during = state(), []
    bindings = [*runs.TINY, "ResumableRunner.deterministic_ops = True"]
    dopamine_gm.train(tmp_path, runs.LINEAR, bindings, callbacks=[lambda _: during.append(state())])
    assert during[0][0]
    assert "deterministic" in during[0][1]
    assert state() == before


@pytest.mark.thorough
def test_another_seed_leaves_no_graph_behind_and_compiles_nothing(tmp_path, monkeypatch):
    """XLA keeps a program for each name that has been called, for as long as the process lasts."""
    names, call = set(), context.Context.call_function

    def noting(self, name, *arguments):
        names.add(name)
        return call(self, name, *arguments)

    def kept_after(seed):
        dopamine_gm.train(tmp_path / f"{seed}", GM, [*runs.TINY, f"seed = {seed}"])
        gc.collect()
        return len(names), sum(type(each).__name__ == "FuncGraph" for each in gc.get_objects())

    monkeypatch.setattr(context.Context, "call_function", noting)
    assert kept_after(0) == kept_after(1)
    assert names


def test_programs_that_differ_in_one_constant_or_within_a_loop_are_not_shared():
    from dopamine_gm.networks import compiled

    def result(factor):
        weight = tf.Variable(float(factor > 2))

        def function(x):
            return tf.while_loop(lambda x: x < 50, lambda x: [factor * x + weight], [x])[0]

        program = compiled.Function(function, lambda: tf.device("/CPU:0"))
        return float(program(tf.constant(1.0).numpy()))

    assert [result(2), result(3), result(2)] == [64, 121, 64]
