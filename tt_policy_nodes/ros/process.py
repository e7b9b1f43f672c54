"""A process of live nodes, from its arguments to its exit."""

from __future__ import annotations

import gc
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, closing

from tt_policy_nodes.device.signals import stopped_by_signals
from tt_policy_nodes.device.watchdog import WATCHDOG_MARGIN, Watchdog
from tt_policy_nodes.errors import DeviceError, PolicyNodesError
from tt_policy_nodes.nodes.assembly import parameter_names
from tt_policy_nodes.nodes.host import Node
from tt_policy_nodes.ros.context import ros_context
from tt_policy_nodes.ros.deployment import InProcess, require_distinct
from tt_policy_nodes.ros.host import LiveHost
from tt_policy_nodes.ros.log import log_through_ros
from tt_policy_nodes.ros.run_mark import RunMark


def run_nodes(classes: Sequence[type[Node]], ros_arguments: Sequence[str], deployment: InProcess | None = None) -> None:
    """Run until a signal comes, the device fails or no node is left. A failure is raised once everything is closed."""
    sys.setswitchinterval(0.001)  # other threads give up the interpreter sooner, which keeps a command stream steady
    deployment = deployment or InProcess()
    names = {*parameter_names(classes), *deployment.foreign}
    hosts: list[LiveHost] = []
    marks: list[RunMark] = []
    with stopped_by_signals() as stop, ExitStack() as cleanup:
        try:
            log_through_ros()
            context = cleanup.enter_context(ros_context(ros_arguments))
            for node in classes:
                hosts.append(LiveHost(context, node.NAME, node.PARAMETERS, names))
                cleanup.callback(hosts[-1].close)
            _serve(classes, hosts, deployment, marks, cleanup, stop)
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
    deployment: InProcess,
    marks: list[RunMark],
    cleanup: ExitStack,
    stop: threading.Event,
) -> None:
    names = [host.node.get_fully_qualified_name() for host in hosts]
    require_distinct(names, classes[0].NAME)
    own_marks = []
    for host, name in zip(hosts, names, strict=True):
        if host.parameters.get("autostart"):
            own_marks.append(RunMark(host.node.context.get_domain_id(), name))
            host.autostart_refusal = own_marks[-1].autostart_refusal() or deployment.autostart_refusal
    watchdog = cleanup.enter_context(closing(Watchdog()))
    device = cleanup.enter_context(deployment.device(hosts))
    # The garbage collector would stop every thread for many ticks to scan the imports' objects, so it is told to skip
    # all that exists now. The models come after that, so that a replaced one is still freed.
    gc.freeze()
    cleanup.callback(gc.unfreeze)  # or ttnn reports every tensor as leaked at exit
    nodes = [node(host, host.parameters, device) for node, host in zip(classes, hosts, strict=True)]
    # No node runs, and so takes a lease, before all have loaded.
    loaded = deployment.gather({"build_only": any(host.parameters["build_only"] for host in hosts)})
    device.start()
    if any(process["build_only"] for process in loaded):
        hosts[0].log.info("Built. Exiting, as build_only is set.")
        return
    marks += own_marks
    for mark in marks:
        mark.write()
    deployment.gather({"is_ready": True})
    deployment.is_running = True
    if device.device_timeout:
        watchdog.start(device.device_timeout + WATCHDOG_MARGIN)
    # A thread for each node, so that a planning tick never delays a robot's commands.
    for node, host in zip(nodes, hosts, strict=True):
        host.log.info(f"Ready on {device.description}")
        thread = threading.Thread(target=_live, args=(node, host, hosts, stop), name=host.name)
        thread.start()
        cleanup.callback(thread.join)
    while not stop.is_set():
        deployment.sleep(0.1)  # not stop.wait(): a signal handler must not find the event's lock taken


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
            _report_failure_until(host, stop)
    finally:
        stop.set()


def _report_failure_until(host: LiveHost, stop: threading.Event) -> None:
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
