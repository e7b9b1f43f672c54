"""Joining a Ray cluster, or starting a local one that neither listens nor calls beyond loopback."""

from __future__ import annotations

import logging
import os
import signal
import socket
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import ray
from ray._private import ray_constants
from ray._private.node import Node

from tt_policy_nodes.errors import ConfigError, gist

LOCAL_NODE: dict[str, Any] = {
    "include_dashboard": False,
    "resources": {"TPU": 0},  # on finding one, Ray asks Google's metadata server about it
    "object_store_memory": 100 << 20,  # only paths and verdicts pass through it
}
_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
_CONNECT_TIMEOUT = 10.0  # seconds


@contextmanager
def on_loopback() -> Iterator[None]:
    """For the nodes that this process starts. Should Ray rename what is patched here, this raises and none starts."""
    # By default Ray finds its own address by the route to 8.8.8.8, listens there, and puts that in place of localhost.
    variables = {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0", "RAY_USAGE_STATS_ENABLED": "0"}
    # Even without a dashboard and usage statistics, the API server asks three clouds' metadata servers where it runs,
    # and has no switch for that. The autoscaler's and the logs' monitors are just of no use here.
    not_started = dict.fromkeys(("start_api_server", "start_monitor", "start_log_monitor"), mock.DEFAULT)
    with (
        mock.patch.dict(os.environ, variables),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        mock.patch.multiple(Node, **not_started),
    ):
        yield


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Without an address, to a local Ray that ends with the block, whatever RAY_ADDRESS says."""
    with ExitStack() as cleanup:
        try:
            if address is None:
                folder = tempfile.TemporaryDirectory(
                    prefix="tt-", ignore_cleanup_errors=True
                )  # sockets' paths are short
                settings = {**LOCAL_NODE, "_temp_dir": cleanup.enter_context(folder)}
                cleanup.enter_context(on_loopback())
            else:
                settings = {}
                if address != "auto" and _reached_host(address) in ("localhost", "127.0.0.1", "::1"):
                    cleanup.enter_context(on_loopback())
            cleanup.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))  # Ray sets its own
            # Ray would print a page for each lost worker, amid the verdicts. The runner says so in a line.
            cleanup.enter_context(mock.patch("ray._private.worker._worker_logs_enabled", False))
            cleanup.callback(ray.shutdown)
            ray.init(address or "local", **settings, **_QUIET)
        except (OSError, ValueError, RuntimeError, AttributeError, ray.exceptions.RayError) as error:
            what = f"The Ray cluster at {address} cannot be joined" if address else "A local Ray cannot be started"
            mend = "Run this on one of its nodes." if address else "--workers 0 needs none."
            raise ConfigError(f"{what}: {gist(error).rstrip('.')}. {mend}") from error
        yield


def _reached_host(address: str) -> str:
    """Ray itself would go on trying for minutes."""
    parts = urlsplit(f"//{address}")
    if not (parts.hostname and parts.port) or parts.path:
        raise ValueError("give HOST:PORT of its head, or auto")
    socket.create_connection((parts.hostname, parts.port), _CONNECT_TIMEOUT).close()
    return parts.hostname
