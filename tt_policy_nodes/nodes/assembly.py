"""What every driver does to put nodes on one device."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.nodes.host import Host, Node

_CLASSES = {"policy": "PolicyNode", "planner": "PlannerNode"}
KINDS = tuple(_CLASSES)
_DEVICE_SETTINGS = ("backend", "device_id", "precision", "threads", "device_timeout", "stock_operations")
_NO_CHOICE = {"backend": "auto", "threads": 0, "device_socket": ""}


def node_class(kind: str) -> type[Node]:
    return getattr(importlib.import_module(f"tt_policy_nodes.nodes.{kind}"), _CLASSES[kind])


def parameter_names(classes: Iterable[type[Node]]) -> set[str]:
    return {parameter.name for node in classes for parameter in node.PARAMETERS}


def device_for(hosts: Sequence[Host]) -> DeviceManager:
    """The one device of a process."""
    return DeviceManager(**device_settings(hosts))


def device_settings(hosts: Sequence[Host]) -> dict[str, Any]:
    """The arguments of `DeviceManager`."""
    settings = {name: hosts[0].parameters[name] for name in _DEVICE_SETTINGS}
    settings |= agreed_settings({host.name: given_settings(host) for host in hosts})
    return settings | {name: settings[name] or None for name in ("threads", "device_timeout")}


def given_settings(host: Host, *more: str) -> dict[str, Any]:
    given = {name: host.parameters[name] for name in (*_DEVICE_SETTINGS, *more) if host.parameters.is_given(name)}
    return {name: value for name, value in given.items() if value != _NO_CHOICE.get(name)}


def agreed_settings(by_node: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """A node that leaves a setting out follows the node that gives it."""
    settings = {name: value for given in by_node.values() for name, value in given.items()}
    for name, value in settings.items():
        if any(given.get(name, value) != value for given in by_node.values()):
            listed = " but ".join(f"{given[name]} for {node}" for node, given in by_node.items() if name in given)
            raise ConfigError(f"The nodes share one device, yet '{name}' is {listed}. Make them agree.")
    return settings
