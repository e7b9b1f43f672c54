"""A process's device, which is open while a node needs it. Models are loaded on the main thread alone: a card's
driver must start there, and only there can a signal interrupt a load."""

from __future__ import annotations

import gc
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from queue import Empty, SimpleQueue

from tt_policy_nodes.device import Device
from tt_policy_nodes.device.watchdog import WATCHDOG_MARGIN, Watchdog
from tt_policy_nodes.errors import PolicyNodesError
from tt_policy_nodes.ros.deployment import InProcess
from tt_policy_nodes.ros.host import LiveHost


class Loader:
    def __init__(self, hosts: Sequence[LiveHost], deployment: InProcess, stop: threading.Event) -> None:
        self._hosts, self._deployment, self._stop = hosts, deployment, stop
        self._device: Device | None = None
        self._opened = ExitStack()
        self._watchdog = Watchdog()
        self._jobs: SimpleQueue[tuple[Callable[[], None], SimpleQueue[Exception | None]]] = SimpleQueue()
        self.users: set[LiveHost] = set()  # the hosts whose nodes are loaded

    def open(self) -> Device:
        if self._device is None:
            self._watchdog = self._opened.enter_context(closing(Watchdog()))
            self._device = self._opened.enter_context(self._deployment.device(self._hosts))
            # The garbage collector would stop every thread for many ticks to scan the imports' objects, so it is told
            # to skip all that exists now. The models come after that, so that a replaced one is still freed.
            gc.collect()  # a node that was cleaned up must not be kept for ever
            gc.freeze()
            self._opened.callback(gc.unfreeze)  # or ttnn reports every tensor as leaked at exit
        return self._device

    def watch(self) -> None:
        """From now on, end the process if a call hangs while it holds the interpreter."""
        if self.users and (timeout := self.open().device_timeout):
            self._watchdog.start(timeout + WATCHDOG_MARGIN)

    def leave(self, host: LiveHost) -> None:
        self.users.discard(host)
        if not self.users:
            self._deployment.is_running = False  # so a temporary server does not wait for this client's return
            self.close()

    def close(self) -> None:
        self._device = None
        self._opened.close()

    def on_main_thread(self, job: Callable[[], None]) -> None:
        """From a node's thread: wait until `run_jobs` has run `job`, and raise what it raised."""
        outcome: SimpleQueue[Exception | None] = SimpleQueue()
        self._jobs.put((job, outcome))
        while not self._stop.is_set():
            with suppress(Empty):
                if error := outcome.get(timeout=0.1):
                    raise error
                return
        raise PolicyNodesError("The process is ending.")

    def run_jobs(self) -> None:
        while not self._jobs.empty():
            job, outcome = self._jobs.get()
            try:
                job()
                outcome.put(None)
            except Exception as error:
                outcome.put(error)
            self._deployment.is_running = bool(self.users)
