"""When to ask for the next chunk, and how much of the running one it must keep. Times are in nanoseconds."""

from __future__ import annotations

import math
from collections import deque

from tt_policy_nodes.messages.codec import SECOND

_MARGIN = 1.5  # the next inference may take this much longer than the slowest recent one


class ReplanSchedule:
    def __init__(self, rows: int, fps: float, interval: float, lead: float = 0.0) -> None:
        """`fps` is the rate of the rows, and row 0 is due `lead` rows after its observation."""
        self._lead = lead
        self._rows, self._full_step, self._interval = rows, SECOND / fps, interval * SECOND
        self.pace = 1.0  # below 1 while speed scaling stretches the chunks
        self._delays: deque[int] = deque(maxlen=8)
        self._is_warm = False
        self._asked: int | None = None

    @property
    def horizon(self) -> float:
        return (self._lead + self._rows - 1) * self._step

    @property
    def _step(self) -> float:
        return self._full_step / self.pace

    @property
    def delay(self) -> int:
        """What the next inference is expected to take."""
        return max(self._delays, default=0)

    def asked(self, now: int) -> None:
        self._asked = now

    def answered(self, delay: int) -> None:
        if self._is_warm:  # the first call fills caches, and says nothing of the others
            self._delays.append(delay)
        self._is_warm = True

    def forget_time(self) -> None:
        self._asked = None

    def is_due(self, now: int, end: int | None) -> bool:
        """`end` is that of the running chunk, if there is one."""
        if self._asked is None or now - self._asked >= self._interval / self.pace:
            return True
        reserve = max(_MARGIN * self.delay, self._lead * self._step) + 3 * self._step
        return end is not None and (not self._delays or end - now <= reserve)

    def keeps_up(self, age: int, delay: int) -> bool:
        """Whether a chunk whose observation is `age` old would last until the next, which takes `delay`, arrives."""
        return age + delay + self._step / 2 <= self.horizon

    def overlap(self, now: int, observed: int, origin: int) -> tuple[int, int] | None:
        """How many rows of the chunk that began at `origin` lie before an observation, and how many more will have
        been played when its answer comes. None if none are left."""
        observed = max(observed + round(self._lead * self._step), origin)
        elapsed = round((observed - origin) / self._step)
        frozen = math.ceil(max(now + self.delay - observed, 0) / self._step) + 1
        return (elapsed, min(frozen, self._rows - elapsed)) if elapsed < self._rows else None
