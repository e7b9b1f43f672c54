"""`tt-policy run both`: a process for each node, started together, and started again when it dies."""

from __future__ import annotations

import logging
import multiprocessing
import select
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tt_policy_nodes.device.kinds import Plain
from tt_policy_nodes.device.signals import stopped_by_signals
from tt_policy_nodes.device.wire import Channel
from tt_policy_nodes.errors import DeviceError, PolicyNodesError, ServerLostError
from tt_policy_nodes.nodes.assembly import parameter_names
from tt_policy_nodes.nodes.host import Node
from tt_policy_nodes.ros.deployment import OnServer
from tt_policy_nodes.ros.host import LiveHost
from tt_policy_nodes.ros.process import run_nodes

_FIRST_DELAY, _LONGEST_DELAY = 0.25, 16.0  # seconds before a restart. It doubles while the node keeps dying
_RESTARTED = "This node's last process ended while the other node ran on, so autostart is ignored. Call ~/enable."

log = logging.getLogger(__name__)


class _Supervised(OnServer):
    """A node's side. The supervisor answers each `gather`, and ends it with an error, or a signal and `stop`."""

    def __init__(self, channel: Channel, foreign: set[str], is_restart: bool) -> None:
        self._channel, self.foreign, self._is_stopping = channel, foreign, False
        self.autostart_refusal = _RESTARTED if is_restart else ""

    def gather(self, fields: Plain) -> list[Plain]:
        with suppress(OSError):
            self._channel.send(fields=fields)
        while "all" not in (message := self._receive()):
            pass
        return message["all"]

    def sleep(self, seconds: float) -> None:
        if self._channel.has_message(seconds):
            self._receive()

    def _receive(self) -> Plain:
        try:
            message = self._channel.receive()
        except (EOFError, OSError):
            raise PolicyNodesError("The process that started this node has ended.") from None
        except PolicyNodesError:
            self._is_stopping = True
            raise
        self._is_stopping |= "stop" in message
        return message

    def _returns(self, host: LiveHost) -> bool:
        """A signal for this node alone is followed by a restart. One for all reaches the supervisor too."""
        if not self.is_running:
            return False
        with suppress(PolicyNodesError):
            self.sleep(0 if self._is_stopping or host.failure else 0.3)
        return not self._is_stopping and not isinstance(host.failure, DeviceError)


class _Child:
    def __init__(self, node: type[Node]) -> None:
        self.node = node
        self.process: multiprocessing.process.BaseProcess | None = None
        self.channel: Channel | None = None
        self.gathered: list[Plain] = []  # the fields of each `gather`. They stay, for the other node's restart
        self.asked = self.answered = 0  # counts of `gather` in the present process
        self.error: PolicyNodesError | None = None
        self.due, self.began, self.delay = 0.0, 0.0, 0.0

    def send(self, **fields: object) -> None:
        with suppress(OSError):
            if self.channel:
                self.channel.send(**fields)


class Supervisor:
    """It has no thread and no ROS context, so it can fork, and a restarted node waits for no imports."""

    def __init__(self, classes: Sequence[type[Node]], ros_arguments: Sequence[str]) -> None:
        self._children, self._ros_arguments = [_Child(node) for node in classes], ros_arguments

    def run(self) -> None:
        """Until a signal comes, a node cannot start or the device fails. A failure is raised once all have ended."""
        with stopped_by_signals() as stop:
            farewell: Plain = {"stop": True}
            try:
                while self._step():
                    pass
            except PolicyNodesError as error:
                farewell = {"error": type(error).__name__, "text": str(error)}
                raise
            finally:
                stop.set()
                self._end_all(farewell)

    @property
    def _has_started(self) -> bool:
        return all(any(fields.get("is_ready") for fields in child.gathered) for child in self._children)

    def _step(self) -> bool:
        """False once every node has built its model for `build_only`."""
        for child in self._children:
            if child.process is None and time.monotonic() >= child.due:
                self._start(child)
        readable, _, _ = select.select([child.channel.socket for child in self._children if child.channel], [], [], 0.1)
        for child in self._children:
            if child.channel and child.channel.socket in readable:
                self._hear(child, child.channel)
        for child in self._children:
            if child.answered < child.asked and all(len(each.gathered) >= child.asked for each in self._children):
                child.send(all=[each.gathered[child.answered] for each in self._children])
                child.answered = child.asked
        return any(child.due < float("inf") for child in self._children)

    def _start(self, child: _Child) -> None:
        ours, theirs = socket.socketpair()
        child.channel, child.asked, child.answered, child.error = Channel(ours), 0, 0, None
        child.began = time.monotonic()
        with theirs:
            process = multiprocessing.get_context("fork").Process(target=self._be_node, args=(child.node, theirs))
            process.start()
            child.process = process

    def _be_node(self, node: type[Node], connection: socket.socket) -> None:
        for child in self._children:
            if child.channel:
                child.channel.close()  # or a node would not notice the supervisor's end
        with suppress(OSError):
            Path("/proc/self/comm").write_text(node.NAME)  # for `ps` and `pkill`
        channel, names = Channel(connection), parameter_names(child.node for child in self._children)
        try:
            run_nodes([node], self._ros_arguments, _Supervised(channel, names, self._has_started))
        except PolicyNodesError as error:
            with suppress(OSError):
                channel.send_error(error)
            sys.exit(2)

    def _hear(self, child: _Child, channel: Channel) -> None:
        try:
            child.gathered[child.asked : child.asked + 1] = [channel.receive()["fields"]]
            child.asked += 1
        except PolicyNodesError as error:
            child.error = error
        except (EOFError, OSError):
            assert child.process is not None
            child.process.join()
            channel.close()
            status, child.process, child.channel = child.process.exitcode, None, None
            self._on_exit(child, status)

    def _on_exit(self, child: _Child, status: int | None) -> None:
        ending = f"{child.node.NAME} ended with status {status}"
        if isinstance(child.error, DeviceError) and not isinstance(child.error, ServerLostError):
            raise child.error
        if status == 0 and any(fields.get("build_only") for each in self._children for fields in each.gathered):
            child.due = float("inf")
        elif not self._has_started:
            raise child.error or PolicyNodesError(f"{ending} before both nodes were ready.")
        else:
            lived_long = time.monotonic() - child.began > _LONGEST_DELAY
            child.delay = _FIRST_DELAY if lived_long or not child.delay else min(2 * child.delay, _LONGEST_DELAY)
            child.due = time.monotonic() + child.delay
            log.error("%s, and starts again in %g s. %s", ending, child.delay, child.error or "")

    def _end_all(self, farewell: Plain) -> None:
        for child in self._children:
            is_loading = not self._has_started and child.answered == child.asked  # and so reads no message
            if child.process and ("stop" in farewell or is_loading):
                child.process.terminate()
            child.send(**farewell)
        for child in self._children:
            if child.process:
                child.process.join()
