"""Hooks into Dopamine's train command, for our gin files only.

`create_runner` passes `create_agent` positionally, so gin cannot replace either. Both are
wrapped instead, and hand everything that is not ours to the originals.
"""

import functools
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace, TracebackType
from typing import Any

import gin
import tensorflow as tf
from absl import flags, logging
from dopamine.discrete_domains import run_experiment

from dopamine_gm import errors
from dopamine_gm.agents import (
    dopamine_calls,
    gm_dqn,  # noqa: F401 (they register themselves)
    mmdqn,  # noqa: F401 (they register themselves)
)
from dopamine_gm.agents.registry import AGENTS
from dopamine_gm.config import gin_tables, loading, mistakes, shares, statements, usage  # noqa: F401 (for gin)
from dopamine_gm.config.statements import Sources
from dopamine_gm.environments import Environment, GymnasiumEnvironment
from dopamine_gm.machine import cpu, nvidia
from dopamine_gm.networks import devices
from dopamine_gm.output import console
from dopamine_gm.plugin import baselines
from dopamine_gm.runs import record
from dopamine_gm.runs.folder import RunFolder
from dopamine_gm.training import clipping, factory  # noqa: F401 (for gin)
from dopamine_gm.training.bindings import agent_name
from dopamine_gm.training.runner import ResumableRunner

# The module's own functions, before `install` replaces some of them.
_DOPAMINES = SimpleNamespace(**vars(run_experiment))
_TRAIN_COMMAND = "dopamine.discrete_domains.train"
_SCHEDULES = ("continuous_train_and_eval", "continuous_train")
# What `load_gin_configs` was last given, until `create_runner` takes it to name lines by.
_loaded: list[Sources] = []


def install() -> None:
    run_experiment.create_agent = create_agent
    run_experiment.create_runner = create_runner
    run_experiment.load_gin_configs = load_gin_configs
    gin_tables.add_reader(record.open_config, record.is_config)
    if _is_the_train_command() and flags.FLAGS.is_parsed():
        # A gin file has imported us, so Dopamine's own `load_gin_configs` is under way.
        _loaded[:] = [Sources(flags.FLAGS.gin_files, flags.FLAGS.gin_bindings)]
        _hide_tracebacks()


@functools.wraps(_DOPAMINES.load_gin_configs)
def load_gin_configs(gin_files: Sequence[str] | None, gin_bindings: Sequence[str] | None) -> None:
    bindings = [gin_bindings] if isinstance(gin_bindings, str) else gin_bindings
    _loaded[:] = [Sources(gin_files or (), bindings or ())]
    with mistakes.explained(_loaded[0]):
        _DOPAMINES.load_gin_configs(gin_files, gin_bindings)


@functools.wraps(_DOPAMINES.create_agent)
def create_agent(sess: Any, environment: Any, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip(("agent_name", "summary_writer"), args, strict=False)) | kwargs
    name = given.get("agent_name") or agent_name()
    if isinstance(environment, GymnasiumEnvironment):
        environment.takes_indices = True
    if not _is_new_to_dopamine(name):
        return _DOPAMINES.create_agent(sess, environment, *args, **kwargs)
    # Dopamine's own Runner seeds nothing.
    runner = usage.arguments(ResumableRunner)
    errors.check_integer("seed", runner["seed"], 0, 2**32 - 1)
    if isinstance(environment, Environment):
        environment.seed(runner["seed"])
        task: Any = environment.task_info
    else:
        # Dopamine's environments do not state their shapes, so gin must give the agent those.
        unstated = dict.fromkeys(
            ["observation_shape", "observation_dtype", "sees_step", "has_mask"]
        )
        task = SimpleNamespace(action_space=environment.action_space, reward_shape=(), **unstated)
    agent = dopamine_calls.added_to(
        factory.create_agent(task, runner["seed"], runner["device"], name)
    )
    agent.masked_environment = environment if task.has_mask else None
    if writer := given.get("summary_writer"):
        agent.summary_writer = (
            tf.summary.create_file_writer(writer) if isinstance(writer, str) else writer
        )
    return agent


