"""The protocol's MessagePack, and its two forms of an array. Nothing is unpickled.

Arrays stay maps until they are asked for, so none is read before the token is checked, or under a key that is ignored.
"""

from __future__ import annotations

import io
import math
import re
from functools import lru_cache
from tokenize import TokenError
from typing import Any, Literal, TypeAlias

import msgpack
import numpy as np
from numpy.lib import format as npy

from tt_policy_nodes.errors import InputError, gist

Form: TypeAlias = Literal["npy", "raw"]  # a whole .npy file, or the fields of the library msgpack-numpy

LARGEST_REQUEST = 128 << 20  # bytes
# A byte of MessagePack can be a whole list, so the size alone bounds neither time nor memory.
MOST_CONTAINERS, MOST_ITEMS = 4096, 1024  # lists and maps in a request, and items in each

_NPY = "__ndarray_class__"
_PLAIN_TYPE = re.compile(r"[<>|=]?[biufU]\d{1,6}")
_LONGEST_NPY_HEADER = 1024  # bytes. That of a plain array has 128


def unpack(message: bytes | memoryview) -> dict[Any, Any]:
    if len(message) > LARGEST_REQUEST:
        raise InputError(
            f"The request has {len(message) / 2**20:.1f} MiB, over the limit of {LARGEST_REQUEST >> 20} MiB. "
            "Send a smaller batch."
        )
    containers = 0

    def counted(container: Any) -> Any:
        nonlocal containers
        if (containers := containers + 1) > MOST_CONTAINERS:
            raise ValueError(f"it has over {MOST_CONTAINERS} lists and maps")
        return container

    limits = {"max_array_len": MOST_ITEMS, "max_map_len": MOST_ITEMS}
    try:
        request = msgpack.unpackb(message, object_hook=counted, list_hook=counted, **limits)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"The request cannot be read as MessagePack: {gist(error)[:100] or type(error).__name__}. "
            "Clients of N1.5 from before 2025-09-11 are not supported."
        ) from None
    if not isinstance(request, dict):
        raise InputError(f"The request must be a map, not {type(request).__name__}.")
    return request


def pack(reply: Any) -> bytes:
    return bytes(msgpack.packb(reply, unicode_errors="replace"))


def form_of(value: Any) -> Form | None:
    """None for what is no array."""
    if not isinstance(value, dict):
        return None
    return "npy" if _NPY in value else "raw" if b"nd" in value else None


def read_array(value: Any, name: str) -> np.ndarray:
    """A view of the request's bytes, of numbers or text."""
    if (form := form_of(value)) is None:
        raise InputError(f"{name} must be an array, not {type(value).__name__}.")
    try:
        return _from_npy(value["as_npy"]) if form == "npy" else _from_raw(value)
    except KeyError as error:
        raise InputError(f"{name} is an array that lacks its field {error}.") from None
    except (ValueError, TypeError, ArithmeticError, SyntaxError, TokenError, RecursionError, MemoryError) as error:
        raise InputError(f"{name} is not a valid array: {gist(error)[:200].rstrip('.')}.") from None


def written(array: np.ndarray, form: Form) -> dict[Any, Any]:
    if form == "raw":
        return {b"nd": True, b"type": array.dtype.str, b"kind": b"", b"shape": array.shape, b"data": array.tobytes()}
    return {_NPY: True, "as_npy": _npy_header(array.dtype.str, array.shape) + array.tobytes()}


# A client's headers never change, and NumPy takes 0.1 ms to write or read one.
@lru_cache(maxsize=256)
def _npy_header(type_name: str, shape: tuple[int, ...]) -> bytes:
    npy.write_array_header_1_0(file := io.BytesIO(), {"descr": type_name, "fortran_order": False, "shape": shape})
    return file.getvalue()


@lru_cache(maxsize=256)
def _npy_layout(header: bytes) -> tuple[str, Any, Literal["C", "F"]]:
    if (version := npy.read_magic(file := io.BytesIO(header))) != (1, 0):  # later ones are for long records
        raise ValueError(f"its .npy version is {version}")
    shape, is_fortran, dtype = npy.read_array_header_1_0(file)
    return dtype.str, shape, "F" if is_fortran else "C"


def _from_npy(file: bytes) -> np.ndarray:
    view = memoryview(file)
    end = 10 + int.from_bytes(view[8:10], "little")  # after the magic word, the version and this length
    return _view(view[end:], *_npy_layout(bytes(view[: min(end, _LONGEST_NPY_HEADER)])))


def _from_raw(fields: dict[Any, Any]) -> np.ndarray:
    if fields.get(b"kind"):
        raise ValueError("it holds pickled objects or records")
    return _view(memoryview(fields[b"data"]), fields[b"type"], fields[b"shape"] if fields[b"nd"] else (), "C")


def _view(data: memoryview, type_name: str, shape: Any, order: Literal["C", "F"]) -> np.ndarray:
    if not _PLAIN_TYPE.fullmatch(type_name):
        raise ValueError(f"its type {type_name!r:.20} is neither numbers nor text")
    if not all(type(side) is int and side > 0 for side in shape):
        raise ValueError("its shape is not of whole numbers above 0")
    dtype = np.dtype(type_name)
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"its {len(data)} bytes are not those of {dtype} {list(shape)!r:.80}")
    return np.frombuffer(data, dtype).reshape(shape, order=order)
