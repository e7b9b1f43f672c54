"""ROS's rules for topic names, for hosts that have no rcl to apply them."""

from __future__ import annotations

import re
from collections.abc import Iterable

from tt_policy_nodes.errors import ConfigError

_NAME = re.compile(r"~|(~/|/)?[A-Za-z_]\w*(/[A-Za-z_]\w*)*", re.ASCII)


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ConfigError(
            f"'{name}' is not a valid ROS name. Use letters, digits and underscores between single slashes, "
            "and start no part with a digit."
        )
    return name


def resolve_name(name: str, node: str, namespace: str, remappings: Iterable[tuple[str, str]] = ()) -> str:
    """The full name of a topic or service. The first remapping that matches wins."""

    def expand(name: str) -> str:
        if checked_name(name).startswith("/"):
            return name
        return f"{namespace.rstrip('/')}/{name.replace('~', node)}"

    full = expand(name)
    return next((expand(target) for source, target in remappings if expand(source) == full), full)
