import pytest
import torch

from support.host import World
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.nodes.assembly import device_for


def hosts(*threads):
    world = World()
    return [world.add_host(f"node{n}", (), {"backend": "torch", "threads": count}) for n, count in enumerate(threads)]


def test_threads_follow_the_node_that_limits_them():
    before = torch.get_num_threads()
    try:
        with device_for(hosts(0, 0)):
            assert torch.get_num_threads() == before
        with device_for(hosts(0, before + 1)) as device:
            assert f"{before + 1} thread" in device.description
    finally:
        torch.set_num_threads(before)
    with pytest.raises(ConfigError, match="'threads' is 1 for node0 but 2 for node1"):
        device_for(hosts(1, 2))
