"""The device server's messages: MessagePack with raw arrays, in frames. Nothing is pickled."""

from __future__ import annotations

import os
import socket
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import msgpack
import numpy as np

from tt_policy_nodes import errors
from tt_policy_nodes.errors import DeviceError, InputError, PolicyNodesError, gist

VERSION = 1
LARGEST_MESSAGE = 256 << 20  # bytes

_ARRAY = "__array__"
_SOCKET_BUFFER = 4 << 20  # bytes, so that a call crosses in one write. The kernel may grant less
_TOO_LARGE = f"The message is larger than the limit of {LARGEST_MESSAGE >> 20} MiB."


class Channel:
    """One end of a connection. Once the other end is gone, its methods raise EOFError or OSError."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(True)
        connected.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
        self.socket, self._frames = connected, Connection(os.dup(connected.fileno()))

    def send(self, **fields: Any) -> None:
        data = msgpack.packb({"version": VERSION, **fields}, default=_packed, unicode_errors="surrogateescape")
        if len(data) > LARGEST_MESSAGE:
            raise InputError(_TOO_LARGE)
        self._frames.send_bytes(data)

    def send_error(self, error: PolicyNodesError) -> None:
        self.send(error=type(error).__name__, text=str(error))

    def receive(self, timeout: float | None = None) -> dict[str, Any]:
        """Raises the error that the other end sent, or an InputError for what is no message of this version."""
        if not self._frames.readable:
            raise EOFError
        if timeout is not None and not self.has_message(timeout):
            raise TimeoutError(f"no answer within {timeout:g} s")
        try:
            data = self._frames.recv_bytes(LARGEST_MESSAGE)
        except OSError:
            if self._frames.readable or self._frames.closed:
                raise
            raise InputError(_TOO_LARGE) from None  # the rest of the stream is lost
        try:
            message = msgpack.unpackb(data, object_hook=_unpacked, unicode_errors="surrogateescape")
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
        return self._frames.poll(timeout)

    def shut(self) -> None:
        """Wake any thread that waits on either end."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._frames.close()
        self.socket.close()


def _packed(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {_ARRAY: (value.dtype.str, value.shape, np.ascontiguousarray(value).data if value.size else b"")}
    if isinstance(value, np.generic):
        return value.item()
    raise InputError(f"A {type(value).__name__} cannot be sent to the device server.")


def _unpacked(fields: dict[str, Any]) -> Any:
    if _ARRAY not in fields:
        return fields
    dtype, shape, data = fields[_ARRAY]
    if np.dtype(dtype).kind not in "biuf":
        raise TypeError(f"an array of {dtype!r:.20} holds no numbers")
    return np.ndarray(shape, dtype, bytearray(data))
