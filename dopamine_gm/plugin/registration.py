"""Hooks into Dopamine's train command, for our gin files only.

`create_runner` passes `create_agent` positionally, so gin cannot replace either. Both are
wrapped instead, and hand everything that is not ours to the originals.
"""

import functools
import sys
import warnings
from types import TracebackType
from typing import Any

import gin
from absl import logging
from dopamine.discrete_domains import run_experiment

from dopamine_gm import errors
from dopamine_gm.plugin import clipping, configuration, factory  # noqa: F401 (for gin)
from dopamine_gm.plugin.runner import ResumableRunner

_SCHEDULES = ("continuous_train_and_eval", "continuous_train")


def install() -> None:
    run_experiment.create_agent = create_agent
    run_experiment.create_runner = create_runner


@functools.wraps(configuration.STOCK_CREATE_AGENT)
def create_agent(sess: Any, environment: Any, *args: Any, **kwargs: Any) -> Any:
    given = dict(zip(("agent_name", "summary_writer"), args, strict=False)) | kwargs
    name = given.get("agent_name") or factory.agent_name()
    if name in factory.AGENTS:
        return factory.create_own_agent(
            name, environment, summary_writer=given.get("summary_writer")
        )
    return configuration.STOCK_CREATE_AGENT(sess, environment, *args, **kwargs)


@functools.wraps(configuration.STOCK_CREATE_RUNNER)
def create_runner(base_dir: str, *args: Any, **kwargs: Any) -> Any:
    if factory.agent_name() not in factory.AGENTS and not gin.get_bindings(ResumableRunner):
        return configuration.STOCK_CREATE_RUNNER(base_dir, *args, **kwargs)
    _show_only_messages()
    return create_own_runner(base_dir, *args, **kwargs)


def create_own_runner(
    base_dir: str, schedule: str | None = None, check_memory: bool = True
) -> ResumableRunner:
    schedule = schedule or configuration.arguments(configuration.STOCK_CREATE_RUNNER)["schedule"]
    errors.check_choice("create_runner.schedule", schedule, _SCHEDULES)
    return ResumableRunner(base_dir, schedule == _SCHEDULES[0], check_memory)


@functools.cache
def _show_only_messages() -> None:
    """Keeps library chatter, and the tracebacks of errors that explain themselves, off screen."""
    logging.set_verbosity(logging.WARNING)
    warnings.filterwarnings("ignore", module=r"(jax|flax|pygame|pkg_resources)\b")
    show_traceback = sys.excepthook

    def show(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if isinstance(error, errors.Error):
            print(f"Error: {errors.message(error)}", file=sys.stderr)
        elif isinstance(error, KeyboardInterrupt):
            print("Stopped before training. Run the same command again to go on.", file=sys.stderr)
        else:
            show_traceback(kind, error, trace)

    sys.excepthook = show
