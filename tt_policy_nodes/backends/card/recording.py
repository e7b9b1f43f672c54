"""What ttnn really dispatched for a stage, from its own graph capture."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import ttnn

from tt_policy_nodes.backends.card.numerics import tiles
from tt_policy_nodes.backends.card.ops import Product
from tt_policy_nodes.backends.card.timing import Stock
from tt_policy_nodes.errors import DeviceError

Nodes: TypeAlias = list[dict[str, Any]]

_TRANSFERS = ("Tensor::to_device", "Tensor::cpu", "tt::tt_metal::copy_to_device")


@contextmanager
def recording() -> Iterator[Nodes]:
    """The list is filled when the block ends."""
    nodes: Nodes = []
    ttnn.graph.begin_graph_capture(ttnn.graph.RunMode.NORMAL)
    ttnn.graph.disable_python_io_recording()
    try:
        yield nodes
    finally:
        nodes += ttnn.graph.end_graph_capture()


def _calls(nodes: Nodes) -> Nodes:
    return [node for node in nodes if node["node_type"] == "function_start"]


def _programs(nodes: Nodes) -> Nodes:
    return [node for node in _calls(nodes) if node["params"]["name"].endswith("Operation")]


def _memory_changes(nodes: Nodes) -> Iterator[tuple[int, dict[str, Any]]]:
    for node in nodes:
        if sign := {"buffer_allocate": 1, "buffer_deallocate": -1}.get(node["node_type"]):
            yield sign, node["params"]


def check_capture(nodes: Nodes, stage: str) -> None:
    """A trace can hold no transfer to or from the host, and a buffer that outlives its capture would be overwritten."""
    if transfers := [node["params"]["name"] for node in _calls(nodes) if node["params"]["name"] in _TRANSFERS]:
        raise DeviceError(f"The stage '{stage}' cannot be captured: it calls {transfers[0]}.")
    alive: set[tuple[str, int]] = set()
    for sign, buffer in _memory_changes(nodes):
        (alive.add if sign > 0 else alive.discard)((buffer["type"], buffer["address"]))
    if alive:
        raise DeviceError(f"The stage '{stage}' cannot be captured: it keeps {len(alive)} buffer(s) that it allocated.")


def stock_programs(nodes: Nodes, cores: int) -> Iterator[Stock]:
    """All but those of `StockOps.planned`, which are our kernels and the products of two matrices."""
    for program in _programs(nodes):
        name, inputs = program["params"]["name"], [nodes[index]["params"] for index in program["input_tensors"]]
        shapes = [[int(size) for size in re.findall(r"\d+", str(x["shape"]))] for x in inputs]
        if not (name.startswith("GenericOp") or (name.startswith("Matmul") and len(shapes[0]) == 2)):
            in_tiles = [[*shape[:-2], *map(tiles, shape[-2:])] for shape in shapes]
            shard = re.search(r"shape\W+(\d+),\s*(\d+)", inputs[0].get("memory_config", ""))
            on_core = tiles(int(shard[1])) * tiles(int(shard[2])) if shard else 0
            yield Stock(name, in_tiles, inputs[0].get("buffer_type") == ttnn.BufferType.DRAM.value, cores, on_core)


def count_costs(nodes: Nodes, weights: Collection[int], products: Sequence[Product], cores: int) -> dict[str, int]:
    """`weights` are the ids of the tensors that were uploaded at load."""
    programs = _programs(nodes)
    operands = [nodes[index]["params"] for program in programs for index in program["input_tensors"]]
    alive, peak = {"L1": 0, "DRAM": 0}, {"L1": 0, "DRAM": 0}
    for sign, buffer in _memory_changes(nodes):
        kind = buffer["type"]
        if kind in alive:
            alive[kind] += sign * int(buffer["max_size_per_bank" if kind == "L1" else "size"])
            peak[kind] = max(peak[kind], alive[kind])
    placed = [(product, product.cores) for product in products if product.cores is not None]
    return {
        "programs": len(programs),
        "weight_bytes_read": sum(int(x["size"]) for x in operands if x["tensor_id"] in weights),
        "flops": sum(product.flops for product in products),
        "flop_passes": sum(product.flops * product.passes for product in products),
        "well_spread_flops": sum(
            product.flops for product, used in placed if used >= min(cores / 2, product.output_tiles)
        ),
        "peak_cores": max((used for _, used in placed), default=0),
        "peak_l1_bytes_per_core": peak["L1"],
        "peak_dram_bytes": peak["DRAM"],
    }
