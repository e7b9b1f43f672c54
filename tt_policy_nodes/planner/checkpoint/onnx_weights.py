"""Recovers upstream's state dict from its exported ONNX graphs.

The exporter keeps the names of biases and norms, but stores most matrices transposed under a running number, and
onnxsim cuts, joins and fuses some. So a matrix is found by following the graph from its bias, never by a node's name.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import external_data_helper, numpy_helper

from tt_policy_nodes.errors import CheckpointError

_ROUTE_EMBEDDING = "encoder.route_position_embedding"
_AGENT_EMBEDDING = "decoder.dit.agent_embedding.weight"
_Shapes = Mapping[str, tuple[int, ...]]


def read_graphs(paths: Sequence[Path], shapes: _Shapes, agents: int) -> tuple[dict[str, np.ndarray], bool]:
    """The tensors that the graphs hold, and whether they compute upstream's later revision."""
    tensors: dict[str, np.ndarray] = {}
    signs: dict[str, bool] = {}
    for path in paths:
        try:
            graph = _Graph(path)
            _check_capacity(graph, agents, path)
            tensors.update(_recover(graph, shapes, agents))
            signs.update({f"{path.name} {sign}": later for sign, later in _revision_signs(graph)})
        except CheckpointError:
            raise
        except Exception as error:  # protobuf, onnx and NumPy each have their own for a file that makes no sense
            raise CheckpointError(
                f"{path} is damaged or is not a Diffusion Planner ONNX graph ({error}). Download or export it again."
            ) from error
    if len(set(signs.values())) > 1:
        found = "; ".join(f"{sign}: {'yes' if later else 'no'}" for sign, later in signs.items())
        raise CheckpointError(f"The ONNX graphs mix two revisions of the network ({found}). Export them together.")
    return tensors, any(signs.values())


class _Graph:
    def __init__(self, path: Path) -> None:
        graph = onnx.load(path, format="protobuf", load_external_data=False).graph
        self._folder = path.parent
        self.inputs = {
            value.name: [axis.dim_value for axis in value.type.tensor_type.shape.dim] for value in graph.input
        }
        self.outputs = [value.name for value in graph.output]
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.producers: dict[str, onnx.NodeProto] = {}
        self.consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in graph.node:
            self.producers.update(dict.fromkeys(node.output, node))
            for name in node.input:
                self.consumers[name].append(node)
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = node.attribute[0].t
            elif node.op_type == "Identity" and node.input[0] in self.constants:  # equal tensors are stored once
                self.constants[node.output[0]] = self.constants[node.input[0]]

    def value(self, name: str) -> np.ndarray:
        tensor = self.constants[name]
        if external_data_helper.uses_external_data(tensor):
            location = external_data_helper.ExternalDataInfo(tensor).location
            if Path(location).is_absolute() or ".." in Path(location).parts:
                raise CheckpointError(f"An ONNX graph in {self._folder} names data outside that folder: {location}.")
        return numpy_helper.to_array(tensor, str(self._folder))

    def shaped(self, *shape: int) -> list[str]:
        return [name for name, tensor in self.constants.items() if tuple(tensor.dims) == shape]

    def feeds(self, name: str, operation: str) -> bool:
        return any(node.op_type == operation for node in self.consumers[name])

    def matrices_before(self, bias: str) -> list[np.ndarray]:
        """The different matrices [outputs, inputs] whose product gets this bias added."""
        found: dict[tuple[str, int], np.ndarray] = {}
        for node in self.consumers[bias]:
            if node.op_type == "Gemm" and node.input[1] in self.constants:
                transposed = any(attribute.name == "transB" and attribute.i for attribute in node.attribute)
                found[node.input[1], 0] = self.value(node.input[1]) if transposed else self.value(node.input[1]).T
            elif node.op_type == "Add":
                operand = node.input[1] if node.input[0] == bias else node.input[0]
                product, part, parts = self.producers.get(operand), 0, 1
                if product and product.op_type == "Split":  # onnxsim joins the products that share their input
                    part, parts = list(product.output).index(operand), len(product.output)
                    product = self.producers.get(product.input[0])
                matrix = product.input[1] if product and product.op_type == "MatMul" else ""
                if matrix in self.constants and (matrix, part) not in found:
                    found[matrix, part] = np.split(self.value(matrix), parts, axis=1)[part].T
        return list(found.values())

    def matrix_before(self, bias: str) -> np.ndarray | None:
        """None unless it is beyond doubt."""
        matrices = self.matrices_before(bias)
        return matrices[0] if matrices and all(np.array_equal(matrices[0], other) for other in matrices[1:]) else None


