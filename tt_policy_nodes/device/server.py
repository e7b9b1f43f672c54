"""The device server: one `DeviceManager` for several processes. It has no ROS, and one thread for each connection."""

from __future__ import annotations

import atexit
import gc
import logging
import os
import socket
import sys
import threading
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tt_policy_nodes.device.kinds import Plain
from tt_policy_nodes.device.manager import DeviceManager
from tt_policy_nodes.device.residents import Client, Residents
from tt_policy_nodes.device.signals import stopped_by_signals
from tt_policy_nodes.device.sockets import peer_process
from tt_policy_nodes.device.watchdog import WATCHDOG_MARGIN, Watchdog
from tt_policy_nodes.device.wire import Channel
from tt_policy_nodes.errors import ConfigError, DeviceError, InputError, PolicyNodesError, choices, gist

LINGER = 30.0  # seconds for which a temporary server keeps its models for a client that went without a goodbye
_FAULT_NOTICE = 2.0  # seconds in which clients hear of a fault, before the server ends
_POLL = 0.05  # seconds between checks of whether it is time to end
_REQUESTS = ("hello", "load", "start", "run", "lease", "status", "goodbye")

log = logging.getLogger(__name__)


def mismatch(status: Plain, settings: Plain) -> str | None:
    """How a server's device differs from what a client asks for. A setting that is left out follows the server."""
    for name in ("backend", "device_id", "precision", "stock_operations"):
        if settings.get(name) not in (None, "auto", status[name]):
            return f"has {name} {status[name]}, not {settings[name]}"
    return None


