"""Turns SIGTERM and Ctrl-C into a flag, so that training can stop between two steps."""

import signal
import threading
import time
from types import FrameType
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
# Launchers pass a signal on to processes that have it already. That is no second Ctrl-C.
ECHO_SECONDS = 1.0


class StopSignals:
    """Lightning's own SIGTERM handler talks to other ranks in mid-step, which can hang them.

    Attributes:
        received: The number of the first signal, or 0.
    """

    def __init__(self) -> None:
        self.received = 0
        self._received_at = 0.0
        self._earlier: dict[signal.Signals, Any] = {}

    def catch(self) -> None:
        self.received = 0
        if threading.current_thread() is threading.main_thread():  # Only it may set handlers.
            self._earlier = {number: signal.signal(number, self._note) for number in STOP_SIGNALS}

    def release(self) -> None:
        while self._earlier:
            signal.signal(*self._earlier.popitem())

    def _note(self, number: int, frame: FrameType | None) -> None:
        if not self.received:
            self.received, self._received_at = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._received_at > ECHO_SECONDS:
            raise KeyboardInterrupt
