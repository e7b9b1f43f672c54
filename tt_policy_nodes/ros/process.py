"""A process of live nodes, from its arguments to its exit."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

from tt_policy_nodes.errors import ConfigError, DeviceError, PolicyNodesError
from tt_policy_nodes.nodes.assembly import device_for, parameter_names
from tt_policy_nodes.nodes.host import Node
from tt_policy_nodes.ros.context import ros_context
from tt_policy_nodes.ros.host import LiveHost
from tt_policy_nodes.ros.log import log_through_ros
from tt_policy_nodes.ros.run_mark import RunMark
from tt_policy_nodes.ros.signals import stopped_by_signals
from tt_policy_nodes.ros.watchdog import Watchdog

if TYPE_CHECKING:
    from tt_policy_nodes.device import DeviceManager

_WATCHDOG_MARGIN = 5.0  # seconds beyond device_timeout, so that the orderly way out comes first


def run_nodes(classes: Sequence[type[Node]], ros_arguments: Sequence[str]) -> None:
    """Run until a signal comes, the device fails or no node is left. A failure is raised once everything is closed."""
    # Inference and the other node give up the interpreter sooner, which keeps a command stream steady.
    sys.setswitchinterval(0.001)
    hosts: list[LiveHost] = []
    marks: list[RunMark] = []
    with stopped_by_signals() as stop, ExitStack() as cleanup:
        try:
            log_through_ros()
            context = cleanup.enter_context(ros_context(ros_arguments))
            for node in classes:
                hosts.append(LiveHost(context, node.NAME, node.PARAMETERS, parameter_names(classes)))
                cleanup.callback(hosts[-1].close)
            _serve(classes, hosts, marks, cleanup, stop)
        except PolicyNodesError as error:
            for host in hosts:
                host.fail(error)
            raise
        finally:
            stop.set()
    for host in hosts:
        if host.failure is not None:
            raise host.failure
    for mark in marks:
        mark.remove()


def _serve(
    classes: Sequence[type[Node]],
    hosts: list[LiveHost],
    marks: list[RunMark],
    cleanup: ExitStack,
    stop: threading.Event,
) -> None:
    names = [host.node.get_fully_qualified_name() for host in hosts]
    if len(set(names)) < len(names):
        raise ConfigError(
            f"Both nodes would be named {names[0]}. Say which one is meant: -r {classes[0].NAME}:__node:=NAME."
        )
    own_marks = []
    for host, name in zip(hosts, names, strict=True):
        if host.parameters.get("autostart"):
            own_marks.append(RunMark(host.node.context.get_domain_id(), name))
            host.autostart_refusal = own_marks[-1].objection()
    watchdog = cleanup.enter_context(closing(Watchdog()))
    device = cleanup.enter_context(_opened_device(hosts))
    # Looking through what the imports left would stop every thread for many ticks. Models must stay collectable.
    gc.freeze()
    cleanup.callback(gc.unfreeze)  # or ttnn reports every tensor as leaked at exit
    nodes = [node(host, host.parameters, device) for node, host in zip(classes, hosts, strict=True)]
    device.start()
    if any(host.parameters["build_only"] for host in hosts):
        hosts[0].log.info("Built. Exiting, as build_only is set.")
        return
    marks += own_marks
    for mark in marks:
        mark.write()
    if device.device_timeout:
        watchdog.start(device.device_timeout + _WATCHDOG_MARGIN)
    # A thread for each node, so that a planning tick never delays a robot's commands.
    for node, host in zip(nodes, hosts, strict=True):
        host.log.info(f"Ready on {device.description}")
        thread = threading.Thread(target=_live, args=(node, host, hosts, stop), name=host.name)
        thread.start()
        cleanup.callback(thread.join)
    while not stop.is_set():
        time.sleep(0.1)  # not stop.wait(): a signal handler must not find the event's lock taken


@contextmanager
def _opened_device(hosts: Sequence[LiveHost]) -> Iterator[DeviceManager]:
    device = device_for(hosts)
    try:
        yield device
    finally:
        device.close()
        if device.is_abandoned:
            hosts[0].fail(DeviceError("The device could not be closed."))
            atexit.register(os._exit, 2)  # or ttnn's own clean-up would wait for it once more


def _live(node: Node, host: LiveHost, hosts: Sequence[LiveHost], stop: threading.Event) -> None:
    try:
        try:
            try:
                while not stop.is_set() and host.failure is None:
                    host.spin_once()
            finally:
                node.close()
        except Exception as error:
            host.fail(error)
        if stop.is_set() or isinstance(host.failure, DeviceError) or all(each.failure for each in hosts):
            for each in hosts:
                if isinstance(each.failure, DeviceError):
                    host.fail(each.failure)
        else:
            _outlast(host, stop)
    finally:
        stop.set()


def _outlast(host: LiveHost, stop: threading.Event) -> None:
    """A node's own failure is no reason to stop the other's machine. It stays closed, and goes on saying why."""
    assert host.failure is not None
    cause = "".join(traceback.format_exception(host.failure))
    host.log.error(f"This node has failed, and stays stopped until the process is started again.\n{cause}")
    told = time.monotonic()
    while not stop.is_set():
        host.spin_once()
        if time.monotonic() - told > 1.0:
            told = time.monotonic()
            host.tell_failure()
