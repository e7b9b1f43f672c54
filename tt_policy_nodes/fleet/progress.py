"""How far a run is: a bar on a terminal, and lines in a log. A long job tells its own share as it goes."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_LOG_PERIOD = 30.0  # seconds between the lines on jobs that are under way
_BAR = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]"

log = logging.getLogger(__name__)

_listener: ContextVar[Callable[[float], None] | None] = ContextVar("listener", default=None)


def report_progress(share: float) -> None:
    """For a worker's `run`: the share of its job that is done, from 0 to 1."""
    if listener := _listener.get():
        listener(share)


@contextmanager
def progress_to(listener: Callable[[float], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class Progress:
    def __init__(self, jobs: int, done: int, noun: str) -> None:
        self._jobs, self._done, self._noun = jobs, done, noun
        self._shares: dict[int, float] = {}  # of the jobs under way, by their places
        self._logged = time.monotonic()
        self._bar = tqdm(total=jobs, initial=done, desc=self._count, bar_format=_BAR, miniters=0, disable=None)

    def advance(self, place: int, share: float) -> None:
        self._shares[place] = share
        work = self._draw()
        if (
            self._bar.disable and 0 < share < 1 and time.monotonic() - self._logged >= _LOG_PERIOD
        ):  # no terminal, as in CI
            self._log(f"{self._count} done, and {work / self._jobs:.0%} of the work.")

    def finish(self, place: int) -> None:
        self._shares.pop(place, None)
        self._done += 1
        self._draw()
        if self._bar.disable:
            self._log(f"{self._count} done.")

    def close(self) -> None:
        self._bar.close()

    @property
    def _count(self) -> str:
        return f"{self._done} of {self._jobs} {self._noun}"

    def _draw(self) -> float:
        work = self._done + sum(self._shares.values())
        self._bar.set_description_str(self._count, refresh=False)
        self._bar.update(min(work, self._jobs) - self._bar.n)
        return work

    def _log(self, line: str) -> None:
        self._logged = time.monotonic()
        log.info("%s", line)
