"""The timeline's curves, sent to a trajectory controller so that its command never steps."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from tt_policy_nodes.control.curve import Curve, chained, side_by_side
from tt_policy_nodes.control.following import LAG, earliness
from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.limits import Limits, concatenated
from tt_policy_nodes.control.playback import SLOWEST
from tt_policy_nodes.control.splicing import bridged
from tt_policy_nodes.control.stopping import approach, glide_time
from tt_policy_nodes.control.timeline import Timeline
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy.inputs import RobotInputs
from tt_policy_nodes.nodes.policy.routes import Output, Stop
from tt_policy_nodes.nodes.policy.trajectory_hold import TrajectoryHold
from tt_policy_nodes.nodes.policy.trajectory_link import TrajectoryLink

_LAST_TRY = 3 * SECOND  # after a release, when the controller may be somebody else's
# A joint that follows is within this gap of its command, or in this time closes this share of it.
_STALL_GAP, _STALL_TIME, _CLOSING = 0.001, 70_000_000, 0.15
_SAG = 0.05  # a gap that a joint may keep under its load, while the others move


class TrajectoryOutput(Output):
    def __init__(
        self, host: Host, topic: str, groups: Sequence[Group], timeline: Timeline, inputs: RobotInputs
    ) -> None:
        super().__init__(host, groups, timeline, inputs)
        self.link = TrajectoryLink(host, topic, groups)
        ends = accumulate((len(group.columns) for group in groups), initial=0)
        self._columns = {group.name: slice(*pair) for group, pair in zip(groups, pairwise(ends), strict=True)}
        self._hold: TrajectoryHold | None = None
        self._released: int | None = 0
        self._is_moving = False
        self._planned: Curve | None = None  # the last motion that was sent
        self._former: np.ndarray | None = None  # our last command, after the robot has left it
        self._joins_from = 0  # without reports: before this, the controller is finding its own way to our curve
        self._stall: np.ndarray | None = None  # how far the joints were from it, if that was too far
        self._standing: np.ndarray | None = None  # where the robot stood, unless it has been seen to move since
        self._moved = 0  # when the robot was last seen not to stall
        self._lead = 0  # of the message that is being prepared
        self._playing: Curve | None = None  # likewise

    @property
    def is_settled(self) -> bool:
        return self._hold is None

    @property
    def has_finished(self) -> bool:
        """Speed scaling can make the controller end later than the timeline."""
        link = self.link
        return not link.is_watched or link.playback.is_over()

    def look_at_graph(self) -> None:
        if self.link.state and not self._is_moving:  # an active one is heard anyway
            self.link.state.look_for_publisher()

    def warnings(self) -> list[str]:
        publisher = self.link.publisher
        return [] if publisher.has_subscribers() else [f"No controller listens on {publisher.topic}."]

    def poll(self, now: int) -> None:
        link = self.link
        is_idle = not self._is_moving and (self._hold is None or not link.playback.is_known)
        link.poll(may_shift_clock=is_idle)
        if not link.is_watched:
            if not self._settings.open_loop and (stamps := self._inputs.last_stamp(self.groups[0].name)):
                link.skew.add(*stamps)
                if is_idle:
                    link.skew.settle()
        elif is_idle and self._hold is None and link.report is not None:
            if link.is_resting:
                link.playback.rest_at(link.report.positions, link.report.time)
            else:
                link.playback.forget()

    def problem(self, now: int) -> str | None:
        link, playback = self.link, self.link.playback
        if self._is_moving and (step := link.skew.step()):
            return f"The robot's clock has got {step / SECOND:.2f} s ahead of the node's."
        if link.state is None or not link.is_watched:
            return None
        name = f"The controller of {', '.join(link.joints)}"
        if silence := link.state.silence(now):
            return f"{name} cannot be followed: {silence}"
        if playback.scaling < SLOWEST:
            return f"{name} is paused: its speed scaling is {playback.scaling:g}."
        if self._is_moving and playback.gap is not None:
            worst = int(np.abs(playback.gap).argmax())
            return (
                f"The controller has left our trajectory: {link.joints[worst]} is {abs(playback.gap[worst]):.3g} from "
                "it. Was it restarted or slowed, did it abort, or does something else command it?"
            )
        if self._is_moving and playback.has_lost_message:
            return f"{name} has not taken the last trajectory. It was lost or refused: see the controller's log."
        if not self._is_moving and self._hold is None and link.report is not None and not link.report.is_still:
            return f"{name} is playing somebody else's trajectory."
        return None

    def command(self, group: Group, now: int) -> np.ndarray | None:
        link, columns = self.link, self._columns[group.name]
        if link.is_watched:
            return None if link.report is None else link.report.positions[columns]
        curve = link.playback.believed(now)
        return None if curve is None else curve.at(now)[0][columns]

    def stall(self, group: Group) -> np.ndarray | None:
        if self._stall is None or not self._is_moving:
            return None
        gaps = self._stall[self._columns[group.name]]
        return gaps if gaps.max() == self._stall.max() else None

    def displace(self, group: Group, position: np.ndarray, now: int) -> None:
        if not self.link.is_watched and (curve := self.link.playback.believed(now)) is not None:
            place = curve.values[-1].copy()
            self._former = curve.values[-1] if self._former is None else self._former
            place[self._columns[group.name]] = position
            self.link.playback.rest_at(place, now)

    def give_way(self, group: Group, position: np.ndarray, now: int) -> None:
        if not self.link.is_watched:
            self.displace(group, position, now)
        elif self._hold is None:
            self.stop(Stop(now, yields=True), now)

    def prepare(self, now: int, lead: int) -> dict[str, Curve] | None:
        """What each group does if nothing is sent, for the timeline to depart from. None while that is in doubt."""
        link = self.link
        if now - link.skew.behind < self._joins_from or (link.is_watched and link.fresh_report(now) is None):
            return None
        self._lead, self._playing = lead, link.playback.certain(now, lead)
        if self._playing is None:
            return None if link.is_watched or self._is_moving else {}
        return {name: self._playing.columns(columns) for name, columns in self._columns.items()}

    def approach_time(self, rest: dict[str, np.ndarray], now: int) -> int:
        """What the controller needs to get to where a motion from `rest` begins, wherever it may be."""
        if self._settings.open_loop:
            return 0
        limits, place = self._limits(), np.concatenate([rest[group.name] for group in self.groups])
        places = [place]
        if not self.link.is_watched:
            places += [self._measured(now, place), place if self._former is None else self._former]
        distance = np.nanmax(np.abs(np.array(places) - np.clip(place, limits.low, limits.high)), axis=0)
        return round(glide_time(distance, limits) / min(self.link.playback.scaling, 1))

    def play(self, now: int, is_start: bool) -> None:
        link, lead, playing = self.link, self._lead, self._playing
        wanted = side_by_side([self._timeline.curves[group.name] for group in self.groups])
        self._is_moving, self._released, self._former, self._stall = True, None, None, None
        if link.is_watched or self._settings.open_loop:
            sent = link.splice(playing or wanted, wanted, now, lead)
            link.playback.add(sent, now, lead, keep=int(link.is_watched))
            self._planned = link.playback.believed(now)
        elif is_start or playing is None:
            link.send(wanted, now)
            link.playback.add(wanted, now, lead, keep=0)
            self._moved = self._joins_from = int(wanted.times[0])
            self._planned, self._standing = wanted, wanted.values[0]
        else:
            self._join_unwatched(playing, wanted, now)

    def tick(self, now: int) -> None:
        if self._hold is None:
            return
        if self._released is not None and now - self._released > _LAST_TRY:
            self._hold = None
            self.link.playback.forget()
        elif self._hold.advance(now):
            self._hold = None

    def finish(self, now: int) -> None:
        self._is_moving = False
        if not self.link.is_watched and self._planned is not None:
            self.link.playback.rest_at(self._planned.values[-1], now)

    def stop(self, stop: Stop, now: int) -> None:
        link, limits = self.link, self._limits()
        planned = link.playback.believed(stop.reached) or self._planned
        self._is_moving, self._joins_from = False, 0
        if planned is None:
            return
        if self._settings.open_loop:  # nothing can be seen, and nothing is lost
            position, velocity = planned.at(stop.reached)
            goal, length = approach(position, velocity, position[None], limits)
            link.send_point(goal, length)
            link.playback.rest_at(goal, now)
            return
        if stop.lost_time:
            link.playback.forget()
        self._hold = TrajectoryHold(link, limits, self._timeline.step, self._measured, planned, stop, now)
        if self._standing is not None and np.isnan(self._measured(now, self._standing)).all():
            self._hold.places.append(self._standing)
        self.tick(now)

    def lose_time(self, reached: int, now: int) -> None:
        link = self.link
        link.forget_time()
        self._released = None if self._released is None else self._released + now - reached
        if self._hold is not None:
            self._hold.lose_time(reached, now)
        if self._is_moving:
            return  # `stop` follows
        if not link.is_watched and (curve := link.playback.believed(reached)) is not None:
            link.playback.rest_at(curve.values[-1], now)
        else:
            link.playback.forget()

    def flush(self, now: int) -> None:
        if self._hold is not None:
            self._hold.advance(now, is_urgent=True)

    def release(self, now: int) -> None:
        self._released = now

    def let_go(self, now: int) -> None:
        if self.link.playback.gap is None:  # else another trajectory has already replaced ours
            if self._is_moving:
                self.stop(Stop(now), now)
            self.flush(now)
        self._is_moving, self._hold, self._former, self._joins_from = False, None, None, 0
        self.link.playback.forget()
        self.release(now)

    def _limits(self) -> Limits:
        return concatenated(self._timeline.limits[group.name] for group in self.groups)

    def _measured(self, now: int, near: np.ndarray, before: int = 0) -> np.ndarray:
        return np.concatenate([self._supervised(it, now, near[self._columns[it.name]], before) for it in self.groups])

    def _join_unwatched(self, playing: Curve, wanted: Curve, now: int) -> None:
        """A splice steps unless the controller is on our curve, and only the robot's moving towards it shows that.
        In doubt, the controller finds its own way to a later knot."""
        link, cursor = self.link, now + self.link.skew.ahead
        position = playing.at(cursor)[0]
        measured = self._measured(now, position)
        moved = measured - self._measured(now, position, _STALL_TIME)
        gaps, travel = np.nan_to_num(position - measured), np.abs(position - playing.at(cursor - _STALL_TIME)[0])
        worst = int(np.abs(gaps).argmax())
        gap, places = abs(gaps[worst]), np.array([position, position - gaps])
        is_following = gap < _STALL_GAP or not moved[worst] * np.sign(gaps[worst]) <= _CLOSING * gap
        if not is_following and (early := earliness(playing, cursor, measured, moved, _STALL_TIME)):
            link.skew.saw_early(early)  # this splice is too short for that, and the next chunk's will not be
            return
        if not is_following or travel.max() > _STALL_GAP:
            self._standing = None if is_following else places[1]
        if not is_following and (sent := bridged(wanted, places, now + self._lead, self._limits().speed)):
            link.send(sent, now)
            self._planned, self._joins_from = chained(playing.between(now - 1, now), sent), int(sent.times[0])
        elif is_following or (gap < _SAG and (np.abs(moved) > 0.5 * travel.max()).any()):
            self._planned, self._moved = link.splice(playing, wanted, now, self._lead), now
            self._joins_from = int(self._planned.times[0])  # the robot's clock may turn out to be further behind
        else:  # nothing is sent. A robot with a long dead time will have moved by the next chunk
            self._stall = np.abs(gaps) if now - self._moved > LAG + _STALL_TIME else None
            return
        link.playback.add(self._planned, now, self._lead, keep=0)
