"""One owner for the device, its models and their traces."""

from tt_policy_nodes.device.manager import DeviceManager

__all__ = ["DeviceManager"]
