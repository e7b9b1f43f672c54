"""How the robot's clock stands against the node's, from the stamps that arrive. Times are integer nanoseconds."""

from __future__ import annotations

from collections import deque

from tt_policy_nodes.control.curve import SECOND

_WINDOW = SECOND // 2
_AHEAD = SECOND // 50  # stamps that lead their arrival by less may be on our own clock
_STEP = SECOND // 10


class ClockSkew:
    def __init__(self) -> None:
        self.offset = 0  # added to our stamps. It stays as it is during a motion, or the curves would not meet
        self._samples: deque[tuple[int, int]] = deque(maxlen=200)  # an arrival, and its stamp's lead on it
        self._unstamped = 0  # a further lead of the controller's clock, which only its motion shows

    def add(self, stamp: int, arrival: int) -> None:
        self._samples.append((arrival, stamp - arrival))
        while self._samples[0][0] < arrival - _WINDOW:
            self._samples.popleft()

    def clear(self) -> None:
        self._samples.clear()
        self._unstamped = 0

    def saw_early(self, early: int) -> None:
        """The robot plays our curve this much sooner than `ahead` explains: another clock stamps its joints."""
        self._unstamped += early

    def settle(self, longest_delay: int | None = None) -> None:
        """Choose the offset, at rest. Old stamps show a clock that is behind only if their delay has a bound."""
        skew = max(self._leads(), default=0)
        behind = 0 if longest_delay is None else min(skew + longest_delay, 0)
        self.offset = skew if skew > _AHEAD else behind

    @property
    def ahead(self) -> int:
        """How much later than we think the controller's time may be."""
        return max(max(self._leads(), default=self.offset) - self.offset, 0)

    @property
    def behind(self) -> int:
        """How much earlier."""
        return min(max(self.offset - min(self._leads(), default=self.offset), 0), SECOND)

    def step(self) -> int:
        """By how much the robot's clock has got ahead since `settle`, if that is too much to allow for."""
        drift = self._samples[-1][1] + self._unstamped - self.offset if self._samples else 0
        return drift if drift > _STEP else 0

    def _leads(self) -> list[int]:
        return [lead + self._unstamped for _, lead in self._samples]