class Server:
    """`settings` are the arguments of `DeviceManager`. A temporary server ends when its last client has left."""

    def __init__(self, path: Path, listener: socket.socket, settings: Plain, is_temporary: bool) -> None:
        self._path, self._listener, self._settings, self._is_temporary = path, listener, settings, is_temporary
        self._residents: Residents | None = None
        self._fault: PolicyNodesError | None = None
        self._ends_at = time.monotonic() + LINGER  # after a fault, or if it is temporary and has no client
        self._is_ending = False
        self._lock = threading.Lock()
        self._watchdog = Watchdog()

    def serve(self) -> None:
        """Until a signal, a fault of the device or the end of its use. Raises the fault once the device is closed."""
        sys.setswitchinterval(0.001)  # a request does not wait long for the device's thread to give up the interpreter
        with stopped_by_signals() as stop, closing(self._watchdog):
            try:
                self._open()
                self._accept()
            finally:
                stop.set()
                self._is_ending = True
                self._path.unlink(missing_ok=True)
                self._listener.close()
                self._close()
        if self._fault is not None:
            raise self._fault

    def _open(self) -> None:
        gc.disable()  # while torch is imported, which leaves little garbage
        try:
            self._residents = Residents(DeviceManager(**self._settings))
        except PolicyNodesError as error:
            if not self._is_temporary:
                raise
            self._fail(error)  # the client that started this server waits to hear why
            return
        finally:
            gc.enable()
        gc.freeze()  # a collection that scanned the imports' objects would stop every call
        self._ends_at = time.monotonic() + LINGER  # however long the opening took, its first client gets a turn
        log.info("The device server listens at %s, as process %d.", self._path, os.getpid())

    def _close(self) -> None:
        if self._residents is not None:
            self._residents.models.clear()
            self._residents.device.close()
            if "ttnn" in sys.modules:  # it would report every tensor as leaked. Elsewhere the exit is quicker without
                gc.unfreeze()
            if self._residents.device.is_abandoned:
                self._fail(DeviceError("The device could not be closed."))
                atexit.register(os._exit, 2)  # or ttnn's own clean-up would wait for it once more

    def _accept(self) -> None:
        self._listener.settimeout(_POLL)
        while not self._is_time_to_end():
            try:
                connection, _ = self._listener.accept()
            except TimeoutError:
                continue
            except OSError as error:  # too many open files, which a client that leaves mends
                log.warning("A connection cannot be accepted: %s.", error.strerror)
                time.sleep(1)
                continue
            threading.Thread(target=self._converse, args=(connection,), name="client", daemon=True).start()

    def _is_time_to_end(self) -> bool:
        with self._lock:
            is_unused = self._is_temporary and not (self._residents and self._residents.clients)
            self._is_ending |= (is_unused or self._fault is not None) and time.monotonic() >= self._ends_at
            return self._is_ending

    def _fail(self, error: PolicyNodesError) -> None:
        with self._lock:
            if self._fault is None:
                self._fault, self._ends_at = error, time.monotonic() + _FAULT_NOTICE

    def _converse(self, connection: socket.socket) -> None:
        """A client lasts as long as the connection on which it said hello. Its calls come on others."""
        tokens: list[str] = []
        with suppress(EOFError, OSError), connection, closing(Channel(connection)) as channel:
            try:
                while (process := peer_process(connection)) is not None and self._answer(channel, process, tokens):
                    pass
            finally:
                self._part(tokens, LINGER)

    def _answer(self, channel: Channel, process: int, tokens: list[str]) -> bool:
        """Serve one request, and say whether the connection goes on."""
        try:
            message = channel.receive()
            if message.get("request") == "goodbye":
                self._part(tokens, LINGER if message.get("returns") is True else 0)
                self._hang_up()
                return False
            if (reply := self._reply(message, process, tokens)) is None:
                self._hang_up()
                return False
            channel.send(**reply)
        except PolicyNodesError as error:
            channel.send_error(error)
        return True

    def _hang_up(self) -> None:
        """An ending server leaves that to its exit, so that the client knows when the device is free."""
        if self._is_time_to_end():
            threading.Event().wait()

    def _part(self, tokens: list[str], linger: float) -> None:
        with self._lock:
            while tokens and self._residents:
                self._residents.clients.pop(tokens.pop()).is_gone = True
                if self._fault is None or not self._residents.clients:
                    self._ends_at = time.monotonic() + (0 if self._fault else linger)

    def _reply(self, message: Plain, process: int, tokens: list[str]) -> Plain | None:
        """None tells a client to connect again."""
        if (request := str(message.get("request"))) not in _REQUESTS:
            raise InputError(f"There is no request '{request:.40}'. {choices(request[:40], _REQUESTS)}")
        if self._fault is not None:
            raise self._fault
        if self._is_ending:
            return None
        assert self._residents is not None
        try:
            if request == "status":
                return self._status(self._residents)
            if request == "hello":
                return self._welcome(self._residents, message, process, tokens)
            return self._serve_client(self._residents, request, message)
        except PolicyNodesError as error:
            if self._is_ending:
                return None
            if isinstance(error, DeviceError) and request == "run":  # a failed load restores the device; this cannot
                self._fail(error)
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {gist(error):.300}"
            raise InputError(f"The request '{request}' is malformed, or does not fit the model ({cause}).") from error

    def _welcome(self, residents: Residents, message: Plain, process: int, tokens: list[str]) -> Plain | None:
        token, status, settings = str(message["client"]), self._status(residents), dict(message["settings"])
        with self._lock:
            if self._is_temporary and not residents.clients and settings != self._settings:
                self._is_ending = True  # it was left over, and the client starts the one that it wants
            if self._is_ending:
                return None
            if difference := mismatch(status, settings):
                raise ConfigError(f"The device server at {self._path} {difference}. Stop it, or make them agree.")
            if token in residents.clients:
                raise InputError("This client has said hello already.")
            residents.clients[token] = Client(str(message["name"]), process)
            tokens.append(token)
        return status

    def _serve_client(self, residents: Residents, request: str, message: Plain) -> Plain:
        if (client := residents.clients.get(message["client"])) is None:
            raise InputError(f"A client must say hello before it asks for '{request}'.")
        if request == "run":
            return residents.run(client, message["kind"], message["handle"], message["inputs"])
        if request == "lease":
            return residents.lease(client, set(map(str, message["reasons"])))
        if request == "load":
            return residents.load(client, message["kind"], message["recipe"], message["attaches"])
        residents.device.start()
        if timeout := residents.device.device_timeout:
            self._watchdog.start(timeout + WATCHDOG_MARGIN)
        return {}

    def _status(self, residents: Residents) -> dict[str, Any]:
        names = "backend description device_id precision effective_precision device_timeout stock_operations has_values"
        return {
            **{name: getattr(residents.device, name) for name in names.split()},
            "process": os.getpid(),
            "is_temporary": self._is_temporary,
            "loads": residents.loads,
            "models": {kind: model.recipe["settings"] for kind, model in list(residents.models.items())},
            "clients": [
                {
                    "name": each.name,
                    "process": each.process,
                    "models": sorted(each.kinds),
                    "leases": sorted(each.leases),
                }
                for each in list(residents.clients.values())
            ],
        }
