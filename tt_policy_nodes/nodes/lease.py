"""A node's claim on the device, which keeps others from loading a model and so stalling it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from tt_policy_nodes.device import Device
from tt_policy_nodes.errors import PolicyNodesError


@dataclass
class Lease:
    device: Device
    reason: str  # a refused load quotes it
    is_held: bool = False

    def acquire(self) -> None:
        """Raises PolicyNodesError if the device server does not grant it."""
        if not self.is_held:
            self.device.freeze(self.reason)
            self.is_held = True

    def release(self) -> None:
        if self.is_held:
            self.is_held = False
            with suppress(PolicyNodesError):  # a lease also ends with its connection
                self.device.thaw(self.reason)
