"""What becomes of a tick that finds the last plan still running. Times are in nanoseconds of the node's clock."""

from __future__ import annotations

from collections import deque
from statistics import median
from typing import Generic, TypeVar

T = TypeVar("T")


class TickBacklog(Generic[T]):
    """Where plans usually fit the period, the tick waits for that plan, so a short stall loses none.

    On a slower back end it is skipped: each plan would start from an old tick, and leave a policy no time.
    """

    def __init__(self, period: int) -> None:
        self.skipped = 0
        self._period = period
        self._durations: deque[int] = deque(maxlen=15)
        self._waiting: tuple[T, int] | None = None

    def defer(self, tick: T, now: int) -> None:
        """Queue or skip a tick. The caller has dropped any earlier one."""
        if self._durations and median(self._durations) < self._period:
            self._waiting = tick, now
        else:
            self.skipped += 1

    def drop(self) -> None:
        """Skip the tick that waits, if one does."""
        self.skipped += self._waiting is not None
        self._waiting = None

    def finished(self, asked: int, now: int) -> T | None:
        """A plan has ended. Gives the tick to plan for at once."""
        self._durations.append(now - asked)
        if self._waiting is None or now - self._waiting[1] >= self._period:
            self.drop()
            return None
        (tick, _), self._waiting = self._waiting, None
        return tick
