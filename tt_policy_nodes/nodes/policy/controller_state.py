"""A trajectory controller's `controller_state` topic. It comes each cycle, so only the newest message is decoded."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tt_policy_nodes.control.playback import Report
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import SECOND, Encoded, Message, nanoseconds
from tt_policy_nodes.messages.control import CONTROLLER_STATE
from tt_policy_nodes.messages.controller_state import read_state
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host

_SILENCE = SECOND // 4  # or three periods, if that is longer
_SLACK = SECOND // 100


class ControllerState:
    def __init__(self, host: Host, topic: str, joints: Sequence[str]) -> None:
        self._host, self._topic, self._joints = host, topic, joints
        self._subscription = host.subscribe(topic, CONTROLLER_STATE, Qos("best_effort"), self._take, lazy=True)
        self._is_offered = False  # it has been heard, or has a publisher
        self._is_foreign = False  # its messages cannot be decoded
        self._tells_scaling = False
        self.arrival: int | None = None  # of the newest usable message
        self._unread: Encoded | None = None
        self._received: int | None = None
        self._period = 0.0

    @property
    def exists(self) -> bool:
        return self._is_offered and not self._is_foreign

    def look_for_publisher(self) -> None:
        """An inactive controller has one, and sends nothing."""
        self._is_offered = self._is_offered or bool(self._host.publishers_of(self._topic))

    def read(self) -> Report | None:
        """The newest report, once. Its time is on the controller's clock."""
        encoded, self._unread = self._unread, None
        if encoded is None or self._received is None:
            return None
        message = None
        try:
            message, factor = read_state(encoded.data)
            report = self._report(message, factor or 0.0, self._received)
        except InputError as error:
            self._is_foreign = message is None and (self._is_foreign or self.arrival is None)
            self._host.drop(self._subscription, error)
            return None
        self.arrival, self._is_foreign = self._received, False
        return report

    def is_fresh(self, now: int) -> bool:
        """No message is overdue."""
        return self.arrival is not None and now - self.arrival <= 1.5 * self._period + _SLACK

    def silence(self, now: int) -> str | None:
        if self.arrival is not None and now - self.arrival <= max(_SILENCE, 3 * self._period):
            return None
        subscription = self._subscription
        if subscription.dropped and (self._received or 0) > (self.arrival or 0):
            return f"its messages on {subscription.topic} are dropped: {subscription.last_error}"
        return f"it is silent on {subscription.topic}. Is it active?"

    def forget_time(self) -> None:
        self.arrival = self._received = self._unread = None

    def _take(self, message: Encoded) -> None:
        now = self._host.now()
        if self._received is not None and (interval := min(now - self._received, _SILENCE)) > 0:
            # One gap must not pass for a slow rate.
            self._period += 0.1 * (min(interval, 3 * self._period) - self._period) if self._period else interval
        self._unread, self._received, self._is_offered = message, now, True

    def _report(self, message: Message, scaling: float, arrival: int) -> Report:
        names, positions, velocities = message.joint_names, message.positions, message.velocities
        if missing := [joint for joint in self._joints if joint not in names]:
            raise InputError(f"The controller has no joint {missing[0]}, only {', '.join(names)}.")
        if len(positions) != len(names) or not np.isfinite(positions).all():
            raise InputError("The reference does not hold a finite position for each joint.")
        if not 0 <= scaling < math.inf:
            raise InputError(f"The speed scaling factor is {scaling}.")
        # The field is older than the controller's speed scaling, and the releases between leave it at zero.
        self._tells_scaling |= scaling > 0
        scaling = scaling if self._tells_scaling else 1.0
        order = [names.index(joint) for joint in self._joints]
        has_velocities = len(velocities) == len(names) and np.isfinite(velocities).all()
        time = nanoseconds(message.header.stamp) or arrival
        return Report(time, positions[order], velocities[order] if has_velocities else None, scaling)
