"""A quantity in a topic's messages, and how to get it out of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.messages.codec import SECOND, Message, nanoseconds

Layout = Mapping[str, object]  # by the words that a verdict has for each entry


@dataclass(frozen=True)
class Rows:
    """One message's values."""

    stamp: int
    times: np.ndarray  # seconds after the stamp
    values: np.ndarray  # [rows, parts * columns]
    parts: tuple[str, ...] = ("",)  # such as candidates or objects, each of which has all the columns


@dataclass(frozen=True)
class Track:
    """One column's measurements."""

    times: np.ndarray  # nanoseconds, rising
    values: np.ndarray


@dataclass(frozen=True)
class Signal:
    name: str
    setting: str  # the name of its tolerance
    tolerance: float  # the default
    unit: str
    columns: tuple[str, ...]
    metric: str  # "each" column alone, "distance" over all, or the "angle" between quaternions
    topic: str
    type: str
    rows: Callable[[Message, int], Rows | None]  # from a message and the time of its recording
    motion: Callable[[Bag], list[Track]] | None = None  # a track for each of the first columns, or none
    is_main: bool = True  # the others follow from these, and are compared only with an earlier run's
    units: tuple[str, ...] = ()  # of each column, where they are not all `unit`
    layout: Callable[[Message], Layout] | None = None  # what no tolerance loosens: frames, names, counts and ids
    follows: tuple[str, float] | None = None  # a setting and a factor, which give the tolerance unless that is named
    part_of: str = ""  # a setting whose `inf` leaves this out too
    per_metre: float = 0.0  # how much of a difference a metre between two paths explains, unless it has a tolerance
    slack: float = 0.0  # where a row's time depends on its values: the seconds it may move per unit of tolerance

    def read(self, bag: Bag, topic: str | None = None) -> list[Rows]:
        found = (self.rows(record.message.decode(), record.time) for record in bag.records([topic or self.topic]))
        return [rows for rows in found if rows is not None]

    def unit_of(self, column: int) -> str:
        return self.units[column] if self.units else self.unit


def only_columns(signal: Signal, messages: Sequence[Rows], unit: str) -> tuple[Signal, list[Rows]]:
    """Those that have this unit."""
    kept = [column for column in range(len(signal.columns)) if signal.unit_of(column) == unit]
    part = replace(signal, columns=tuple(signal.columns[column] for column in kept), unit=unit, units=())
    return part, [replace(rows, values=rows.values[:, kept]) for rows in messages]


def per_second(unit: str) -> str:
    return " or ".join(f"{each}²" if each.endswith("/s") else f"{each or 1}/s" for each in unit.split(" or "))


def one_row(stamp: int, values: Sequence[float] | np.ndarray, parts: tuple[str, ...] = ("",)) -> Rows:
    return Rows(stamp, np.zeros(1), np.array(values, float).reshape(1, -1), parts)


def point_times(points: Sequence[Message]) -> np.ndarray:
    return np.array([nanoseconds(point.time_from_start) for point in points]) / SECOND


def leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every number, flag and text in a message, with its path."""
    if is_dataclass(value):
        for field in fields(value):
            if field.name.islower() and field.name != "__msgtype__":  # constants are fields too
                yield from leaves(getattr(value, field.name), f"{path}.{field.name}" if path else field.name)
    elif isinstance(value, np.ndarray):
        yield from ((f"{path}[{index}]", item) for index, item in enumerate(value.tolist()))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from leaves(item, f"{path}[{index}]")
    else:
        yield path, value
