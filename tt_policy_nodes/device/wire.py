"""The device server's messages: two lengths, a MessagePack map, and the bytes of its arrays. Nothing is pickled.

The arrays stay out of the map because packing and unpacking them there would copy each four more times.
"""

from __future__ import annotations

import select
import socket
import struct
from contextlib import suppress
from functools import partial
from typing import Any

import msgpack
import numpy as np

from tt_policy_nodes import errors
from tt_policy_nodes.errors import DeviceError, InputError, PolicyNodesError, gist

VERSION = 1
LARGEST_MESSAGE = 256 << 20  # bytes

_ARRAY = "__array__"
_LENGTHS = struct.Struct("!II")  # of the map and of the arrays
_ALIGNMENT = 16  # bytes, of each array
_MOST_PARTS = 1024  # that Linux takes in one call
_SOCKET_BUFFER = 4 << 20  # bytes, so that a call crosses in one write. The kernel may grant less
_TOO_LARGE = f"The message is larger than the limit of {LARGEST_MESSAGE >> 20} MiB."


class Channel:
    """One end of a connection. Once the other end is gone, its methods raise EOFError or OSError."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(True)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
        self.socket, self._is_readable = connected, True

    def send(self, **fields: Any) -> None:
        arrays = _Arrays()
        data = msgpack.packb({"version": VERSION, **fields}, default=arrays.add, unicode_errors="surrogateescape")
        if len(data) + arrays.size > LARGEST_MESSAGE:
            raise InputError(_TOO_LARGE)
        parts = [_LENGTHS.pack(len(data), arrays.size), data, *arrays.parts]
        sent = self.socket.sendmsg(parts[:_MOST_PARTS])  # no copy, unlike joining them
        if sent < _LENGTHS.size + len(data) + arrays.size:
            self.socket.sendall(memoryview(b"".join(parts))[sent:])

    def send_error(self, error: PolicyNodesError) -> None:
        self.send(error=type(error).__name__, text=str(error))

    def receive(self, timeout: float | None = None) -> dict[str, Any]:
        """Raises the error that the other end sent, or an InputError for what is no message of this version."""
        if not self._is_readable:
            raise EOFError
        if timeout is not None and not self.has_message(timeout):
            raise TimeoutError(f"no answer within {timeout:g} s")
        lengths = _LENGTHS.unpack(self._read(_LENGTHS.size))
        if sum(lengths) > LARGEST_MESSAGE:
            self._is_readable = False  # the rest of the stream is lost
            raise InputError(_TOO_LARGE)
        data, arrays = map(self._read, lengths)
        try:
            message = msgpack.unpackb(data, object_hook=partial(_unpacked, arrays), unicode_errors="surrogateescape")
            version = message["version"]
        except (ValueError, TypeError, LookupError, ArithmeticError, SyntaxError) as error:
            raise InputError(f"The message is malformed: {gist(error) or type(error).__name__}.") from None
        if "error" in message:
            kind = vars(errors).get(str(message["error"]))
            raise (kind if isinstance(kind, type) and issubclass(kind, PolicyNodesError) else DeviceError)(
                message.get("text")
            )
        if not isinstance(version, int) or version != VERSION:
            raise InputError(
                f"The message has protocol version {version!r:.20}, not {VERSION}. "
                "Run the device server and its clients from one release."
            )
        return message

    def has_message(self, timeout: float) -> bool:
        if self.socket.fileno() < 0:
            raise EOFError
        waiting = select.poll()
        waiting.register(self.socket, select.POLLIN)
        return bool(waiting.poll(1e3 * timeout))

    def shut(self) -> None:
        """Wake any thread that waits on either end."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.socket.close()

    def _read(self, size: int) -> memoryview:
        buffer, done = np.empty(size, np.uint8).data, 0
        while done < size:
            if not (count := self.socket.recv_into(buffer[done:], 0, socket.MSG_WAITALL)):
                raise EOFError
            done += count
        return buffer


class _Arrays:
    """What follows a message's map."""

    def __init__(self) -> None:
        self.parts: list[Any] = []
        self.size = 0

    def add(self, value: Any) -> Any:
        """Gives what stands for `value` in the map."""
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype.hasobject:
            raise InputError(f"A {type(value).__name__} of this kind cannot be sent to the device server.")
        offset, padding = self.size, -value.nbytes % _ALIGNMENT
        self.parts += np.ascontiguousarray(value), bytes(padding)
        self.size += value.nbytes + padding
        return {_ARRAY: (value.dtype.str, value.shape, offset)}


def _unpacked(arrays: memoryview, fields: dict[str, Any]) -> Any:
    if _ARRAY not in fields:
        return fields
    name, shape, offset = fields[_ARRAY]
    if (dtype := np.dtype(name)).kind not in "biuf":
        raise TypeError(f"an array of {name!r:.20} holds no numbers")
    if offset < 0:
        raise ValueError("an array starts before the message")
    return np.ndarray(shape, dtype, arrays, offset)
