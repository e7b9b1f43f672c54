"""Whether a client joins the device's own server, which all share, or needs one to itself."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from tt_policy_nodes.backends.choice import has_card
from tt_policy_nodes.device.server import mismatch
from tt_policy_nodes.device.session import server_status
from tt_policy_nodes.device.sockets import socket_path
from tt_policy_nodes.errors import ServerLostError


def shared_socket(settings: dict[str, Any]) -> Path | None:
    """The device's own socket, if it is a card, which takes one server, or if a server that fits listens there."""
    path, backend = socket_path(None, settings.get("device_id")), settings["backend"]
    if backend in ("auto", "ttnn") and settings.get("precision") != "float32" and has_card():
        return path
    with suppress(ServerLostError):
        status = server_status(path, timeout=60)  # it may be starting
        # The mock card computes no values, so only a node that asks for it gets it.
        if status and not mismatch(status, settings) and (status["has_values"] or backend != "auto"):
            return path
    return None
