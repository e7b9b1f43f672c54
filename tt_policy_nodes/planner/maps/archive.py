"""Reads `LaneletMapBin.data`, a Boost binary archive of a Lanelet2 map.

Lanelet2's own reader refuses an archive that holds one of Autoware's regulatory elements, so this one decodes the
bytes itself. They are little-endian. A class is introduced where it first occurs, by whether its objects are tracked
and by its version. A tracked object starts with a number, and its content follows only the first time.
"""

from __future__ import annotations

import struct
import sys
from array import array
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.planner.maps.lanelets import LARGEST_MAP, Lanelet, LaneletMap, Line, within_memory

_SIGNATURE = struct.pack("<Q", 22) + b"serialization::archive"
_HEADER_SIZE = 40
_U8, _I16, _U32, _I64, _U64, _POINT = (struct.Struct(f"<{code}") for code in ("B", "h", "I", "q", "Q", "3d"))

# Lanelets and regulatory elements hold each other, in chains that can span a city. Their readers are generators that
# yield the reader of a part and are sent its result, so that Python's recursion limit does not bound the map.
_Reader = Generator[Any, Any, Any]


def read_archive(data: bytes | memoryview | np.ndarray) -> LaneletMap:
    if len(data) > LARGEST_MAP:
        raise InputError(f"The map message is larger than {LARGEST_MAP >> 20} MiB. Cut out the area that you need.")
    content = np.ascontiguousarray(data).data if isinstance(data, np.ndarray) else memoryview(data)
    if content[: len(_SIGNATURE)] != _SIGNATURE:
        raise InputError(f"The map message's {len(content)} bytes are not a Boost archive of a Lanelet2 map.")
    with within_memory(f"The map message of {len(content) >> 20} MiB"):
        return _read(_Archive(content), len(content))


def _read(archive: _Archive, size: int) -> LaneletMap:
    try:
        return _run(archive.map())
    except struct.error:
        raise InputError(f"The map message is cut off or damaged: it ends early, at {size} bytes.") from None
    except InputError as error:
        raise InputError(f"The map message is damaged near byte {archive.offset}: {error}.") from None


def _run(reader: _Reader) -> Any:
    readers, result = [reader], None
    while readers:
        try:
            readers.append(readers[-1].send(result))
            result = None
        except StopIteration as end:
            readers.pop()
            result = end.value
    return result


@dataclass(slots=True)
class _Primitive:
    """The data that Lanelet2's handles share. It is known by its number before its parts have been read."""

    kind: str
    id: int
    attributes: dict[str, str]
    shape: Any = None  # a Line, a lanelet's left, right and centre Line, or a rule's stop line
    rules: tuple[int, ...] = ()


