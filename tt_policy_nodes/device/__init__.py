"""One owner for the device, its models and their traces: in this process, or in a server."""

from typing import TypeAlias

import tt_policy_nodes.moved  # noqa: F401
from tt_policy_nodes.device.client import DeviceClient, connect
from tt_policy_nodes.device.manager import DeviceManager

Device: TypeAlias = DeviceManager | DeviceClient

__all__ = ["Device", "DeviceClient", "DeviceManager", "connect"]
