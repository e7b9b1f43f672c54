"""What every driver does to put nodes on one device."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.nodes.host import Host, Node

if TYPE_CHECKING:
    from tt_policy_nodes.device import DeviceManager

_CLASSES = {"policy": "PolicyNode", "planner": "PlannerNode"}
KINDS = tuple(_CLASSES)
_NO_CHOICE = {"backend": "auto", "threads": 0}


def node_class(kind: str) -> type[Node]:
    return getattr(importlib.import_module(f"tt_policy_nodes.nodes.{kind}"), _CLASSES[kind])


def parameter_names(classes: Iterable[type[Node]]) -> set[str]:
    return {parameter.name for node in classes for parameter in node.PARAMETERS}


def device_for(hosts: Sequence[Host]) -> DeviceManager:
    """The one device of a process."""
    from tt_policy_nodes.device import DeviceManager

    return DeviceManager(**device_settings(hosts))


def device_settings(hosts: Sequence[Host]) -> dict[str, Any]:
    """The arguments of `DeviceManager`. A node that leaves a setting out follows the node that gives it."""
    settings = {}
    for name in ("backend", "device_id", "precision", "threads", "device_timeout"):
        given = {host.name: host.parameters[name] for host in hosts if host.parameters.is_given(name)}
        given = {node: value for node, value in given.items() if value != _NO_CHOICE.get(name)}
        if len(set(given.values())) > 1:
            listed = " but ".join(f"{value} for {node}" for node, value in given.items())
            raise ConfigError(f"The nodes of one process share one device, yet '{name}' is {listed}. Make them agree.")
        settings[name] = next(iter(given.values()), hosts[0].parameters[name])
    for name in ("threads", "device_timeout"):
        settings[name] = settings[name] or None
    return settings
