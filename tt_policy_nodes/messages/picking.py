"""Reading a few fields of many messages. It skips the rest and builds no objects, which decoding spends its time on."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from rosbags.interfaces import Nodetype
from rosbags.typesys.store import Typestore

from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import Encoded
from tt_policy_nodes.messages.definitions import typestore

_HEADER = 4  # bytes; fields are aligned from its end
_CODES = {"bool": "?", "byte": "B", "char": "B", "float32": "f", "float64": "d"}
_CODES |= {f"int{bits}": code for bits, code in zip((8, 16, 32, 64), "bhiq", strict=True)}
_CODES |= {f"uint{bits}": code for bits, code in zip((8, 16, 32, 64), "BHIQ", strict=True)}

_Step = Callable[[memoryview, int, list[Any]], int]  # reads at an offset into a list, and gives the next offset


class _Leaf(NamedTuple):
    path: str
    code: str  # struct's, or "string" or "sequence"
    length: int = 1
    items: tuple[_Leaf, ...] = ()  # of a sequence


def pick(message: Encoded, paths: tuple[str, ...]) -> list[Any]:
    """The numbers and strings under `paths`, such as `header.stamp`, which must be in the order of the definition.

    A sequence is a list that has such a list for each item, and a fixed array of uint8 is bytes.
    """
    data = memoryview(message.data)
    values: list[Any] = []
    try:
        if data[0] or data[1] > 1:
            raise ValueError("it is not plain CDR")
        offset, body = 0, data[_HEADER:]
        for step in _program(message.store or typestore(message.type), message.type, paths, "<" if data[1] else ">"):
            offset = step(body, offset, values)
        if not 0 <= len(body) - offset < _HEADER:
            raise ValueError("its length does not fit")
    except (struct.error, IndexError, ValueError) as error:
        raise InputError(
            f"{len(data)} bytes are not a valid {message.type}: the message is damaged, "
            f"or its sender has another version of the type ({error})."
        ) from error
    return values


@lru_cache(maxsize=64)
def _program(store: Typestore, type_name: str, paths: tuple[str, ...], order: str) -> list[_Step]:
    found: list[str] = []
    steps = _steps(list(_leaves(store, (Nodetype.NAME, type_name), "")), paths, order, found)
    if tuple(dict.fromkeys(found)) != paths:
        raise ValueError(f"it lacks one of {', '.join(paths)}, or has them in another order")
    return steps


def _leaves(store: Typestore, field: tuple[Nodetype, Any], path: str) -> Iterator[_Leaf]:
    kind, detail = field
    if kind == Nodetype.NAME:
        for name, description in store.fielddefs[detail][1]:
            yield from _leaves(store, description, f"{path}.{name}".lstrip("."))
    elif kind == Nodetype.BASE:
        yield _Leaf(path, _CODES.get(detail[0], "string"))
    elif kind == Nodetype.SEQUENCE:
        yield _Leaf(path, "sequence", items=tuple(_leaves(store, detail[0], path)))
    elif detail[0][0] == Nodetype.BASE and (code := _CODES.get(detail[0][1][0])):
        yield _Leaf(path, "s" if code == "B" else code, detail[1])
    else:
        yield from list(_leaves(store, detail[0], path)) * detail[1]


def _steps(leaves: Sequence[_Leaf], paths: tuple[str, ...], order: str, found: list[str]) -> list[_Step]:
    def is_wanted(leaf: _Leaf) -> bool:
        above = [path for path in paths if f"{leaf.path}.".startswith(f"{path}.")]
        found.extend(above)
        return bool(above) or any(path.startswith(f"{leaf.path}.") for path in paths)

    steps = []
    for is_fixed, group in groupby(leaves, lambda leaf: len(leaf.code) == 1):
        if is_fixed:
            steps.append(_fixed([(leaf, is_wanted(leaf)) for leaf in group], order))
        else:
            steps += [_counted(is_wanted(leaf), _steps(leaf.items, paths, order, found), order) for leaf in group]
    return steps


def _fixed(leaves: list[tuple[_Leaf, bool]], order: str) -> _Step:
    """Their padding depends on where they begin, so there is a layout for each of the eight cases."""
    layouts = []
    for begin in range(8):
        text, offset = order, begin
        for leaf, is_wanted in leaves:
            size = struct.calcsize(order + leaf.code)
            padding, length = -offset % size, leaf.length * size
            text += f"{padding}x{leaf.length}{leaf.code}" if is_wanted else f"{padding + length}x"
            offset += padding + length
        layouts.append(struct.Struct(text))

    def read(data: memoryview, offset: int, values: list[Any]) -> int:
        layout = layouts[offset & 7]
        values += layout.unpack_from(data, offset)
        return offset + layout.size

    return read


def _counted(is_wanted: bool, item: list[_Step], order: str) -> _Step:
    """A sequence or, without steps for an item, a string."""
    counter = struct.Struct(f"{order}I")

    def read(data: memoryview, offset: int, values: list[Any]) -> int:
        offset += -offset % 4
        (count,) = counter.unpack_from(data, offset)
        offset += 4
        if count > len(data) - offset:
            raise ValueError("it ends early")
        if not item:
            values += [str(data[offset : offset + count][:-1], "utf-8")] if is_wanted else []
            return offset + count
        rows: list[list[Any]] = [[] for _ in range(count)]
        for row in rows:
            for step in item:
                offset = step(data, offset, row)
        if is_wanted:
            values.append(rows)
        return offset

    return read
