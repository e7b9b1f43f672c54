"""`connect`: a device that a server holds, for a process that imports no torch."""

from __future__ import annotations

import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from tt_policy_nodes.device.kinds import Plain
from tt_policy_nodes.device.residents import file_stamps
from tt_policy_nodes.device.session import CLOSING, Session
from tt_policy_nodes.device.sockets import socket_path
from tt_policy_nodes.device.watchdog import WATCHDOG_MARGIN
from tt_policy_nodes.errors import ConfigError, DeviceError, PolicyNodesError, ServerLostError

_HEARTBEAT = 0.25  # seconds between renewals of the leases, which also show that the server answers
_LEASE_TIMEOUT = 2.0  # seconds for which `freeze` waits
_LONGEST_RETRY = 8.0  # seconds between attempts to load the models into a new server

log = logging.getLogger(__name__)


def connect(
    socket: str | os.PathLike[str] | None = None,
    *,
    backend: str = "auto",
    device_id: int | None = None,
    precision: str | None = None,
    threads: int | None = None,
    device_timeout: float | None = None,
    stock_operations: bool | None = None,
    name: str | None = None,
) -> DeviceClient:
    """Join the device server at `socket`, by default that of `device_id`. Where none listens, this starts one.

    The settings are those of `DeviceManager`, for a server that is started. One that runs must have the `backend`,
    `device_id`, `precision` and `stock_operations` that are given. `tt-policy device status` shows `name`.
    """
    settings: dict[str, Any] = {"backend": backend, "device_id": device_id, "precision": precision}
    settings |= {"threads": threads, "device_timeout": device_timeout, "stock_operations": stock_operations}
    given = {key: value for key, value in settings.items() if value is not None}
    return DeviceClient(socket_path(socket, device_id), name or Path(sys.argv[0]).name, given)


@dataclass(frozen=True, eq=False)
class RemoteNetwork:
    recipe: Plain  # its settings and the stamps of its files, by which the server knows it
    facts: Plain


