"""A process of live nodes, from its arguments to its exit."""

from __future__ import annotations

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from rclpy.logging import get_logger

from tt_policy_nodes.errors import ConfigError, PolicyNodesError
from tt_policy_nodes.nodes.assembly import device_for, parameter_names
from tt_policy_nodes.nodes.host import Node
from tt_policy_nodes.ros.context import ros_context
from tt_policy_nodes.ros.host import LiveHost, write_log

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PATIENCE = 10.0  # seconds of closing, after which one more signal ends the process as it is


def run_nodes(classes: Sequence[type[Node]], ros_arguments: Sequence[str]) -> None:
    """Run until a signal comes. A node's failure is raised once everything is closed."""
    # Inference and the other node give up the interpreter sooner, which keeps a command stream steady.
    sys.setswitchinterval(0.001)
    hosts: list[LiveHost] = []
    with _stopped_by_signals() as stop, ExitStack() as cleanup:
        try:
            _log_through_ros()
            context = cleanup.enter_context(ros_context(ros_arguments))
            for node in classes:
                hosts.append(LiveHost(context, node.NAME, node.PARAMETERS, parameter_names(classes)))
                cleanup.callback(hosts[-1].close)
            _serve(classes, hosts, cleanup, stop)
        except PolicyNodesError as error:
            for host in hosts:
                host.fail(error)
            raise
        finally:
            stop.set()
    for host in hosts:
        if host.failure is not None:
            raise host.failure


def _serve(classes: Sequence[type[Node]], hosts: list[LiveHost], cleanup: ExitStack, stop: threading.Event) -> None:
    names = [host.node.get_fully_qualified_name() for host in hosts]
    if len(set(names)) < len(names):
        raise ConfigError(
            f"Both nodes would be named {names[0]}. Say which one is meant: -r {classes[0].NAME}:__node:=NAME."
        )
    device = cleanup.enter_context(device_for(hosts))
    nodes = [node(host, host.parameters, device) for node, host in zip(classes, hosts, strict=True)]
    device.start()
    if any(host.parameters["build_only"] for host in hosts):
        hosts[0].log.info("Built. Exiting, as build_only is set.")
        return
    # A thread for each node, so that a planning tick never delays a robot's commands.
    for node, host in zip(nodes, hosts, strict=True):
        host.log.info(f"Ready on {device.description}")
        thread = threading.Thread(target=_spin, args=(node, host, stop), name=host.name)
        thread.start()
        cleanup.callback(thread.join)
    while not stop.is_set():
        time.sleep(0.1)  # not stop.wait(): a signal handler must not find the event's lock taken


def _spin(node: Node, host: LiveHost, stop: threading.Event) -> None:
    try:
        try:
            while not stop.is_set() and host.failure is None:
                host.spin_once()
        finally:
            stop.set()
            node.close()
    except Exception as error:
        host.fail(error)


@contextmanager
def _stopped_by_signals() -> Iterator[threading.Event]:
    """The first signal interrupts the block, unless it is already stopping. A second does no harm."""
    stop = threading.Event()
    first: float | None = None

    def on_signal(number: int, _: object) -> None:
        nonlocal first
        if first is None:
            first = time.monotonic()
            if not stop.is_set():
                raise KeyboardInterrupt
        elif time.monotonic() - first > _PATIENCE:
            os.write(2, b"Ended before the device was closed. The card may need `tt-smi -r`.\n")
            os._exit(128 + number)

    for number in _SIGNALS:
        signal.signal(number, on_signal)
    try:
        with suppress(KeyboardInterrupt):
            yield stop
    finally:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)  # the interpreter drops Python's handlers as it exits


class _RosLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        write_log(get_logger("tt_policy_nodes"), record.levelno, record.getMessage())


def _log_through_ros() -> None:
    logger = logging.getLogger("tt_policy_nodes")
    logger.handlers = [_RosLogHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False
