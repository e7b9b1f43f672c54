"""The way out of a call that hangs while it holds the interpreter's lock, when no Python code can run."""

from __future__ import annotations

import faulthandler
import threading

WATCHDOG_MARGIN = 5.0  # seconds beyond device_timeout, so that the orderly way out comes first
_BEAT = 1.0  # seconds


class Watchdog:
    def __init__(self) -> None:
        self._closed = threading.Event()
        self._thread: threading.Thread | None = None

    def start(self, timeout: float) -> None:
        """If no thread gets to run for `timeout` seconds, print where each stands and exit with status 1."""

        def beat() -> None:
            faulthandler.dump_traceback_later(timeout, exit=True, file=2)
            while not self._closed.wait(_BEAT):
                faulthandler.dump_traceback_later(timeout, exit=True, file=2)
            faulthandler.cancel_dump_traceback_later()

        if self._thread is None:
            self._thread = threading.Thread(target=beat, name="watchdog", daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread and self._thread.is_alive():
            self._thread.join()