class DeviceClient:
    """Stands in for a `DeviceManager`. Make one with `connect`.

    When the server ends or stops answering, calls raise ServerLostError, while a thread connects again and loads the
    models. At least one call raises it, however quick that is. A fault of the device is final, as with the manager.
    """

    is_abandoned = False  # the server answers for closing the device

    def __init__(self, socket: Path, name: str, settings: Plain) -> None:
        self.socket, self._name, self._settings = socket, name, settings
        self.last_run: dict[str, tuple[float, float]] = {}  # by model: `time.perf_counter` before and after
        self._networks: dict[str, RemoteNetwork] = {}
        self._handles: dict[str, int] = {}  # the present server's, for those networks
        self._recipes: Plain = {}  # of all models in use on the server, other clients' too
        self._is_started = self._is_closed = False
        self._outage: PolicyNodesError | None = None  # why no call can be made now
        self._unreported: PolicyNodesError | None = None  # a loss that no call has raised yet
        self._changed = threading.Condition()
        self._leases: set[str] = set()
        self._granted: list[str] = []
        self._wanted = self._renewed = 0  # counts of the changes to `_leases`, and of those that the server knows
        self._renewal_began: float | None = None
        self._session = self._adopted(Session(socket, name, settings, starts_server=True))
        self._keeper = threading.Thread(target=self._keep, name="device client", daemon=True)
        self._keeper.start()
        atexit.register(self.close)

    def __enter__(self) -> DeviceClient:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start(self) -> None:
        """Have the server warm up and capture, unless it has already."""
        self._ask("start")
        self._is_started = True

    def close(self, returns: bool = False) -> None:
        """Leave. A temporary server ends with its last client, unless that `returns` soon and wants its models kept."""
        with self._changed:
            was_closed, self._is_closed, session = self._is_closed, True, self._session
            self._outage, is_answering = DeviceError("The device is closed."), self._lease_wait() > 0
            self._changed.notify_all()
        if was_closed:
            return
        atexit.unregister(self.close)
        session.leave(returns)
        self._keeper.join(CLOSING if is_answering else 0)
        if session.started:
            session.started.wait(0.3)  # its last lines

    def status(self) -> Plain:
        """The server's device, models and clients."""
        return self._ask("status")

    def freeze(self, reason: str) -> None:
        """Take a lease: no client can change a model or a shape until `thaw(reason)`, or until this one has gone."""
        with self._changed:
            self._require_server()
            if reason in self._leases:
                return
            self._leases.add(reason)
            change = self._announce()
            is_answered = self._changed.wait_for(lambda: self._renewed >= change or self._outage, self._lease_wait())
            if self._renewed < change or reason not in self._granted:
                self.thaw(reason)
                self._require_server()
                raise ConfigError(f"The device server {'is loading a model' if is_answered else 'does not answer'}.")

    def thaw(self, reason: str) -> None:
        """Never waits, since a robot is being stopped."""
        with self._changed:
            if reason in self._leases:
                self._leases.remove(reason)
                self._announce()

    def load(self, name: str, *_: object, **__: object) -> NoReturn:
        raise ConfigError(
            f"The code that builds the {name} model cannot be sent to a device server. "
            "Give it an entry point in tt_policy_nodes.networks and use attach, or use a DeviceManager."
        )

    def attach(self, kind: str, settings: Plain, files: Iterable[Path] = (), replaces: Any = None) -> RemoteNetwork:
        """The server's model of these settings and files, which it loads unless it holds it already."""
        if self._networks.get(kind) is not replaces:
            raise ConfigError(f"This device already holds another {kind} model, and has room for one of each kind.")
        if self._is_started and (reasons := self._leases.copy()):
            raise ConfigError(f"Models and shapes cannot change now: {', '.join(sorted(reasons))}.")
        recipe = {"settings": settings, "files": file_stamps(files)}
        reply = self._ask("load", kind=kind, recipe=recipe, attaches=True)
        self._networks[kind], self._handles[kind] = RemoteNetwork(recipe, reply["facts"]), reply["handle"]
        return self._networks[kind]

    def facts(self, kind: str, network: RemoteNetwork) -> Plain:
        return network.facts

    def infer(self, kind: str, network: RemoteNetwork, request: Plain) -> Plain:
        began = time.perf_counter()
        if self._networks.get(kind) is not network:
            raise ConfigError(f"This {kind} model has been replaced by another.")
        try:
            if self._unreported and not self._outage:
                raise self._unreported
            outputs = self._ask("run", kind=kind, handle=self._handles[kind], inputs=request)["outputs"]
        except ServerLostError:
            self._unreported = None
            raise
        self.last_run[kind] = began, time.perf_counter()
        return outputs

    def _ask(self, request: str, **fields: Any) -> Plain:
        self._require_server()
        return self._session.ask(request, **fields)

    def _require_server(self) -> None:
        if outage := self._outage or self._session.loss:  # a call can see a loss before `_keep` has recorded it
            raise type(outage)(*outage.args)

    def _announce(self) -> int:
        self._wanted += 1
        self._changed.notify_all()
        return self._wanted

    def _lease_wait(self) -> float:
        """A server that has long left a renewal unanswered is not waited for again."""
        return _LEASE_TIMEOUT - (0 if self._renewal_began is None else time.monotonic() - self._renewal_began)

    def _adopted(self, session: Session) -> Session:
        status = session.status
        self.backend, self.device_id, self.precision = status["backend"], status["device_id"], status["precision"]
        self.effective_precision, self.device_timeout = status["effective_precision"], status["device_timeout"]
        self.description, self.has_values = status["description"], status["has_values"]
        return session

    def _keep(self) -> None:
        """The client's own thread: renews the leases, and after a loss connects again."""
        while True:
            session = self._session
            try:
                while not self._is_closed:
                    self._renew(session)
                    with self._changed:
                        self._changed.wait_for(lambda: self._wanted > self._renewed or self._is_closed, _HEARTBEAT)
            except (PolicyNodesError, EOFError, OSError) as error:
                loss = session.end(error)
                with self._changed:
                    if not self._is_closed:
                        self._outage, self._unreported = loss, loss
                    self._changed.notify_all()
                    if not isinstance(loss, ServerLostError):
                        self._changed.wait_for(lambda: self._is_closed)
            with suppress(PolicyNodesError, EOFError, OSError):
                while self._is_closed:  # the server hangs up after a goodbye, or as it exits
                    session.control.receive(CLOSING)
            session.control.close()
            if self._is_closed:
                return
            log.error("%s", self._outage)
            self._reconnect(session)

    def _renew(self, session: Session) -> None:
        with self._changed:
            change, reasons, self._renewal_began = self._wanted, list(self._leases), time.monotonic()
        if session.loss:
            raise EOFError
        session.control.send(request="lease", client=session.token, reasons=reasons)
        is_timed = self._is_started and self.device_timeout  # compiling can hold the server's interpreter for long
        reply = session.control.receive(self.device_timeout + WATCHDOG_MARGIN if is_timed else None)
        with self._changed:
            self._renewed, self._renewal_began = change, None
            self._granted, self._recipes = reply["leases"], reply["recipes"]
            self._changed.notify_all()

    def _reconnect(self, lost: Session) -> None:
        """Only a temporary server is started again. Whoever started another also decides when it returns."""
        delay, starts_server = _HEARTBEAT, lost.status["is_temporary"]
        while not self._is_closed:
            session = None
            try:
                session = Session(self.socket, self._name, self._settings, starts_server)
                with self._changed:
                    self._session, self._renewal_began = session, None
                    self._require_open()
                self._restore(session, lost)
                with self._changed:
                    self._require_open()
                    self._outage = None
                log.info("The device server is back, with %s.", self._adopted(session).status["description"])
                return
            except PolicyNodesError as error:
                if session:
                    session.leave(returns=not self._is_closed)
                    session.control.close()
                with self._changed:
                    if not self._is_closed and str(self._outage) != (text := f"{lost.loss} {error}"):
                        self._outage = ServerLostError(text)
                        log.warning("%s", error)
                    delay = min(2 * delay, _LONGEST_RETRY) if session or starts_server else _HEARTBEAT
                    self._changed.wait_for(lambda: self._is_closed, delay)

    def _require_open(self) -> None:
        if self._is_closed:
            raise DeviceError("The device is closed.")

    def _restore(self, session: Session, lost: Session) -> None:
        """Other clients' models too, since our lease would keep them from loading theirs."""
        if not session.status["has_values"] and lost.status["has_values"]:
            raise ConfigError("The new server is on the mock card, which computes no values.")
        for kind, recipe in self._recipes.items():
            if kind not in self._networks and kind not in session.status["models"]:
                with suppress(PolicyNodesError):  # its own client reports it
                    session.ask("load", kind=kind, recipe=recipe, attaches=False)
        for kind, network in self._networks.copy().items():
            self._handles[kind] = session.ask("load", kind=kind, recipe=network.recipe, attaches=True)["handle"]
        if self._is_started:
            session.ask("start")
