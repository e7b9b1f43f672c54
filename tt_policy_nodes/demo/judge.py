"""When an arm's episode ends: its goal has held for a while, or its time is up."""

from __future__ import annotations


class Judge:
    def __init__(self, rate: float, dwell: float, time_limit: float) -> None:
        """It is shown `rate` steps a second."""
        self._rate = rate
        self._needed, self._most = max(1, round(dwell * rate)), round(time_limit * rate)
        self._steps = self._held = 0

    def step(self, is_at_goal: bool) -> None:
        self._steps += 1
        self._held = self._held + 1 if is_at_goal else 0

    @property
    def success(self) -> bool:
        return self._held >= self._needed

    @property
    def has_ended(self) -> bool:
        return self.success or self._steps >= self._most

    @property
    def seconds(self) -> float:
        """Until the goal was reached for good, or else until now."""
        return (self._steps - self._held if self.success else self._steps) / self._rate