def _check_capacity(graph: _Graph, agents: int, path: Path) -> None:
    """No weight's shape shows the number of neighbours, yet the plan depends on it."""
    axes = graph.inputs.get("neighbor_agents_past", [])
    if len(axes) == 4 and axes[1] not in (0, agents):
        raise CheckpointError(
            f"{path} takes {axes[1]} neighbours, but agent_num in the JSON file is {agents}. Use files of one version."
        )


def _recover(graph: _Graph, shapes: _Shapes, agents: int) -> dict[str, np.ndarray]:
    stored = {name.removeprefix("model."): name for name in graph.constants}
    # Biases beyond the configured depths are passed on too, so that the caller can refuse them.
    tensors = {
        name: graph.value(stored[name])
        for name in stored
        if name in shapes or re.fullmatch(r"(encoder|decoder)\.[\w.]+\.bias", name)
    }
    for weight, shape in shapes.items():
        bias = weight.removesuffix("weight") + "bias"
        if len(shape) != 2 or bias not in shapes:
            continue
        if bias in stored and weight not in stored:
            if (matrix := graph.matrix_before(stored[bias])) is not None:
                tensors[weight] = matrix
        elif weight in stored and bias not in stored:
            for node in graph.consumers[stored[weight]]:
                if node.op_type == "Gemm" and len(node.input) == 3 and node.input[2] in graph.constants:
                    tensors[bias] = graph.value(node.input[2])
    tensors = {**dict(_cut_projections(graph, shapes)), **dict(_embeddings(graph, shapes, agents)), **tensors}
    return {name: np.array(tensor, dtype=np.float32, order="C") for name, tensor in tensors.items()}


def _cut_projections(graph: _Graph, shapes: _Shapes) -> Iterator[tuple[str, np.ndarray]]:
    """Attention's `in_proj`, where onnxsim has cut it into Q and K, V. Their biases keep the module's path."""
    width = shapes[_AGENT_EMBEDDING][1]
    candidates = graph.shaped(width), graph.shaped(2 * width)
    for name in shapes:
        block = re.fullmatch(r"\w+\.(fusion|dit)\.(blocks\.\d+)\.(\w+)\.in_proj_bias", name)
        if not block:
            continue
        path = "/".join(block.groups()) + "/"
        parts = []
        for biases in candidates:
            pairs = ((bias, graph.matrix_before(bias)) for bias in biases if path in bias)
            parts.append(next(((graph.value(bias), matrix) for bias, matrix in pairs if matrix is not None), None))
        if parts[0] and parts[1]:
            yield name, np.concatenate([parts[0][0], parts[1][0]])
            yield name.removesuffix("bias") + "weight", np.concatenate([parts[0][1], parts[1][1]])


def _embeddings(graph: _Graph, shapes: _Shapes, agents: int) -> Iterator[tuple[str, np.ndarray]]:
    """The two tables that constant folding can leave without a name."""
    if "route_lanes" in graph.inputs and len(routes := graph.shaped(*shapes[_ROUTE_EMBEDDING])) == 1:
        yield _ROUTE_EMBEDDING, graph.value(routes[0])
    if "sampled_trajectories" not in graph.inputs:
        return
    width = shapes[_AGENT_EMBEDDING][1]
    rows = [name for name in graph.shaped(1, width) if not name.endswith("unknown_speed_emb.weight")]
    ego = [name for name in rows if graph.feeds(name, "Concat")]
    others = [name for name in rows if graph.feeds(name, "Expand")]
    if ego and others:
        yield _AGENT_EMBEDDING, np.concatenate([graph.value(ego[0]), graph.value(others[0])])
        return
    for name in graph.shaped(agents + 1, width) + graph.shaped(1, agents + 1, width):
        table = graph.value(name).reshape(-1, width)
        if (table[1:] == table[1]).all():
            yield _AGENT_EMBEDDING, table[:2]
            return


def _revision_signs(graph: _Graph) -> Iterator[tuple[str, bool]]:
    """What the graph shows of the two changes that make the later revision."""
    for node in graph.consumers["ego_agent_past"]:
        if node.op_type == "Slice" and graph.feeds(node.output[0], "Concat") and node.input[1] in graph.constants:
            yield "reads the newest ego history", bool(graph.value(node.input[1]).any())
    if "encoding" in graph.outputs:
        yield "zeroes absent tokens", graph.producers["encoding"].op_type == "Where"
    if "encoding" in graph.inputs and "sampled_trajectories" in graph.inputs:
        yield "masks absent tokens", graph.feeds("encoding", "Equal")
