"""Turns SIGTERM, Ctrl-C and Slurm's SIGUSR2 into a clean stop."""

import contextlib
import os
import select
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, Self

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2)
# How long a step may take after a signal, before we say so and before we stop without it.
SECONDS_TO_NOTICE, SECONDS_TO_GIVE_UP = 2.0, 15.0


class StopSignals:
    """While entered, a signal only asks to stop, so that the run can save its work.

    Ctrl-C after that ends the process at once, which is safe too. Other signals do not, as Slurm
    sends several. A thread watches, because a task that hangs may never let Python's handler run.
    """

    def __init__(self, folder: Path) -> None:
        self._advice = f"Run the same command again to resume {folder} from its last checkpoint."
        self._received: int | None = None
        self._saving = False
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            heard, told = socket.socketpair()
            told.setblocking(False)
            watcher = threading.Thread(target=self._watch, args=[heard], daemon=True)
            watcher.start()
            self._cleanup.callback(watcher.join)
            self._cleanup.callback(told.close)
            # Closing alone would not wake the watcher if a task has forked.
            self._cleanup.callback(told.shutdown, socket.SHUT_RDWR)
            self._cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(told.fileno()))
            for number in SIGNALS:
                self._take_over(number)
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        self._saving = True
        try:
            yield
        finally:
            self._saving = False

    @property
    def is_requested(self) -> bool:
        return self._received is not None

    def check(self) -> None:
        """Exits if asked to, with the status that a shell gives for that signal."""
        if self._received is not None:
            sys.exit(self._announce(self._received))

    def _take_over(self, number: int) -> None:
        previous: Any = signal.signal(number, self._receive)
        self._cleanup.callback(signal.signal, number, previous)

    def _receive(self, number: int, _: FrameType | None) -> None:
        self._received = self._received or number

    def _watch(self, heard: socket.socket) -> None:
        first, waited = None, 0.0
        with heard:
            while True:
                if select.select([heard], [], [], first and SECONDS_TO_NOTICE)[0]:
                    if not (byte := heard.recv(1)):
                        return
                    if byte[0] == signal.SIGINT and first:
                        os._exit(self._announce(byte[0]))
                    first = first or (signal.Signals(byte[0]) if byte[0] in SIGNALS else None)
                    continue
                assert first
                if not waited:
                    doing = "a checkpoint is saved" if self._saving else "the task's step ends"
                    _say(f"Got {first.name}. Stopping once {doing}; Ctrl-C stops at once.")
                waited += SECONDS_TO_NOTICE
                # Whoever pressed Ctrl-C can press it again, and may be in a notebook.
                if waited >= SECONDS_TO_GIVE_UP and first != signal.SIGINT and not self._saving:
                    os._exit(self._announce(first))

    def _announce(self, number: int) -> int:
        _say(f"Stopped by {signal.Signals(number).name}. {self._advice}")
        return 128 + number


def _say(line: str) -> None:
    # Not print, whose lock a hung thread may hold. A terminal's line holds the bar.
    with contextlib.suppress(OSError):
        os.write(2, ("\n" * os.isatty(1) + line + "\n").encode())


class GuestSignals(StopSignals):
    """For training inside the user's own program, which we must never end ourselves.

    It takes over only the signals that the program has no handler for, and only until it has
    saved. It then passes the signal on, so that Ctrl-C raises KeyboardInterrupt as ever.
    """

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in SIGNALS:
                if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
                    self._take_over(number)
        return self

    def __exit__(self, *_: object) -> None:
        self.check()
        self._cleanup.close()

    def check(self) -> None:
        if (number := self._received) is not None:
            self._received = None
            self._announce(number)
            self._cleanup.close()
            signal.raise_signal(number)

    def _receive(self, number: int, _: FrameType | None) -> None:
        is_again, self._received = self.is_requested, self._received or number
        if is_again and number == signal.SIGINT:
            self.check()
