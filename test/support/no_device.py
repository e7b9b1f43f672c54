"""A deployment for live nodes that load no model. Opening a device would import torch, which takes seconds."""

from contextlib import nullcontext

from support.host import Device
from tt_policy_nodes.ros.deployment import InProcess


class _NoDevice(Device):
    device_timeout, description = None, "nothing"

    def start(self):
        pass


class WithoutDevice(InProcess):
    def device(self, hosts):
        return nullcontext(_NoDevice())
