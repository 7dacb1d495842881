"""Lines and warnings that leave a progress bar whole."""

import os
import sys
import threading

from tqdm import tqdm

from dopamine_gm.errors import RunError


class Bar(tqdm):
    """A progress bar. Tqdm's own lock is shared between processes, and starts one to track it."""


Bar.set_lock(threading.RLock())


def say(line: str) -> None:
    try:
        Bar.write(line, sys.stdout)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python would flush once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise RunError(
            "The pipe that took this command's output was closed. Send the output to a file, or "
            "to a program that reads it all, and run the command again."
        ) from None


def warn(line: str) -> None:
    Bar.write(f"Warning: {line}", sys.stderr)


def warn_of_idle(bindings: list[str]) -> None:
    if bindings:
        warn(idle_warning(bindings))


def idle_warning(bindings: list[str]) -> str:
    return f"These settings had no effect: {'; '.join(bindings)}."
