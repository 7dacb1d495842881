"""Turns SIGTERM and Ctrl-C into a clean stop."""

import os
import signal
import sys
import threading
from pathlib import Path
from types import FrameType
from typing import Any, Self


class StopSignals:
    """While entered, a signal only asks to stop, so that a checkpoint under way is finished.

    A second signal ends the process at once, which is safe too.
    """

    def __init__(self, folder: Path) -> None:
        self._advice = f"Run the same command again to resume {folder} from its last checkpoint."
        self._received: int | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._receive)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def check(self) -> None:
        """Exits if asked to, with the status that a shell gives for that signal."""
        if self._received is not None:
            sys.exit(self._announce(self._received))

    def _receive(self, number: int, _: FrameType | None) -> None:
        if self._received is not None:
            os._exit(self._announce(number))
        self._received = number

    def _announce(self, number: int) -> int:
        # Not print, which a signal may have interrupted. A terminal's line holds the bar.
        start = "\n" if os.isatty(1) else ""
        os.write(2, f"{start}Stopped by {signal.Signals(number).name}. {self._advice}\n".encode())
        return 128 + number
