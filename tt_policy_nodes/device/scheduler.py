"""The one thread that talks to the device, and the order in which it serves jobs."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tt_policy_nodes.errors import DeviceError

T = TypeVar("T")


@dataclass
class _Job:
    stages: Iterator[None]  # each `next` runs one stage
    future: Future[Any] = field(default_factory=Future)


class Scheduler:
    """Two queues, each served in order, one stage at a time.

    An urgent job overtakes an ordinary one at its next stage border and then runs to its end. After it, a waiting
    ordinary job gets one stage, so neither kind starves. An exclusive job runs only between whole jobs.
    """

    def __init__(self) -> None:
        self._urgent: deque[_Job] = deque()
        self._ordinary: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._last_words: Callable[[], None] | None = None
        # A daemon, because Python joins other threads before `atexit` can ask this one to stop.
        self._thread = threading.Thread(target=self._serve, name="device", daemon=True)
        self._thread.start()

    def submit(self, stages: Generator[None, None, T], urgent: bool) -> Future[T]:
        job = _Job(stages)
        with self._changed:
            if self._last_words is not None:
                raise DeviceError("The device is closed.")
            (self._urgent if urgent else self._ordinary).append(job)
            self._changed.notify()
        return job.future

    def exclusive(self, work: Callable[[], T]) -> T:
        """As one ordinary stage it comes after earlier ordinary jobs, and urgent jobs are never half done then."""

        def stages() -> Generator[None, None, T]:
            yield from ()
            return work()

        return self.submit(stages(), urgent=False).result()

    def stop(self, last_words: Callable[[], None], timeout: float) -> bool:
        """Fail all jobs after the stage in flight, run `last_words` on the thread, and say whether it ended in time."""
        with self._changed:
            self._last_words = self._last_words or last_words
            self._changed.notify()
        self._thread.join(timeout)
        return not self._thread.is_alive()

    def _serve(self) -> None:
        ordinary_is_due = False
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._urgent or self._ordinary or self._last_words)
                if self._last_words is not None:
                    break
                urgent = bool(self._urgent) and not (ordinary_is_due and self._ordinary)
            finished = self._advance(self._urgent if urgent else self._ordinary)
            ordinary_is_due = urgent and finished and bool(self._ordinary)
        for job in (*self._urgent, *self._ordinary):
            job.future.set_exception(DeviceError("The device was closed."))
        self._urgent.clear()
        self._ordinary.clear()
        self._last_words()

    @staticmethod
    def _advance(queue: deque[_Job]) -> bool:
        try:
            next(queue[0].stages)
        except StopIteration as end:
            queue.popleft().future.set_result(end.value)
        except Exception as error:
            queue.popleft().future.set_exception(error)
        else:
            return False
        return True
