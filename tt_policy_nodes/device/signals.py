"""SIGINT, SIGTERM and SIGHUP as an orderly stop, so that the device is closed."""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# SIGHUP is a closed terminal or a dropped ssh session. Under nohup, the user has chosen to run on without it.
_HANG_UP = () if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else (signal.SIGHUP,)
_SIGNALS = (signal.SIGINT, signal.SIGTERM, *_HANG_UP)
_FORCE_AFTER = 10.0  # seconds of closing, after which one more signal ends the process as it is


@contextmanager
def stopped_by_signals() -> Iterator[threading.Event]:
    """The first signal interrupts the block, unless it is already stopping. A second does no harm."""
    stop = threading.Event()
    first: float | None = None

    def on_signal(number: int, _: object) -> None:
        nonlocal first
        if first is None:
            first = time.monotonic()
            if not stop.is_set():
                raise KeyboardInterrupt
        elif time.monotonic() - first > _FORCE_AFTER:
            os.write(2, b"Ended before the device was closed. The card may need `tt-smi -r`.\n")
            os._exit(128 + number)

    for number in _SIGNALS:
        signal.signal(number, on_signal)
    try:
        with suppress(KeyboardInterrupt):
            yield stop
    finally:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)  # the interpreter drops Python's handlers as it exits
