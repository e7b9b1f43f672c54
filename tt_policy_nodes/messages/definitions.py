"""Where message definitions come from: rosbags for ROS's own, installed packages or our table for the rest."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from rosbags.interfaces import Nodetype
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages import autoware, control
from tt_policy_nodes.resources import data_folder

_STORES = {"humble": Stores.ROS2_HUMBLE, "kilted": Stores.ROS2_KILTED}


@cache
def typestore(name: str | None = None) -> Typestore:
    """The process's one store. It knows the type `name`, and all that it nests, from this call on."""
    if name is None:
        return get_typestore(_STORES.get(os.environ.get("ROS_DISTRO", ""), Stores.ROS2_JAZZY))
    store = typestore()
    if name not in store.fielddefs:
        parsed = get_types_from_msg(_definition(name), name)
        for nested in _nested_types(parsed[name][1]):
            typestore(nested)
        store.register(parsed)
    return store


def installed_definition(name: str) -> Path | None:
    """The `.msg` file of a type in the sourced ROS workspaces, if they have it."""
    package, _, short = name.split("/")
    for prefix in filter(None, os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)):
        path = Path(prefix, "share", package, "msg", f"{short}.msg")
        if path.is_file():
            return path
    return None


def _definition(name: str) -> str:
    if name.count("/") == 2:
        own = data_folder("msg") / f"{name.rpartition('/')[2]}.msg"
        if name.startswith("tt_policy_nodes/") and own.is_file():
            return own.read_text(encoding="utf-8")
        # Autoware's definitions drift between releases, and its nodes speak the installed ones.
        if path := installed_definition(name):
            return path.read_text(encoding="utf-8")
    if definition := autoware.DEFINITIONS.get(name) or control.DEFINITIONS.get(name):
        return definition
    raise ConfigError(f"The message type {name} is unknown. Source the workspace that defines it.")


def _nested_types(fields: list[tuple[str, Any]]) -> Iterator[str]:
    for _, (kind, detail) in fields:
        if kind in (Nodetype.ARRAY, Nodetype.SEQUENCE):
            kind, detail = detail[0]
        if kind == Nodetype.NAME:
            yield detail
