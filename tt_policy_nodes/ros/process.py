"""A process of live nodes, from its arguments to its exit."""

from __future__ import annotations

import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import ExitStack, closing

from tt_policy_nodes.device.signals import stopped_by_signals
from tt_policy_nodes.errors import DeviceError, PolicyNodesError
from tt_policy_nodes.nodes.assembly import parameter_names
from tt_policy_nodes.nodes.host import Node
from tt_policy_nodes.ros.context import ros_context
from tt_policy_nodes.ros.deployment import InProcess, require_distinct
from tt_policy_nodes.ros.host import LiveHost
from tt_policy_nodes.ros.lifecycle import ManagedNode
from tt_policy_nodes.ros.loading import Loader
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
                hosts.append(LiveHost(context, node.NAME, node.PARAMETERS, names, is_managed=True))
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
    loader = cleanup.enter_context(closing(Loader(hosts, deployment, stop)))
    device = loader.open()
    nodes = [ManagedNode(node, host, loader) for node, host in zip(classes, hosts, strict=True)]
    build_only = any(host.parameters["build_only"] for host in hosts)
    for node in nodes:
        if build_only or node.host.parameters["initial_state"] != "unconfigured":
            node.load()
    # No node runs, and so takes a lease, before all have loaded.
    loaded = deployment.gather({"build_only": build_only})
    if loader.users:
        device.start()
    if any(process["build_only"] for process in loaded):
        hosts[0].log.info("Built. Exiting, as build_only is set.")
        return
    marks += own_marks
    for mark in marks:
        mark.write()
    deployment.gather({"is_ready": True})
    deployment.is_running = True
    loader.watch()
    # A thread for each node, so that a planning tick never delays a robot's commands.
    for node in nodes:
        thread = threading.Thread(target=_live, args=(node, hosts, stop), name=node.host.name)
        thread.start()
        cleanup.callback(thread.join)
    while not stop.is_set():
        deployment.sleep(0.1)  # not stop.wait(): a signal handler must not find the event's lock taken
        loader.run_jobs()


def _live(node: ManagedNode, hosts: Sequence[LiveHost], stop: threading.Event) -> None:
    host = node.host
    try:
        try:
            try:
                node.begin()
                while not stop.is_set() and host.failure is None:
                    host.spin_once()
            finally:
                node.close()
            host.send_last_result()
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