class _Archive:
    def __init__(self, content: memoryview) -> None:
        self._content = content
        self.offset = _HEADER_SIZE
        self._tracked: dict[str, bool] = {}
        self._objects: dict[int, _Primitive] = {}
        self._points = array(
            "i"
        )  # by object number, the offset of a point's coordinates or 0: they are too many to copy
        self._rules: dict[int, _Primitive | None] = {}

    def map(self) -> _Reader:
        self._begin("Map")
        for _ in self._count():
            self._point()
        lines = [self._line("Line") for _ in self._count()]
        polygons = [self._line("Polygon") for _ in self._count()]
        for _ in self._count():
            yield self._area()
        handles = []
        for _ in self._count():
            handles.append((yield self._lanelet()))
        for _ in self._count():
            yield self._rule()
        self._read(_I64)  # the next free id
        return LaneletMap([self._finished(*handle) for handle in handles], lines, polygons)

    def _finished(self, lanelet: _Primitive, inverted: bool) -> Lanelet:
        left, right, centre = lanelet.shape
        if inverted:
            left, right, centre = right.inverted(), left.inverted(), centre and centre.inverted()
        rules = (self._rules[rule] for rule in lanelet.rules)
        light = next((rule for rule in rules if rule and rule.attributes.get("subtype") == "traffic_light"), None)
        group, stop_line = (light.id, light.shape) if light else (None, None)
        return Lanelet(lanelet.id, left, right, centre, lanelet.attributes, group, stop_line)

    def _point(self) -> tuple[float, float, float]:
        self._begin("Point")
        number = self._pointer("PointData")
        if number >= len(self._points):
            self._points.frombytes(bytes(self._points.itemsize * (number + 1 - len(self._points))))
        if not self._points[number]:
            self._read(_I64)
            self._attributes()
            self._points[number] = self.offset
            self.offset += _POINT.size
        return _POINT.unpack_from(self._content, self._points[number])

    def _line(self, kind: str = "Line") -> Line:
        self._begin(kind)
        inverted = self._read(_U8)
        line, is_new = self._shared("LineData")
        if is_new:
            points = np.array([self._point() for _ in self._list("Point")]).reshape(-1, 3)
            line.shape = Line(line.id, points, line.attributes.get("type", ""))
            line.attributes.clear()
        return line.shape.inverted() if inverted else line.shape

    def _lanelet(self) -> _Reader:
        self._begin("Lanelet")
        inverted = self._read(_U8)
        lanelet, is_new = self._shared("LaneletData")
        if is_new:
            left, right = self._line(), self._line()
            rules = []
            for _ in self._count():
                rules.append((yield self._rule()))
            lanelet.rules = tuple(rules)
            lanelet.shape = left, right, self._line() if self._read(_U8) else None
        return lanelet, inverted

    def _area(self) -> _Reader:
        self._begin("Area")
        _, is_new = self._shared("AreaData")
        if is_new:
            for _ in self._list("list<Line>"):
                self._skip_ring()
            self._skip_ring()
            for _ in self._count():
                yield self._rule()

    def _skip_ring(self) -> None:
        for _ in self._list("Line"):
            self._line()

    def _rule(self) -> _Reader:
        self._begin("Rule")
        rule_id = self._read(_I64)
        if rule_id not in self._rules:
            self._rules[rule_id] = None
            rule, is_new = self._shared("RuleData")
            self._rules[rule_id] = rule
            for _ in self._list("Role") if is_new else ():
                self._begin("Role")
                role = self._string()
                for _ in self._list("Variant"):
                    line = yield self._member()
                    if role == "ref_line":
                        rule.shape = rule.shape or line
        return rule_id

    def _member(self) -> _Reader:
        self._begin("Variant")
        kind = self._read(_U32)
        if kind == 0:
            self._point()
        elif kind in (1, 2):
            return self._line("Line" if kind == 1 else "Polygon")
        elif kind in (3, 4):
            name, read = ("WeakLanelet", self._lanelet) if kind == 3 else ("WeakArea", self._area)
            self._begin(name)
            yield read()
        else:
            raise InputError(f"a regulatory element has a member of unknown kind {kind}")
        return None

    def _shared(self, kind: str) -> tuple[_Primitive, bool]:
        """The target of a shared pointer, and whether the rest of its content follows."""
        number = self._pointer(kind)
        if known := self._objects.get(number):
            return known, False
        primitive = self._objects[number] = _Primitive(kind, self._read(_I64), {})
        primitive.attributes = {sys.intern(key): sys.intern(value) for key, value in self._attributes()}
        return primitive, True

    def _pointer(self, kind: str) -> int:
        """The number of a shared pointer's target."""
        self._begin(f"ptr<{kind}>")
        self._read(_I16)  # the class's number, which the place already tells
        number = self._begin(kind)
        if number is None:
            raise InputError(f"its {kind} is not tracked")
        if number > self.offset // _U32.size:  # they count up, and each earlier one has been written
            raise InputError(f"its {kind} has the number {number}")
        is_point = number < len(self._points) and self._points[number]
        known = self._objects[number].kind if number in self._objects else "PointData" if is_point else kind
        if known != kind:
            raise InputError(f"a {known} stands where a {kind} should")
        return number

    def _attributes(self) -> list[tuple[str, str]]:
        pairs = []
        for _ in self._list("Pair"):
            self._begin("Pair")
            key = self._string()
            self._begin("Value")
            pairs.append((key, self._string()))
        return pairs

    def _begin(self, kind: str) -> int | None:
        """Passes what precedes an object, and gives its number if it has one."""
        tracked = self._tracked.get(kind)
        if tracked is None:
            tracked = self._tracked[kind] = bool(self._read(_U8))
            self._read(_U32)
        return self._read(_U32) if tracked else None

    def _list(self, item: str) -> range:
        self._begin(f"list<{item}>")
        items = self._count()
        self._read(_U32)  # the items' version
        return items

    def _count(self) -> range:
        count = self._read(_U64)
        if count > len(self._content) - self.offset:
            raise struct.error
        return range(count)

    def _string(self) -> str:
        length = len(self._count())
        self.offset += length
        return str(self._content[self.offset - length : self.offset], "utf-8", "replace")

    def _read(self, layout: struct.Struct) -> int:
        (value,) = layout.unpack_from(self._content, self.offset)
        self.offset += layout.size
        return value
