import gc
import os
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# Splitting a small program among threads only slows its compilation.
os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")
# Parallel workers share out the cores: their thread pools would otherwise fight over all of them.
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
    cores, workers = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
    worker = int(os.environ["PYTEST_XDIST_WORKER"].removeprefix("gw"))
    # One that replaces another is numbered after them all, and does not know which core is free.
    if worker < workers:
        os.sched_setaffinity(0, cores[worker::workers] or cores)

import gin
import hypothesis
import jax
import pytest

from dopamine_gm.machine import cpu

pytest_plugins = ["tests.retiring"]

# Before any test imports TensorFlow, or an older processor's runs would all warn that it is off.
cpu.prefer_onednn()

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the long tests")
    parser.addoption(
        "--without-learning",
        action="store_true",
        help="run only the learning tests, at a learning rate near 0, where each must fail",
    )


def pytest_collection_modifyitems(config, items):
    if config.getoption("--without-learning"):
        from tests import runs

        runs.FORCED.append("learning_rate = 1e-12")
        items[:] = [item for item in items if item.get_closest_marker("learns")]
        for item in items:
            item.add_marker(pytest.mark.xfail(raises=AssertionError, strict=True))
    elif not config.getoption("--slow"):
        marks = ["slow"] if "thorough" in config.option.markexpr else ["slow", "thorough"]
        left_out = {item for item in items if any(map(item.get_closest_marker, marks))}
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(autouse=True, scope="session")
def less_waiting(tmp_path_factory):
    # The train commands that tests start would each compile the same bundled agents again.
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("jax"))
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    startup = str(Path(__file__).parent / "fixtures/startup")
    root = str(Path(__file__).parent.parent)
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [os.getenv("PYTHONPATH"), startup, root])
    )
    # Tracing sets off many collections, each of which would walk through all of TensorFlow.
    gc.freeze()
    gc.set_threshold(200_000)


@pytest.fixture(autouse=True)
def fresh_gin():
    gin.clear_config()
    yield
    gin.clear_config()
