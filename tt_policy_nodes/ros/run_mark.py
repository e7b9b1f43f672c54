"""Tells a respawned process from a fresh one, so that a robot never sets off by itself after a fault."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from tt_policy_nodes.errors import ConfigError

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class RunMark:
    """A file that exists from a node's start to its orderly end. A crash and SIGKILL leave it behind too."""

    def __init__(self, domain: int, node: str) -> None:
        home = Path(os.environ.get("ROS_HOME") or "~/.ros").expanduser()
        self._path = home / "tt_policy_nodes" / f"{domain}{node.replace('/', '.')}.running"
        self._boot = b""
        with suppress(OSError):
            self._boot = _BOOT_ID.read_bytes()

    def autostart_refusal(self) -> str:
        """Why autostart must not act. A mark from before the machine was started is no reason."""
        try:
            boot = self._path.read_bytes()
        except OSError:
            return ""
        if len(boot) == len(self._boot) and boot != self._boot:
            return ""
        return "This node's last run ended in a fault, or has not ended, so autostart is ignored. Call ~/enable."

    def write(self) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.write_bytes(self._boot)
        except OSError as error:
            if not self._path.is_file():  # on a full disk, an empty one does as well
                raise ConfigError(
                    f"autostart needs to write {self._path}, and cannot: {error.strerror}. Set ROS_HOME to a folder "
                    "that can be written, or leave autostart off."
                ) from error

    def remove(self) -> None:
        with suppress(OSError):
            self._path.unlink()
