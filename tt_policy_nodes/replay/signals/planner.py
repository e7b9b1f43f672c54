"""The planner's trajectory, candidates, turn command, predicted objects and planning factors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import SECOND, Message, nanoseconds
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.replay.signals.base import Layout, Rows, Signal, leaves, one_row, point_times
from tt_policy_nodes.replay.signals.motion import pose_tracks

TRAJECTORY_TOLERANCE = 1e-3  # metres


class _Quantity(NamedTuple):
    """Some fields of a trajectory's points."""

    tolerance: float
    metric: str
    fields: tuple[str, ...]
    units: tuple[str, ...]


_POSITION, _ORIENTATION = tuple(f"position.{axis}" for axis in "xyz"), tuple(f"orientation.{axis}" for axis in "xyzw")
_QUANTITIES = {
    "trajectory": _Quantity(TRAJECTORY_TOLERANCE, "distance", tuple(f"pose.{each}" for each in _POSITION), ("m",) * 3),
    "speed": _Quantity(1e-3, "each", ("longitudinal_velocity_mps", "lateral_velocity_mps"), ("m/s",) * 2),
    "acceleration": _Quantity(1e-2, "each", ("acceleration_mps2",), ("m/s²",)),
    "heading": _Quantity(1e-3, "angle", tuple(f"pose.{each}" for each in _ORIENTATION), ("rad",) * 4),
    "steering": _Quantity(
        1e-3, "each", ("front_wheel_angle_rad", "rear_wheel_angle_rad", "heading_rate_rps"), ("rad", "rad", "rad/s")
    ),
}
_PER_METRE = {"speed": 10.0, "acceleration": 100.0, "heading": 1.0}  # points are 0.1 s apart
_STATE = (
    *(f"initial_pose_with_covariance.pose.{each}" for each in (*_POSITION, *_ORIENTATION)),
    *(
        f"initial_{name}_with_covariance.{field}.{part}.{axis}"
        for name, field in (("twist", "twist"), ("acceleration", "accel"))
        for part in ("linear", "angular")
        for axis in "xyz"
    ),
)
_COVARIANCES = tuple(f"initial_{name}_with_covariance.covariance" for name in ("pose", "twist", "acceleration"))
_NOT_FINITE = 1e30  # stands for what an object brings along from the input, so that a repeat equals it


def planner_signals(host: Host) -> Iterator[Signal]:
    topic = host.resolve("~/output/trajectory")
    plan = {name: _point_signal(name, quantity, topic) for name, quantity in _QUANTITIES.items()}
    driven = partial(pose_tracks, host.resolve("~/input/odometry"), slice(2))
    yield replace(plan["trajectory"], motion=driven, is_main=True, layout=_trajectory_layout, part_of="")
    yield from list(plan.values())[1:]

    def like(name: str, setting: str, topic: str, type_name: str, rows: Callable[[Message, int], Rows]) -> Signal:
        """A quantity of the trajectory, in another output."""
        moved = replace(plan[name], name=setting, setting=setting, topic=host.resolve(topic), type=type_name)
        return replace(moved, rows=rows, follows=(name, 1.0), part_of=setting.rpartition(".")[0])

    candidates = "~/output/trajectories", autoware.CANDIDATE_TRAJECTORIES
    for name, quantity in _QUANTITIES.items():
        rows = partial(_candidate_rows, quantity.fields)
        if name == "trajectory":
            yield replace(like(name, "candidates", *candidates, rows), layout=_candidates_layout)
        else:
            yield like(name, f"candidates.{name}", *candidates, rows)

    yield Signal(
        *("turn_indicators", "turn_indicators", 0.0, "", ("command",), "each"),
        topic=host.resolve("~/output/turn_indicators"),
        type=autoware.TURN_INDICATORS_COMMAND,
        rows=lambda message, _: one_row(nanoseconds(message.stamp), [message.command]),
        is_main=False,
        layout=lambda _: {},
    )

    objects = "~/output/predicted_objects", autoware.PREDICTED_OBJECTS
    paths = like("trajectory", "predicted_objects", *objects, partial(_path_rows, _POSITION))
    yield replace(paths, layout=_objects_layout)
    yield like("heading", "predicted_objects.heading", *objects, partial(_path_rows, _ORIENTATION))
    columns = (*_STATE, *(f"{name}[{index}]" for name in _COVARIANCES for index in range(36)))
    state = replace(paths, name="predicted_objects.state", unit="", units=(), columns=columns, metric="each")
    yield replace(state, rows=_state_rows)

    factors = "/planning/planning_factors/diffusion_planner", autoware.PLANNING_FACTOR_ARRAY
    numbers = like("trajectory", "planning_factors", *factors, _factor_rows)
    yield replace(numbers, unit="", units=(), columns=("",), metric="each", layout=_factors_layout)


