"""Which of the curves that were sent a trajectory controller is playing, and where in it.

A message can be late or lost, and speed scaling slows the controller's cursor. So every curve that may be playing is
kept until a report rules it out. Times are integer nanoseconds on the node's clock.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tt_policy_nodes.control.curve import SECOND, Curve, still

ON_CURVE = 2e-4  # the controller computes what we do, so only rounding and the jitter of stamps may differ
SLOWEST = 0.02  # a speed scaling factor below this counts as standing still
_JITTER = 12_000_000  # between a report's stamp and its cycle
_EXACT, _INEXACT = 1e-10, 1e-7  # a curve that fits exactly rules out one that does not
_LOST_AFTER = 3 * SECOND // 10
_MOST_CURVES = 4


@dataclass(frozen=True)
class Report:
    """What the controller commanded at one time."""

    time: int
    positions: np.ndarray
    velocities: np.ndarray | None  # of its curve, before speed scaling
    scaling: float

    @property
    def is_still(self) -> bool:
        return self.velocities is None or not self.velocities.any()


@dataclass
class _Sent:
    curve: Curve
    sent: int
    doubt: int  # about the time of its arrival
    time: int  # of the last report, or of sending
    lag: float = 0.0  # by which scaling has held the cursor back until `time`
    slack: float = 0.0  # how wrong that may be
    shift: int = 0  # how wrong it is, by the last report
    fits: bool = True
    missed: int = 0  # for how long after sending it was seen not to be playing

    def cursor(self, time: int, scaling: float) -> int:
        return self.time - round(self.lag) + self.shift + round(scaling * (time - self.time))


class Playback:
    def __init__(self) -> None:
        self.scaling = 1.0
        self.delay = 0  # the longest that a message was seen to take lately
        self.gap: np.ndarray | None = None  # between a report that fitted no curve and the newest one
        self.has_lost_message = False
        self._curves: list[_Sent] = []  # oldest first

    @property
    def is_known(self) -> bool:
        return bool(self._curves)

    def rest_at(self, position: np.ndarray, time: int) -> None:
        self._curves = [_Sent(still(time, position), time, 0, time)]
        self.gap, self.has_lost_message = None, False

    def add(self, curve: Curve, now: int, lead: int, keep: int = _MOST_CURVES - 1) -> None:
        """`curve` has been sent. The newest `keep` of those that fit stay possible."""
        fitting = [each for each in self._curves if each.fits]
        self._curves = [*fitting[max(len(fitting) - keep, 0) :], _Sent(curve, now, lead, now)]
        self.delay, self.has_lost_message = round(0.995 * self.delay), False

    def find(self, curve: Curve, report: Report) -> None:
        """After a step of a clock, the controller may still be playing `curve`, at another time than we thought."""
        middle, half = int(curve.times[0] + curve.times[-1]) // 2, int(curve.times[-1] - curve.times[0]) // 2
        sought = _Sent(curve, middle, 0, middle, slack=half + 1)
        if not report.is_still and report.scaling == 1 and _locate(sought, report):
            self._curves = [_Sent(curve.retimed(middle + sought.shift, report.time, 1), report.time, 0, report.time)]

    def forget(self) -> None:
        self._curves = []

    def drop_unseen(self) -> None:
        """Take messages that have not shown by now for lost."""
        self._curves = [each for each in self._curves if each.fits]

    def believed(self, now: int) -> Curve | None:
        """The likeliest motion from now on, in real time."""
        return next((self._in_real_time(each, now) for each in reversed(self._curves) if each.fits), None)

    def certain(self, now: int, lead: int) -> Curve | None:
        """The same, if no message that is late or lost could make a difference before `now + lead`."""
        if not all(each.fits for each in self._curves):
            return None
        curves = [self._in_real_time(each, now) for each in self._curves]
        if len(curves) > 1:
            times = now + np.arange(5) * lead // 4
            if np.ptp([curve.sample(times)[0] for curve in curves], axis=0).max() > ON_CURVE:
                return None
        return curves[-1] if curves else None

    def was_sent_since(self, time: int) -> bool:
        """Whether that holds for every curve that may be playing."""
        return self.is_known and self._curves[0].sent >= time

    def is_over(self) -> bool:
        """Whether, by the last report, every possible curve has come to its last position."""
        return self.is_known and all(each.fits and _is_over(each) for each in self._curves)

    def observe(self, report: Report) -> None:
        before, self.scaling = self.scaling, report.scaling
        judged = [each for each in self._curves if report.time >= each.time]
        for each in judged:
            elapsed = report.time - each.time
            each.lag += (1 - report.scaling) * elapsed
            each.slack = max(each.slack + abs(report.scaling - before) * elapsed, abs(1 - report.scaling) * each.doubt)
            each.time = report.time
        expected = [each.curve.at(each.time - round(each.lag)) for each in judged]
        errors = [np.abs(position - report.positions).max() for position, _ in expected]
        is_exact = min(errors, default=1.0) < _EXACT
        for each, error, (_, velocity) in zip(judged, errors, expected, strict=True):
            if error < _INEXACT and not each.shift and _has_velocity(report, velocity):
                each.fits = True
            else:
                each.fits = (bool(each.slack) or not is_exact or error < _INEXACT) and _locate(each, report)
        if not judged:
            return
        if not any(each.fits for each in judged):
            self.gap = report.positions - judged[-1].curve.at(judged[-1].time - round(judged[-1].lag))[0]
            self._curves = []
            return
        self._sort_out(report.time)

    def _sort_out(self, time: int) -> None:
        # Messages come in order, so one that is older than a fitting one, and does not fit, is gone for good.
        newest = max(index for index, each in enumerate(self._curves) if each.fits)
        playing, awaited = self._curves[newest], self._curves[newest + 1 :]
        if playing.missed:
            self.delay, playing.missed = max(self.delay, time - playing.sent), 0
        for each in awaited:
            each.missed = time - each.sent
        self.has_lost_message |= any(each.missed > _LOST_AFTER for each in awaited)
        awaited = [each for each in awaited if each.missed <= _LOST_AFTER]
        self._curves = [each for each in self._curves[: newest + 1] if each.fits] + awaited

    def _in_real_time(self, sent: _Sent, now: int) -> Curve:
        cursor = sent.cursor(now, self.scaling)
        if self.scaling < SLOWEST:
            return still(now, sent.curve.at(cursor)[0])
        return sent.curve if (cursor, self.scaling) == (now, 1) else sent.curve.retimed(cursor, now, self.scaling)


def _is_over(sent: _Sent) -> bool:
    curve = sent.curve
    first = max(int(np.searchsorted(curve.times, sent.cursor(sent.time, 1), side="right")) - 1, 0)
    return not curve.slopes[first:].any() and bool((curve.values[first:] == curve.values[-1]).all())


def _has_velocity(report: Report, velocity: np.ndarray) -> bool:
    return report.velocities is None or (np.abs(report.velocities - velocity) - 0.1 * np.abs(velocity)).max() <= 0.02


def _locate(sent: _Sent, report: Report) -> bool:
    """Look for the report on the curve, near where the cursor should be."""
    curve, expected, reach = sent.curve, sent.time - round(sent.lag), round(sent.slack) + _JITTER

    def refined(cursor: int) -> int | None:
        for attempt in range(5):
            position, velocity = curve.at(cursor)
            error, square = report.positions - position, velocity @ velocity
            if attempt == 4 or np.abs(error).max() < _INEXACT or square < 1e-12:
                break
            cursor = min(max(cursor + round(error @ velocity / square * SECOND), expected - reach), expected + reach)
        return cursor if np.abs(error).max() <= ON_CURVE and _has_velocity(report, velocity) else None

    if (cursor := refined(expected + sent.shift)) is None:
        times = expected + np.arange(-32, 33) * reach // 32
        positions, velocities = curve.sample(times)
        distance = np.abs(positions - report.positions).max(axis=1)
        if report.velocities is not None:
            distance += 0.01 * np.abs(velocities - report.velocities).max(axis=1)
        cursor = refined(int(times[distance.argmin()]))
    if cursor is not None and sent.slack:  # without scaling the cursor is the time, and a shift is the stamp's jitter
        sent.shift = cursor - expected
    return cursor is not None
