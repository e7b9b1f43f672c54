"""Bringing a trajectory controller to rest, with as many messages as it takes.

Where its curve is known, the hold is spliced onto that. Else the hold is one point, which the controller approaches
from wherever it is, and slowly enough for every place where it may be.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tt_policy_nodes.control.curve import Curve, chained, still
from tt_policy_nodes.control.following import LAG
from tt_policy_nodes.control.limits import Limits
from tt_policy_nodes.control.playback import ON_CURVE, SLOWEST, Report
from tt_policy_nodes.control.stopping import approach, braked
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.policy.routes import Stop
from tt_policy_nodes.nodes.policy.trajectory_link import TrajectoryLink

_LONGEST_WAIT = SECOND // 8  # for a report that tells whether the last chunk has arrived
_REPORT_TIME = SECOND // 20  # in which a message that has arrived shows in a report
_OLDEST_REPORT = 3 * SECOND // 10  # from which the controller's place is still extrapolated
_FEWEST, _MOST = 3, 10  # holds that no report can confirm
_BURST_GAP = SECOND // 40  # between the first of those
_GLANCE, _UNMOVED = SECOND // 15, 0.002  # a joint rests if in this time it moves less than this
_ELSEWHERE = 0.1  # a joint this far from a hold has not just sagged under its load


class TrajectoryHold:
    def __init__(
        self,
        link: TrajectoryLink,
        limits: Limits,
        step: float,
        measured: Callable[[int, np.ndarray, int], np.ndarray],
        planned: Curve,
        stop: Stop,
        now: int,
    ) -> None:
        """`measured` looks back from the newest measurement, and is NaN where that tells nothing. `planned` is the
        motion if no hold arrives, as far as we know."""
        self._link, self._limits, self._step, self._measured = link, limits, step, measured
        self.yields, self._lost_time = stop.yields, stop.lost_time
        self._planned = planned.retimed(stop.reached, now, 1) if stop.lost_time else planned
        self._reached = now if stop.lost_time else stop.reached
        self.began = self._due = self._ends = now
        self._attempts = self._unseen = 0  # all, and those that were sent without a report
        self.places: list[np.ndarray] = []  # where else the controller may be
        self._robot: np.ndarray | None = None  # where a hold that yields goes, however often it is sent
        self._is_blind = False  # the last hold allowed for any place on the planned curve, and so is slow
        self._spliced: int | None = None  # when the first spliced hold was sent
        self.goal: np.ndarray | None = None  # of the last hold, if that was one point

    def advance(self, now: int, is_urgent: bool = False) -> bool:
        """Send a hold if one is due. True once the controller is at rest."""
        link = self._link
        if (report := link.fresh_report(now)) is not None:
            return self._advance_watched(report, now, is_urgent)
        if (
            self._is_blind
            and self._unseen >= _FEWEST
            and np.isfinite(self._leading(now, self._planned.values[0])).all()
        ):
            self._unseen, self._due = 1, now  # a quicker hold can be sent
        is_silent = not link.is_watched or (link.state and link.state.silence(now) and not self._lost_time)
        if now < self._due or not (is_silent or is_urgent or not self._may_wait(now)):
            return False
        if self._unseen < _FEWEST or self.goal is None:
            self._send_unseen(now)
            return False
        # Without reports, a hold is seen when the robot has stopped. One that lags may still be on its way.
        progress = self._progress(now)
        if (progress < -_UNMOVED).any() and self._unseen < _MOST:
            self._send_unseen(now)
        elif not link.is_watched and (now > self._ends + LAG or not (progress > _UNMOVED).any()):
            link.playback.rest_at(self.goal, now)
            return True
        return False

    def lose_time(self, reached: int, now: int) -> None:
        self._planned, self._lost_time, self._spliced = self._planned.retimed(reached, now, 1), True, None
        self._reached, self.began, self._due, self._ends = (
            time + now - reached for time in (self._reached, self.began, self._due, self._ends)
        )

    def _may_wait(self, now: int) -> bool:
        return now - (self._due if self._attempts else self.began) < _LONGEST_WAIT

    def _advance_watched(self, report: Report, now: int, is_urgent: bool) -> bool:
        link, playback = self._link, self._link.playback
        if self.goal is not None and link.is_resting and np.abs(report.positions - self.goal).max() <= ON_CURVE:
            playback.rest_at(report.positions, report.time)
            self.goal, self._due = None, now
        if not (self._attempts or playback.is_known):
            if link.skew.step() and self._may_wait(now) and not is_urgent:
                return False  # the next report gets the clock's new offset
            playback.find(self._planned, report)
        if self._attempts and playback.is_over() and not self.yields:
            return True
        if now < self._due:
            return False
        if self._attempts:
            if self._spliced is not None and playback.was_sent_since(self._spliced) and not self.yields:
                return False  # it has the hold, and is braking
            playback.drop_unseen()
        if (playing := playback.certain(now, link.lead)) is not None and not link.skew.step():
            self._send_spliced(playing, now)
        elif is_urgent or not (playback.is_known and self._may_wait(now)):
            self._send_to_report(report, now)
        return False

    def _send_spliced(self, playing: Curve, now: int) -> None:
        link, lead = self._link, self._link.lead
        if self.yields:
            self._robot = self._measured(now, playing.at(now)[0], 0)
        if link.playback.scaling < SLOWEST:  # it would never get there
            wanted = still(now + lead, playing.at(now)[0])
        else:
            limits = self._limits.slowed(min(link.playback.scaling, 1))
            wanted = braked(playing, now + lead, limits, self._step, self._robot)
        link.playback.add(link.splice(playing, wanted, now, lead), now, lead)
        self.places += [*self._planned.values[self._planned.times > now]]  # if this hold is lost
        self._planned, self._reached = chained(playing.between(now, now + lead), wanted), int(wanted.times[-1])
        self._attempts, self._unseen, self.yields = self._attempts + 1, 0, False
        self._due, self._spliced = now + lead + link.skew.behind + _REPORT_TIME, self._spliced or now

    def _send_to_report(self, report: Report, now: int) -> None:
        velocity = np.zeros_like(report.positions) if report.velocities is None else report.velocities
        since = min(max(now - report.time, 0), _OLDEST_REPORT) + self._link.lead
        ahead = report.positions + velocity * report.scaling * since / SECOND
        goal, length = approach(ahead, velocity, report.positions[None], self._limits)
        self._send_point(goal, length, now)
        self._unseen, self._due = 0, now + self._link.lead + _REPORT_TIME + round(length / max(report.scaling, 0.1))

    def _send_unseen(self, now: int) -> None:
        """It may be playing on, have taken an earlier hold, or have been restarted where the robot is."""
        link, planned, earlier = self._link, self._planned, self.goal
        position, velocity = planned.at(self._reached)
        if self._attempts:
            position, velocity = position if earlier is None else earlier, np.zeros_like(velocity)
        measured = self._measured(now, position, 0)
        behind = max(link.skew.behind, link.was_behind if self._lost_time else 0)
        others = [planned.at(time)[0] for time in (now - behind, now, now + link.lead)]
        others += [*self.places, position, np.where(np.isnan(measured), position, measured)]
        if link.report is not None:
            others.append(link.report.positions)
        if self._lost_time:
            led = self._leading(now, position)
            self._is_blind = not (self._attempts and np.isfinite(led).all())
            others += list(planned.values[planned.times > min(self._reached, now)]) if self._is_blind else [led]
        if self._unseen:
            goes_to_robot = (np.abs(measured - position) > _ELSEWHERE) & (self._lost_time or self._unseen >= _FEWEST)
        else:
            goes_to_robot = np.isfinite(measured) & (self.yields or (link.is_watched and not self._lost_time))
        goal, length = approach(np.where(goes_to_robot, measured, position), velocity, np.array(others), self._limits)
        if earlier is not None and np.array_equal(goal, earlier) and not self._lost_time:
            length = max(length, self._ends - now - link.lead)  # no harder a stop than the first
        self._send_point(goal, length, now)
        self._unseen, self._ends = self._unseen + 1, now + link.lead + length
        self._due = now + _BURST_GAP if self._unseen < _FEWEST else self._ends

    def _send_point(self, goal: np.ndarray, length: int, now: int) -> None:
        self._link.send_point(goal, length)
        self._link.playback.forget()
        self._attempts, self.goal, self._spliced = self._attempts + 1, goal, None

    def _leading(self, now: int, near: np.ndarray) -> np.ndarray:
        """Where the command may be, if the robot lags as much as it may."""
        before, after = (self._measured(now, near, span) for span in (_GLANCE, 0))
        return after + (after - before) * LAG / _GLANCE

    def _progress(self, now: int) -> np.ndarray:
        """By how much each joint has just come nearer to the hold. NaN where it is not measured."""
        assert self.goal is not None
        before, after = (np.abs(self._measured(now, self.goal, span) - self.goal) for span in (_GLANCE, 0))
        return before - after
