"""Lines and warnings that leave a progress bar whole."""

import os
import sys

from tqdm import tqdm

from dopamine_gm.errors import RunError


def say(line: str) -> None:
    try:
        tqdm.write(line, sys.stdout)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python would flush once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise RunError(
            "The pipe that took this command's output was closed. Send the output to a file, or "
            "to a program that reads it all, and run the command again."
        ) from None


def warn(line: str) -> None:
    tqdm.write(f"Warning: {line}", sys.stderr)


def warn_of_idle(bindings: list[str]) -> None:
    if bindings:
        warn(idle_warning(bindings))


def idle_warning(bindings: list[str]) -> str:
    return f"These settings had no effect: {'; '.join(bindings)}."
