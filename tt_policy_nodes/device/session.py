"""One client's connections to one run of a device server."""

from __future__ import annotations

import time
import uuid
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tt_policy_nodes.device.kinds import Plain
from tt_policy_nodes.device.sockets import dial, log_path
from tt_policy_nodes.device.temporary import TemporaryServer
from tt_policy_nodes.device.wire import Channel
from tt_policy_nodes.errors import DeviceError, PolicyNodesError, ServerLostError

CLOSING = 35.0  # seconds that a server may take to close its device


def server_status(path: Path, timeout: float = 5.0) -> Plain | None:
    """What the server at `path` holds and for whom, or None where none listens."""
    if (channel := dial(path)) is None:
        return None
    with closing(channel):
        try:
            channel.send(request="status")
            return channel.receive(timeout)
        except TimeoutError:
            raise ServerLostError(f"The device server at {path} does not answer. It may still be starting.") from None
        except (EOFError, OSError):
            return None


class Session:
    """The hello, leases and the goodbye go over `control`. Each call in flight has a connection to itself."""

    def __init__(self, path: Path, name: str, settings: Plain, starts_server: bool) -> None:
        self.token, self._path = uuid.uuid4().hex, path
        self.started: TemporaryServer | None = None
        self.loss: PolicyNodesError | None = None  # why it has ended
        self._idle: list[Channel] = []
        self._busy: set[Channel] = set()
        try:
            self.control, self.status = self._greet(name, settings, starts_server)
        except BaseException:
            if self.started:
                self.started.process.terminate()
                self.started.wait(CLOSING)
            raise

    def ask(self, request: str, **fields: Any) -> Plain:
        """Waits for as long as the session lasts, since a request may be queued behind a load."""
        try:
            channel = self._idle.pop()
        except IndexError:
            if (dialled := dial(self._path)) is None:
                raise self.end(EOFError()) from None
            channel = dialled
        self._busy.add(channel)
        try:
            if self.loss:
                raise EOFError
            channel.send(request=request, client=self.token, **fields)
            reply = channel.receive()
        except BaseException as error:  # an answer may still come, which the next caller must not get
            channel.close()
            if isinstance(error, EOFError | OSError):
                raise self.end(error) from None
            raise
        finally:
            self._busy.discard(channel)
        self._idle.append(channel)
        return reply

    def leave(self, returns: bool) -> None:
        with suppress(OSError):
            self.control.send(request="goodbye", returns=returns)
        self.end(DeviceError("The device is closed."))

    def end(self, cause: Exception) -> PolicyNodesError:
        """Fail every call, now and later. Gives the error for the first cause."""
        if self.loss is None:
            what = f"gave {cause}" if isinstance(cause, TimeoutError) else "has ended"
            lost = ServerLostError(f"The device server (process {self.status['process']} at {self._path}) {what}.")
            self.loss = cause if isinstance(cause, PolicyNodesError) else lost
        for channel in self._busy.copy():
            channel.shut()
        with suppress(IndexError):
            while True:
                self._idle.pop().close()
        return type(self.loss)(*self.loss.args)

    def _greet(self, name: str, settings: Plain, starts_server: bool) -> tuple[Channel, Plain]:
        """A server that is just ending hangs up, and its successor can start once it is gone."""
        deadline = time.monotonic() + CLOSING
        while True:
            if (control := dial(self._path)) is None and starts_server:
                self.started = TemporaryServer.start(self._path, settings)
                control = dial(self._path)
            if control is not None:
                try:
                    control.send(request="hello", client=self.token, name=name, settings=settings)
                    return control, control.receive()
                except BaseException as error:
                    control.close()
                    if not isinstance(error, EOFError | OSError):
                        raise
            if self.started:
                raise ServerLostError(f"The device server ended as it started. See {log_path(self._path)}.")
            if not starts_server or time.monotonic() > deadline:
                raise ServerLostError(f"No device server answers at {self._path}. Start one with `tt-policy device`.")
            time.sleep(0.1)
