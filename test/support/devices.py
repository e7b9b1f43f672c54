"""Device managers for tests of the networks."""

from tt_policy_nodes.backends.torch_backend import cpu_ops
from tt_policy_nodes.device import DeviceManager


def torch_device(tile=1):
    """With a tile of 32 the networks pad, mask and choose buckets as on the card, and torch computes the values."""
    device = DeviceManager("torch")
    device._backend.ops = cpu_ops(tile)
    return device
