"""Building, encoding and decoding messages. Types are named as `sensor_msgs/msg/Image`.

A message is a dataclass of rosbags: arrays of numbers are NumPy arrays (read-only once decoded), others are lists.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype
from rosbags.serde import SerdeError
from rosbags.typesys.store import Typestore

from tt_policy_nodes.errors import InputError, choices
from tt_policy_nodes.messages.definitions import typestore

Message = Any
SECOND = 1_000_000_000  # times are integer nanoseconds throughout

_Field = tuple[Callable[[], Any], Callable[[Any], Any] | None]  # makes the default; converts a given value
_DTYPES = {"byte": "uint8", "char": "uint8"}


def message_class(type_name: str) -> Any:
    """The dataclass of a type, with its constants. Calling it is fastest, and takes every field unchecked."""
    return typestore(type_name).types[type_name]


def make(type_name: str, /, **values: Any) -> Message:
    """A message whose other fields have ROS's defaults. A dict may stand for a nested message, a list for an array."""
    fields = _fields(type_name)
    if not values.keys() <= fields.keys():
        wrong = min(values.keys() - fields.keys())
        raise InputError(f"{type_name} has no field '{wrong}'. {choices(wrong, fields)}")
    for name, (default, convert) in fields.items():
        if name not in values:
            values[name] = default()
        elif convert:
            values[name] = convert(values[name])
    return message_class(type_name)(**values)


def has_field(type_name: str, field: str) -> bool:
    """Installed definitions may be older or newer than ours."""
    return field in _fields(type_name)


def type_of(message: Message) -> str:
    return message.__msgtype__


def type_hash(type_name: str) -> str:
    """The RIHS01 hash by which ROS tells versions of a type apart."""
    return typestore(type_name).hash_rihs01(type_name)


def encode(message: Message) -> bytes:
    name = type_of(message)
    return bytes(typestore(name).serialize_cdr(message, name))


def decode(data: bytes | memoryview, type_name: str, store: Typestore | None = None) -> Message:
    """Arrays of numbers are views of `data`. `store` holds other definitions than ours, such as a bag's own."""
    try:
        return (store or typestore(type_name)).deserialize_cdr(memoryview(data), type_name)
    except (SerdeError, IndexError, OverflowError) as error:
        raise InputError(
            f"{len(data)} bytes are not a valid {type_name}: the message is damaged, "
            f"or its sender has another version of the type ({error})."
        ) from error


@dataclass(frozen=True)
class Encoded:
    """A message that is decoded only if it is needed."""

    data: bytes | memoryview
    type: str
    store: Typestore | None = None

    def decode(self) -> Message:
        return decode(self.data, self.type, self.store)


def stamp(time: int) -> Message:
    return message_class("builtin_interfaces/msg/Time")(*divmod(int(time), SECOND))


def duration(length: int) -> Message:
    return message_class("builtin_interfaces/msg/Duration")(*divmod(int(length), SECOND))


def header(time: int, frame_id: str = "") -> Message:
    return message_class("std_msgs/msg/Header")(stamp(time), frame_id)


def nanoseconds(stamp_or_duration: Message) -> int:
    return stamp_or_duration.sec * SECOND + stamp_or_duration.nanosec


@cache
def _fields(type_name: str) -> dict[str, _Field]:
    fields = {name: _field(*description) for name, description in typestore(type_name).fielddefs[type_name][1]}
    if type_name == "geometry_msgs/msg/Quaternion":  # rosbags keeps no defaults, and this is the one that matters
        fields["w"] = (lambda: 1.0, None)
    return fields


def _field(kind: Nodetype, detail: Any) -> _Field:
    if kind == Nodetype.NAME:
        return partial(make, detail), lambda value: make(detail, **value) if isinstance(value, dict) else value
    if kind == Nodetype.BASE:
        base = detail[0]
        return {"string": str, "bool": bool}.get(base, float if base.startswith("float") else int), None

    (item_kind, item), size = detail
    length = size if kind == Nodetype.ARRAY else 0
    if item_kind == Nodetype.BASE and item[0] != "string":
        dtype = np.dtype(_DTYPES.get(item[0], item[0]))
        return partial(np.zeros, length, dtype), partial(_flat_array, dtype)
    default, convert = _field(item_kind, item)
    return (
        lambda: [default() for _ in range(length)],
        (lambda values: [convert(value) for value in values]) if convert else list,
    )


def _flat_array(dtype: np.dtype, values: Any) -> np.ndarray:
    if isinstance(values, (bytes, bytearray, memoryview)):
        return np.frombuffer(values, dtype)
    return np.ascontiguousarray(values, dtype).reshape(-1)
