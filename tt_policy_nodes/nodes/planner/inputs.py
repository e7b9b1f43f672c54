"""The node's subscriptions, and whether what has come on them will do for a plan."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import SECOND, Encoded, Message, nanoseconds
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.planner.objects import STAND_IN_SIZE, ObjectFilter
from tt_policy_nodes.nodes.planner.parameters import InputSettings
from tt_policy_nodes.nodes.planner.readers import (
    Tracked,
    read_acceleration,
    read_objects,
    read_odometry,
    read_route,
)
from tt_policy_nodes.planner.scene.builder import Ego, Route

T = TypeVar("T")

LATCHED = Qos(transient_local=True)
MAP_FRAME = "map"


class _Latest(Generic[T]):
    """A topic of which each tick uses the last message. A message is decoded once, and only if a tick uses it."""

    def __init__(self, host: Host, name: str, type_name: str, read: Callable[[Message], T], qos: Qos) -> None:
        self.topic = host.subscribe(f"~/input/{name}", type_name, qos, self._store, lazy=True).topic
        self.stamp = 0  # of the message that was read last
        self.frame = ""
        self._read = read
        self._encoded: Encoded | None = None
        self._value: T | None = None

    @property
    def has_come(self) -> bool:
        return self._encoded is not None

    def value(self) -> T:
        if self._value is None:
            assert self._encoded is not None
            try:
                message = self._encoded.decode()
                self._value = self._read(message)
            except InputError as error:
                raise InputError(f"{self.topic}: {error}") from None
            if header := getattr(message, "header", None):
                self.stamp, self.frame = nanoseconds(header.stamp), header.frame_id
        return self._value

    def read_again(self) -> None:
        self._value = None

    def _store(self, encoded: Encoded) -> None:
        self._encoded, self._value = encoded, None


class Inputs:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._odometry = _Latest(host, "odometry", "nav_msgs/msg/Odometry", read_odometry, Qos())
        self._acceleration = _Latest(
            host, "acceleration", "geometry_msgs/msg/AccelWithCovarianceStamped", read_acceleration, Qos()
        )
        self._objects = _Latest(host, "tracked_objects", autoware.TRACKED_OBJECTS, self._read_objects, Qos())
        self._turn = _Latest(host, "turn_indicators", autoware.TURN_INDICATORS_REPORT, lambda turn: turn.report, Qos())
        self._route = _Latest(host, "route", autoware.LANELET_ROUTE, read_route, LATCHED)
        self._lights: dict[int, tuple[int, Message]] = {}  # stamp and TrafficLightGroup
        self.lights_topic = host.subscribe(
            "~/input/traffic_signals", autoware.TRAFFIC_LIGHT_GROUP_ARRAY, Qos(depth=10), self._on_lights
        ).topic
        self._filter: ObjectFilter | None = None  # the one that was logged last

    def missing(self) -> list[str]:
        """The topics on which nothing has come yet."""
        return [each.topic for each in (*self._poses(), self._acceleration, self._turn) if not each.has_come]

    def ego(self) -> Ego:
        stamp, pose, (vx, vy, yaw_rate) = self._odometry.value()
        return Ego(stamp, pose, (vx, vy), self._acceleration.value(), yaw_rate, self._turn.value())

    def route(self) -> Route:
        return self._route.value()

    def tracked(self) -> Tracked | None:
        return self._objects.value() if self._uses_objects else None

    def too_old(self) -> str | None:
        """Why the odometry or the objects that were read last are not of the present."""
        settings = InputSettings(self._host.parameters)
        limits: list[tuple[_Latest, str, float]] = [(self._odometry, "odometry", settings.odometry_timeout_seconds)]
        if not settings.ignore_neighbors:
            limits.append((self._objects, "objects", settings.objects_timeout_seconds))
        for latest, name, limit in limits:
            age = (self._host.now() - latest.stamp) / SECOND
            if limit and abs(age) > limit:
                when = f"is {age:.2f} s old" if age > 0 else f"is stamped {-age:.2f} s in the future"
                advice = " Check use_sim_time." if not 0 < age < 60 else ""
                return f"The last message on {latest.topic} {when}, and {name}_timeout_seconds is {limit:g}.{advice}"
        return None

    def in_other_frames(self) -> list[str]:
        return [
            f"{latest.topic} is in the frame '{latest.frame}', and is read as if it were in '{MAP_FRAME}'."
            for latest in self._poses()
            if latest.frame.lstrip("/") not in ("", MAP_FRAME)
        ]

    def fresh_lights(self) -> dict[int, Message]:
        """The TrafficLightGroup of each id. Those that have timed out are forgotten."""
        oldest = InputSettings(self._host.parameters).traffic_light_group_msg_timeout_seconds * SECOND
        now = self._host.now()
        self._lights = {key: light for key, light in self._lights.items() if now - light[0] <= oldest}
        return {key: group for key, (_, group) in self._lights.items()}

    def forget_lights(self) -> None:
        self._lights.clear()

    def filter_again(self) -> None:
        self._objects.read_again()

    @property
    def _uses_objects(self) -> bool:
        return not InputSettings(self._host.parameters).ignore_neighbors

    def _poses(self) -> list[_Latest]:
        return [self._odometry, self._objects, self._route] if self._uses_objects else [self._odometry, self._route]

    def _read_objects(self, message: Message) -> Tracked:
        if (wanted := ObjectFilter.of(self._host.parameters)) != self._filter:
            self._filter = wanted
            self._host.log.info(str(wanted))
        tracked = read_objects(message, wanted)
        if tracked.reshaped:
            text = (
                f"{tracked.reshaped} objects that count as pedestrians have no box, and get one of {STAND_IN_SIZE} m."
            )
            self._host.log.warning(text, every=5.0, key="reshaped")
        return tracked

    def _on_lights(self, message: Message) -> None:
        stamp = nanoseconds(message.stamp)
        for group in message.traffic_light_groups:
            known = self._lights.get(group.traffic_light_group_id)
            if known is None or stamp > known[0]:
                self._lights[group.traffic_light_group_id] = stamp, group
