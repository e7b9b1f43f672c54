"""Whether reported joint positions can be those of one real robot. Times are integer nanoseconds."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tt_policy_nodes.control.curve import SECOND

# A joint that suddenly changes by more than this distance plus this speed has leapt.
_SLACK, _TOP_SPEED = 0.05, 8.0
_SPIKE, _SPIKES = 0.02, 3  # a lone sample this far from both neighbours; so many in a second are not the robot's
_AFTER_ONE, _AFTER_TWO = 3 * SECOND // 20, 2 * SECOND  # how long one leap, or a repeated one, is held against a joint


class Steadiness:
    def __init__(self, firm: Iterable[str]) -> None:
        """Only the `firm` joints cannot leap. A gripper may report no more than open or closed."""
        self.wrapping: set[str] = set()  # joints whose reports have jumped by a whole turn
        self._firm = set(firm)
        self._last: dict[str, tuple[int, float, float]] = {}  # a stamp, its value and the value before
        self._leaps: dict[str, tuple[int, float]] = {}  # when, and how far
        self._spikes: dict[str, list[int]] = {}  # when
        self._problem, self._until = "", 0

    def add(self, joint: str, value: float, stamp: int, now: int) -> None:
        then, last, before = self._last.get(joint, (stamp, value, value))
        self._last[joint] = stamp, value, last
        if abs(change := value - last) <= _SPIKE:
            return
        reach = _SLACK + _TOP_SPEED * abs(stamp - then) / SECOND
        is_firm = joint in self._firm
        if abs(abs(change) - math.tau) < min(reach, 1.0) and (is_firm or abs(value + last) < 1):
            self.wrapping.add(joint)
            return
        # A joint may shake, but not to exactly zero, which is what joint_state_publisher sends.
        if abs(value - before) < abs(change) / 4 and (0 in (last, value) or abs(change) > reach):
            self._on_spike(joint, last, value, now)
        momentum = max((last - before) * math.copysign(2, change), 0)  # a wheel may turn at any speed
        if is_firm and abs(change) > reach + momentum:
            self._on_leap(joint, last, value, now)

    def problem(self, now: int) -> str | None:
        return self._problem if now < self._until else None

    def clear(self) -> None:
        self._last, self._leaps, self._spikes, self._until = {}, {}, {}, 0

    def _on_spike(self, joint: str, spike: float, value: float, now: int) -> None:
        self._spikes[joint] = times = [*(time for time in self._spikes.get(joint, ()) if now - time < SECOND), now]
        if len(times) >= (_SPIKES if joint in self._firm else 2 * _SPIKES):
            self._on_two_values(joint, spike, value, now)

    def _on_leap(self, joint: str, last: float, value: float, now: int) -> None:
        when, earlier = self._leaps.get(joint, (now, 0.0))
        self._leaps[joint] = now, value - last
        if earlier * (value - last) < 0 and now - when < _AFTER_TWO:
            self._on_two_values(joint, last, value, now)
        elif now + _AFTER_ONE > self._until:
            self._problem, self._until = f"{joint} has leapt from {last:.3g} to {value:.3g}.", now + _AFTER_ONE

    def _on_two_values(self, joint: str, first: float, second: float, now: int) -> None:
        low, high = sorted((first, second))
        self._problem = f"{joint} is reported both at {low:.3g} and at {high:.3g}. Is there a second publisher?"
        self._until = now + _AFTER_TWO
