"""Where a process of nodes gets its device: its own, or a device server's."""

from __future__ import annotations

import atexit
import hashlib
import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tt_policy_nodes.device import Device, connect
from tt_policy_nodes.device.allocator import reuse_freed_memory
from tt_policy_nodes.device.kinds import Plain
from tt_policy_nodes.device.sharing import shared_socket
from tt_policy_nodes.device.sockets import socket_folder
from tt_policy_nodes.errors import ConfigError, DeviceError
from tt_policy_nodes.nodes.assembly import agreed_settings, device_for, given_settings
from tt_policy_nodes.ros.host import LiveHost


class InProcess:
    """The nodes and their device in one process."""

    foreign: Collection[str] = ()  # the parameters of nodes in other processes that were started with this one
    autostart_refusal = ""
    is_running = False  # the nodes have begun to serve

    @contextmanager
    def device(self, hosts: Sequence[LiveHost]) -> Iterator[Device]:
        device = device_for(hosts)
        try:
            yield device
        finally:
            device.close()
            if device.is_abandoned:
                hosts[0].fail(DeviceError("The device could not be closed."))
                atexit.register(os._exit, 2)  # or ttnn's own clean-up would wait for it once more

    def gather(self, fields: Plain) -> list[Plain]:
        """Wait until every process that was started with this one is here, and give the fields of each."""
        return [fields]

    def sleep(self, seconds: float) -> None:
        """Raises the failure of another process that ends this one too."""
        time.sleep(seconds)


class OnServer(InProcess):
    """One node, as a client of a device server."""

    _nodes: list[Plain] | None = None  # kept for a node that is configured again: the other does not wait for that

    @contextmanager
    def device(self, hosts: Sequence[LiveHost]) -> Iterator[Device]:
        (host,) = hosts
        name, domain = host.node.get_fully_qualified_name(), host.node.context.get_domain_id()
        nodes = self._nodes = self._nodes or self.gather({"name": name, "given": given_settings(host, "device_socket")})
        require_distinct([node["name"] for node in nodes], "groot_policy")
        settings = {
            "backend": "auto",
            "device_timeout": host.parameters["device_timeout"],
            **agreed_settings({node["name"]: node["given"] for node in nodes}),
        }
        settings["device_timeout"] = settings["device_timeout"] or None
        path = settings.pop("device_socket", None) or shared_socket(settings)
        if path is None and len(nodes) > 1 and _is_on_cpu(settings):
            # On a CPU there is nothing to share, and in one queue a plan would wait for a chunk's stage.
            if "OMP_NUM_THREADS" not in os.environ:
                settings.setdefault("threads", max(1, len(os.sched_getaffinity(0)) // len(nodes)))
            path = _own_socket(domain, [name])
        reuse_freed_memory()
        device = connect(path or _own_socket(domain, [node["name"] for node in nodes]), name=name, **settings)
        try:
            yield device
        finally:
            device.close(returns=self._returns(host))

    def _returns(self, host: LiveHost) -> bool:
        """Whether the node may be started again in a moment, as after a failure of its own."""
        return self.is_running and host.failure is not None and not isinstance(host.failure, DeviceError)


def require_distinct(names: list[str], example: str) -> None:
    if len(set(names)) < len(names):
        raise ConfigError(f"Both nodes would be named {names[0]}. Say which one is meant: -r {example}:__node:=NAME.")


def _is_on_cpu(settings: dict[str, Any]) -> bool:
    """Without torch, NVIDIA's driver is the only sign of a GPU."""
    return settings["backend"] == "torch" or (settings["backend"] == "auto" and not Path("/dev/nvidiactl").exists())


def _own_socket(domain: int, names: list[str]) -> Path:
    """The same after a restart, so that the nodes find their models."""
    return socket_folder() / f"nodes-{hashlib.sha256(repr((domain, names)).encode()).hexdigest()[:12]}.sock"
