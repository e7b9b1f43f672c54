"""The one thread that talks to the device, and the order in which it serves jobs."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, TimeoutError
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tt_policy_nodes.errors import DeviceError

T = TypeVar("T")

_POLL = 0.1  # seconds between a waiting caller's checks of the stage in flight


@dataclass
class _Job:
    stages: Iterator[None]  # each `next` runs one stage
    is_timed: bool
    future: Future[Any] = field(default_factory=Future)


@dataclass
class _Timed:
    what: str  # begins the message if it hangs


def _is_done(future: Future[Any], seconds: float) -> bool:
    try:
        future.exception(seconds)  # far cheaper than `concurrent.futures.wait`
    except TimeoutError:
        return False
    return True


class Scheduler:
    """Two queues, each served in order, one stage at a time.

    An urgent job overtakes an ordinary one at its next stage border and then runs to its end. After it, a waiting
    ordinary job gets one stage, so neither kind starves. An exclusive job runs only between whole jobs.
    """

    def __init__(self, timeout: float | None = None) -> None:
        """`timeout` is the seconds that a stage may take. Exclusive jobs compile, so only `timed` limits them."""
        self.hang: str | None = None  # why nobody waits for the thread any more
        self._timeout = timeout
        self._timed_stage: _Timed | None = None  # a new object for each
        self._urgent: deque[_Job] = deque()
        self._ordinary: deque[_Job] = deque()
        self._changed = threading.Condition()
        self._clean_up: Callable[[], None] | None = None
        # A daemon, because Python joins other threads before `atexit` can ask this one to stop.
        self._thread = threading.Thread(target=self._serve, name="device", daemon=True)
        self._thread.start()

    def submit(self, stages: Generator[None, None, T], urgent: bool, is_timed: bool = True) -> Future[T]:
        job = _Job(stages, is_timed)
        with self._changed:
            if self._clean_up is not None:
                raise DeviceError("The device is closed.")
            (self._urgent if urgent else self._ordinary).append(job)
            self._changed.notify()
        return job.future

    def exclusive(self, work: Callable[[], T]) -> T:
        """As one ordinary stage it comes after earlier ordinary jobs, and urgent jobs are never half done then."""

        def stages() -> Generator[None, None, T]:
            yield from ()
            return work()

        return self.result(self.submit(stages(), urgent=False, is_timed=False))

    @contextmanager
    def timed(self, what: str) -> Iterator[None]:
        """For an exclusive job: the timeout holds within the block."""
        self._timed_stage = _Timed(what)
        try:
            yield
        finally:
            self._timed_stage = None

    def result(self, future: Future[T]) -> T:
        """Wait for a job, but not for a thread that hangs. It counts polls, so a suspended process is no hang."""
        stage, polls = None, 0
        while not _is_done(future, _POLL):
            earlier, stage = stage, self._timed_stage
            polls = polls + 1 if stage is not None and stage is earlier else 0
            if stage and self._timeout and polls * _POLL >= self._timeout:
                self.hang = f"{stage.what} did not return within {self._timeout:g} s (device_timeout)."
            if self.hang:
                raise DeviceError(self.hang)
        return future.result()

    def stop(self, clean_up: Callable[[], None], timeout: float) -> bool:
        """Fail all jobs after the stage in flight, run `clean_up` on the thread, and say whether it ended in time."""
        with self._changed:
            self._clean_up = self._clean_up or clean_up
            self._changed.notify()
        self._thread.join(timeout)
        if is_alive := self._thread.is_alive():
            self.hang = self.hang or "The device does not answer."
        return not is_alive

    def _serve(self) -> None:
        ordinary_is_due = False
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._urgent or self._ordinary or self._clean_up)
                if self._clean_up is not None:
                    break
                urgent = bool(self._urgent) and not (ordinary_is_due and self._ordinary)
            finished = self._advance(self._urgent if urgent else self._ordinary)
            ordinary_is_due = urgent and finished and bool(self._ordinary)
        for job in (*self._urgent, *self._ordinary):
            job.future.set_exception(DeviceError("The device was closed."))
        self._urgent.clear()
        self._ordinary.clear()
        self._clean_up()

    def _advance(self, queue: deque[_Job]) -> bool:
        self._timed_stage = _Timed("A call to the device") if queue[0].is_timed else None
        try:
            next(queue[0].stages)
        except StopIteration as end:
            queue.popleft().future.set_result(end.value)
        except Exception as error:
            queue.popleft().future.set_exception(error)
        else:
            return False
        finally:
            self._timed_stage = None
        return True
