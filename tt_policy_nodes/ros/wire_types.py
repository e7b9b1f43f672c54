"""The classes by which rclpy knows message types. We move only bytes, so a type needs no more than a name and a hash.

Where no compiled package provides the class, we build the C structures that name the type to Fast DDS.
"""

from __future__ import annotations

import ctypes
import importlib
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char_p, c_size_t, c_uint8, c_uint32, c_void_p
from functools import cache
from importlib import metadata
from typing import Any

from rclpy.utilities import get_rmw_implementation_identifier

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.codec import type_hash


@cache
def wire_type(type_name: str) -> Any:
    if compiled := compiled_type(type_name):
        return compiled
    # With other structure layouts or another middleware, the stand-in delivers nothing and reports nothing.
    middleware = get_rmw_implementation_identifier()
    if middleware != "rmw_fastrtps_cpp" or not _is_jazzy():
        package = type_name.partition("/")[0]
        raise ConfigError(
            f"The compiled message package {package} is not installed, and only Jazzy with rmw_fastrtps_cpp can do "
            f"without it (this is {middleware}). Install it or build it with colcon, and source the workspace."
        )
    return _stand_in(type_name)


def compiled_type(type_name: str) -> Any:
    """The generated class of a message or an action, or None."""
    module, _, name = type_name.rpartition("/")
    try:
        return getattr(importlib.import_module(module.replace("/", ".")), name, None)
    except ModuleNotFoundError:
        return None


def _is_jazzy() -> bool:
    try:
        return metadata.version("rclpy").startswith("7.")
    except metadata.PackageNotFoundError:
        return False


class _TypeSupport(Structure):  # rosidl_message_type_support_t
    _fields_ = (
        ("identifier", c_char_p),
        ("data", c_void_p),
        ("find_for_middleware", c_void_p),
        ("get_hash", c_void_p),
        ("get_description", c_void_p),
        ("get_sources", c_void_p),
    )


class _FastDdsCallbacks(Structure):  # message_type_support_callbacks_t
    _fields_ = (
        ("namespace", c_char_p),
        ("name", c_char_p),
        ("serialize", c_void_p),
        ("deserialize", c_void_p),
        ("get_size", c_void_p),
        ("get_max_size", c_void_p),
        ("key_callbacks", c_void_p),
    )


class _Members(Structure):  # rosidl_typesupport_introspection_c__MessageMembers
    _fields_ = (
        ("namespace", c_char_p),
        ("name", c_char_p),
        ("count", c_uint32),
        ("size", c_size_t),
        ("has_key", c_bool),
        ("members_init_fini", c_void_p * 3),
    )


class _Hash(Structure):  # rosidl_type_hash_t
    _fields_ = (("version", c_uint8), ("value", c_uint8 * 32))


class _Sequence(Structure):  # rosidl's strings and sequences
    _fields_ = (("data", c_char_p), ("size", c_size_t), ("capacity", c_size_t))


class _Description(Structure):  # rosidl_runtime_c__type_description__TypeDescription
    _fields_ = (("name", _Sequence), ("fields", _Sequence), ("referenced_types", _Sequence))


_pinned: list[Any] = []


def _pointer(value: Any) -> int | None:
    """The address of a structure or function that C may use until the process ends."""
    _pinned.append(value)
    return ctypes.addressof(value) if isinstance(value, Structure) else ctypes.cast(value, c_void_p).value


def _getter(value: Structure) -> int | None:
    address = _pointer(value)
    return _pointer(CFUNCTYPE(c_void_p, c_void_p)(lambda _: address))


def _report_unbounded(bounds: Any) -> int:
    bounds[0] = 0
    return 1024  # only the first buffer's size


def _stand_in(type_name: str) -> type:
    package, kind, name = type_name.split("/")
    digest = bytes.fromhex(type_hash(type_name).removeprefix("RIHS01_"))
    by_middleware: dict[bytes, int | None] = {}
    functions = (
        _pointer(CFUNCTYPE(c_void_p, c_void_p, c_char_p)(lambda _, identifier: by_middleware.get(identifier))),
        _getter(_Hash(1, (c_uint8 * 32)(*digest))),
        _getter(_Description(_Sequence(type_name.encode(), len(type_name), len(type_name) + 1))),
        _getter(_Sequence()),
    )
    refuse = _pointer(CFUNCTYPE(c_bool, c_void_p, c_void_p)(lambda *_: False))
    max_size = _pointer(CFUNCTYPE(c_size_t, POINTER(c_uint8))(_report_unbounded))
    callbacks = _FastDdsCallbacks(f"{package}::{kind}".encode(), name.encode(), refuse, refuse, None, max_size)
    members = _Members(f"{package}__{kind}".encode(), name.encode())
    for identifier, data in (
        (b"rosidl_typesupport_fastrtps_c", callbacks),
        (b"rosidl_typesupport_introspection_c", members),
    ):
        by_middleware[identifier] = _pointer(_TypeSupport(identifier, _pointer(data), *functions))

    new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
    support = new_capsule(_pointer(_TypeSupport(b"rosidl_typesupport_c", None, *functions)), None, None)
    # rclpy looks for these on the metaclass, and calls the converters only for messages that are not bytes.
    converters = ("_CREATE_ROS_MESSAGE", "_DESTROY_ROS_MESSAGE", "_CONVERT_FROM_PY", "_CONVERT_TO_PY")
    metaclass = type(f"Metaclass_{name}", (type,), {"_TYPE_SUPPORT": support, **dict.fromkeys(converters, False)})
    return metaclass(name, (), {})
