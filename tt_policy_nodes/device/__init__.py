"""One owner for the device, its models and their traces."""

import tt_policy_nodes.moved  # noqa: F401
from tt_policy_nodes.device.manager import DeviceManager

__all__ = ["DeviceManager"]