def _point_signal(name: str, quantity: _Quantity, topic: str) -> Signal:
    def rows(message: Message, _: int) -> Rows:
        points = message.points
        return Rows(nanoseconds(message.header.stamp), point_times(points), _table(points, quantity.fields))

    columns = tuple(field.rpartition(".")[2] for field in quantity.fields)
    return Signal(
        *(name, name, quantity.tolerance, quantity.units[0], columns, quantity.metric),
        *(topic, autoware.TRAJECTORY, rows),
        is_main=False,
        units=quantity.units,
        part_of="trajectory",
        per_metre=_PER_METRE.get(name, 0.0),
    )


def _table(items: Sequence[Message], fields: Sequence[str]) -> np.ndarray:
    return np.array(list(map(attrgetter(*fields), items)), float).reshape(-1, len(fields))


def _side_by_side(stamp: int, times: np.ndarray, tables: Mapping[str, np.ndarray]) -> Rows:
    """A part of another length than the first is left to the layout."""
    kept = {name: table for name, table in tables.items() if len(table) == len(times)}
    return Rows(stamp, times, np.hstack([np.zeros((len(times), 0)), *kept.values()]), tuple(kept))


def _trajectory_layout(message: Message) -> Layout:
    return {"the frame": message.header.frame_id}


def _candidate_rows(fields: Sequence[str], message: Message, time: int) -> Rows:
    if not (candidates := message.candidate_trajectories):
        return one_row(time, [], ())
    tables = {f"candidate {index}": _table(each.points, fields) for index, each in enumerate(candidates)}
    return _side_by_side(nanoseconds(candidates[0].header.stamp), point_times(candidates[0].points), tables)


def _candidates_layout(message: Message) -> Layout:
    candidates, generators = message.candidate_trajectories, message.generator_info
    ids = [bytes(each.generator_id.uuid) for each in (*candidates, *generators)]
    layout: dict[str, object] = {
        "the number of candidates": len(candidates),
        "the list of generators": [each.generator_name.data for each in generators],
        # Each start draws a new id, so only which ones are equal counts.
        "the use of the generators' ids": [ids.index(each) for each in ids],
    }
    for index, each in enumerate(candidates):
        stamp, name = nanoseconds(each.header.stamp), f"candidate {index}'s"
        delay = (stamp - nanoseconds(candidates[0].header.stamp)) / SECOND
        layout |= {f"{name} frame": each.header.frame_id, f"{name} number of points": len(each.points)}
        if index:  # the first one's times are those of the rows
            layout[f"{name} timing"] = np.round(delay + point_times(each.points), 6).tolist()
        if turn := getattr(each, "turn_indicators_command", None):  # newer releases of Autoware have it
            layout[f"{name} turn command"] = turn.command
            layout[f"{name} turn command's delay"] = (nanoseconds(turn.stamp) - stamp) / SECOND
    return layout


def _object_name(predicted: Message) -> str:
    return f"object {bytes(predicted.object_id.uuid).hex()}"


def _path_rows(fields: Sequence[str], message: Message, _: int) -> Rows:
    paths = {
        _object_name(each) + (f" path {index}" if index else ""): path
        for each in message.objects
        for index, path in enumerate(each.kinematics.predicted_paths)
    }
    stamp, first = nanoseconds(message.header.stamp), next(iter(paths.values()), None)
    if first is None:
        return one_row(stamp, [], ())
    times = np.arange(len(first.path)) * nanoseconds(first.time_step) / SECOND
    return _side_by_side(stamp, times, {name: _table(path.path, fields) for name, path in paths.items()})


def _state_rows(message: Message, _: int) -> Rows:
    states = [each.kinematics for each in message.objects]
    covariances = np.array(list(map(attrgetter(*_COVARIANCES), states))).reshape(len(states), 36 * len(_COVARIANCES))
    values = np.nan_to_num(np.hstack([_table(states, _STATE), covariances]), False, *[_NOT_FINITE] * 3)
    return one_row(nanoseconds(message.header.stamp), values, tuple(map(_object_name, message.objects)))


def _objects_layout(message: Message) -> Layout:
    names = list(map(_object_name, message.objects))
    layout = {"the frame": message.header.frame_id, "the list of objects": sorted(names)}
    for name, each in zip(names, message.objects, strict=True):
        paths = [(len(it.path), nanoseconds(it.time_step), it.confidence) for it in each.kinematics.predicted_paths]
        layout[f"the length, step and confidence of {name}'s paths"] = paths
        for field in ("existence_probability", "classification", "shape"):
            layout[f"{name}'s {field}"] = " ".join(str(value) for _, value in leaves(getattr(each, field)))
    return layout


def _factor_rows(message: Message, _: int) -> Rows:
    numbers = {path: value for path, value in leaves(message.factors, "factors") if isinstance(value, float)}
    return one_row(nanoseconds(message.header.stamp), list(numbers.values()), tuple(numbers))


def _factors_layout(message: Message) -> Layout:
    found = dict(leaves(message.factors, "factors"))
    exact = {path: value for path, value in found.items() if not isinstance(value, float)}
    counts = {"the number of factors": len(message.factors), "the number of their fields": len(found)}
    return {"the frame": message.header.frame_id, **counts, **exact}
