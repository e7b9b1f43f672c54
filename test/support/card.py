"""Running tests on the mock card and on the simulator."""

import os
from importlib.util import find_spec

import pytest

from support.processes import in_child


def in_own_process(test):
    """ttnn is set up once for each process, and its failures can end one."""
    return in_child(test, before=require_ttnn)


def on_mock_card(test):
    """These share one process, in which ttnn is set up for the mock P150."""
    return in_child(test, before=require_ttnn, group="mock card")


def require_ttnn():
    if find_spec("ttnn") is None:
        pytest.skip("needs ttnn")


def on_simulator(test):
    for mark in (
        pytest.mark.simulator,
        pytest.mark.timeout(3 * 3600),
        pytest.mark.skipif("TT_METAL_SIMULATOR" not in os.environ, reason="TT_METAL_SIMULATOR names no simulator"),
    ):
        test = mark(test)
    return in_own_process(test)


def skip_the_weights(monkeypatch):
    """The mock card keeps no values, so only their room is taken. Reading and converting them is most of a load.

    Call it with the device open, as it imports ttnn.
    """
    import torch

    from tt_policy_nodes.backends.card.ops import StockOps
    from tt_policy_nodes.device.allocator import reuse_freed_memory
    from tt_policy_nodes.policy.tensors import TensorFiles

    read = TensorFiles.read

    def zeros(files, name, shape, part=slice(None), widen=True):
        dtype = read(files, name, shape, slice(0), widen).dtype  # which checks the name and the shape
        return torch.zeros((), dtype=dtype).expand(shape)[part]

    def allocate(ops, values, dtype):
        tensor = ops.allocate_persistent(values.shape, dtype)
        ops.weights.add(tensor.tensor_id)
        return tensor

    # No weight stays on the host, so each temporary may take the pages of the last.
    monkeypatch.setattr("tt_policy_nodes.device.manager.return_freed_memory", reuse_freed_memory)
    monkeypatch.setattr(TensorFiles, "read", zeros)
    monkeypatch.setattr(StockOps, "upload", allocate)