@functools.wraps(_DOPAMINES.create_runner)
def create_runner(base_dir: str, *args: Any, **kwargs: Any) -> Any:
    sources = _loaded.pop() if _loaded else Sources()
    if not _is_new_to_dopamine(agent_name()) and not gin.get_bindings(ResumableRunner):
        return _DOPAMINES.create_runner(base_dir, *args, **kwargs)
    if sys.orig_argv[1:3] == ["-m", _TRAIN_COMMAND] and _is_new_to_dopamine(agent_name()):
        _restart_with_onednn(sources)
    logging.set_verbosity(logging.WARNING)
    warnings.filterwarnings("ignore", module=r"(jax|flax|pygame|pkg_resources)\b")
    _hide_tracebacks()
    # Not in a program of the user's, which may want its GPU later.
    if _is_the_train_command() and str(usage.arguments(ResumableRunner)["device"]).lower() == "cpu":
        devices.leave_gpus_alone()
    return create_checked_runner(sources, base_dir, *args, **kwargs)


def create_checked_runner(
    sources: Sources, base_dir: str, *args: Any, **kwargs: Any
) -> ResumableRunner:
    """Its errors and warnings name the lines of `sources` that are at fault."""
    stored = record.stored_config(folder := RunFolder(base_dir)) or ""
    implied = record.implied_bindings(folder)
    if implied and gin.get_bindings("Torso").get("channels_first") is None:
        with gin.unlock_config():  # This is the last step of reading gin.
            gin.parse_config(implied)
        console.warn(
            "This run takes the last axis of an image for the channels. A new run would take the "
            "first, where that is the shortest."
        )
    with mistakes.located(sources):
        runner = create_own_runner(base_dir, *args, **kwargs)
    # A slip that a run was started with must not keep it from resuming.
    accepted = statements.values(stored)
    try:
        console.warn_of_idle(mistakes.without_effect(sources, runner.usage, accepted))
    except errors.ConfigError:
        runner.close()
        raise
    return runner


def create_own_runner(
    base_dir: str, schedule: str | None = None, check_memory: bool = True
) -> ResumableRunner:
    schedule = schedule or usage.arguments(_DOPAMINES.create_runner)["schedule"]
    errors.check_choice("create_runner.schedule", schedule, _SCHEDULES)
    return ResumableRunner(base_dir, schedule == _SCHEDULES[0], check_memory)


def _restart_with_onednn(sources: Sources) -> None:
    """TensorFlow decides at its import, which under the train command comes before ours."""
    # A pipe, such as <(...) in a shell, could not be read a second time.
    has_pipe = any(Path(file).is_fifo() for file in sources.files)
    if cpu.onednn_remedy(devices.uses_onednn()) and not has_pipe and not nvidia.expects_gpu():
        sys.stdout.flush()
        os.execve(
            sys.executable,
            [sys.executable, *sys.orig_argv[1:]],
            os.environ | {cpu.ONEDNN_VARIABLE: "1"},
        )


def _is_the_train_command() -> bool:
    main = getattr(sys.modules["__main__"], "__spec__", None)
    return bool(main and main.name == _TRAIN_COMMAND)


def _is_new_to_dopamine(name: Any) -> bool:
    return isinstance(name, str) and name in AGENTS and name not in baselines.BUNDLED


@functools.cache
def _hide_tracebacks() -> None:
    """Those of the errors that explain themselves."""
    show_traceback = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        calls = {frame.f_code for frame, _ in traceback.walk_tb(trace)}
        unexplained = isinstance(error, Exception) and not isinstance(error, errors.Error)
        if _loaded and unexplained and _DOPAMINES.load_gin_configs.__code__ in calls:
            error = mistakes.diagnose(_loaded[0], error) or error
        if isinstance(error, errors.Error):
            print(f"Error: {errors.message(error)}", file=sys.stderr)
        elif isinstance(error, KeyboardInterrupt):
            print("Stopped before training. Run the same command again to go on.", file=sys.stderr)
        else:
            show_traceback(kind, error, trace)

    sys.excepthook = show
