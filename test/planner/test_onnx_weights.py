"""The graphs here cannot be run. They hold each weight where upstream's exporter and onnxsim leave it."""

import json
import shutil
from contextlib import suppress

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from support.autoware import ARGUMENTS, small_arguments, small_weights
from support.paths import oracle
from support.properties import seeded
from support.seeded_weights import seeded_weights
from tt_policy_nodes.errors import CheckpointError
from tt_policy_nodes.planner.checkpoint.files import read_checkpoint

SMALL = small_weights(small_arguments())
SINGLE = "diffusion_planner.onnx"
STATIC = "encoder.static_encoder.projection"
AGENTS = "decoder.dit.agent_embedding.weight"


class Graph:
    def __init__(self, inputs=(("route_lanes", []), ("sampled_trajectories", [])), outputs=()):
        self.inputs, self.outputs, self.constants, self.nodes = dict(inputs), list(outputs), {}, []

    def add(self, operation, inputs, outputs=None, **attributes):
        self.nodes.append(helper.make_node(operation, inputs, outputs or [f"t{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, value, name=None):
        name = name or f"onnx::{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name

    def save(self, path, **options):
        def declared(name, shape=()):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        inputs, outputs = [declared(*item) for item in self.inputs.items()], map(declared, self.outputs)
        constants = [numpy_helper.from_array(value, name) for name, value in self.constants.items()]
        onnx.save(helper.make_model(helper.make_graph(self.nodes, "", inputs, outputs, constants)), path, **options)


def after_layout(layout, weights):
    def value(entry):
        tensor = weights[entry["tensor"]][slice(*entry.get("rows", [None]))]
        return tensor.T if entry["transposed"] else tensor

    graph = Graph((each["name"], each["shape"]) for each in layout["inputs"])
    nodes, biases = {}, {}
    for entry in layout["weights"]:
        stored = np.concatenate([value(part) for part in entry["parts"]], axis=1) if "parts" in entry else value(entry)
        node = nodes.setdefault(entry["node"] or entry["name"], {**entry, "inputs": ["x", "x", "x"]})
        node["inputs"][entry["input"]] = graph.constant(stored.reshape(entry["shape"]), entry["name"])
        if entry["op"] == "Add":
            biases[entry["tensor"], str(entry.get("rows"))] = node
    for node in nodes.values():
        if node["op"] == "MatMul":
            outputs = [graph.add("MatMul", node["inputs"][:2])]
            if "parts" in node:
                product, outputs = outputs, [f"part{index}" for index in range(len(node["parts"]))]
                graph.add("Split", product, outputs, axis=-1)
            for part, output in zip(node.get("parts", [node]), outputs, strict=True):
                add = biases[part["tensor"].removesuffix("weight") + "bias", str(part.get("rows"))]
                add["inputs"][1 - add["input"]] = output
    for node in nodes.values():
        if node["op"] != "MatMul":
            graph.add(node["op"], node["inputs"], **({"transB": node["transB"]} if "transB" in node else {}))
    return graph


@pytest.mark.parametrize(("form", "is_split"), [("exported", True), ("exported", False), ("simplified", True)])
def test_every_tensor_is_recovered_bit_for_bit_from_upstreams_layouts(tmp_path, form, is_split):
    layouts = json.loads(oracle("planner/onnx_layout.json").read_text())[form]
    weights = dict(seeded_weights(oracle("planner/manifest.json"), 0))
    shutil.copyfile(ARGUMENTS, tmp_path / ARGUMENTS.name)
    for name, layout in layouts.items():
        if (name != SINGLE) == is_split:
            after_layout(layout, weights).save(tmp_path / name)

    _, tensors = read_checkpoint(tmp_path)
    assert tensors.keys() == weights.keys()
    assert all(tensors[name].tobytes() == weights[name].tobytes() for name in weights)


def without(*names, weights=SMALL):
    """A graph that holds all other tensors under their names."""
    graph = Graph()
    graph.constants = {name: tensor for name, tensor in weights.items() if name not in names}
    return graph


def read(folder, graph, later_revision=None, **options):
    (folder / "args.json").write_text(json.dumps(small_arguments()))
    graph.save(folder / SINGLE, **options)
    return read_checkpoint(folder, later_revision)


@pytest.mark.parametrize("keeps_identity", [True, False])
def test_equal_biases_that_are_stored_once_are_both_found(tmp_path, keeps_identity):
    first, second = f"{STATIC}.fc1.bias", f"{STATIC}.fc2.bias"
    weights = {**SMALL, second: SMALL[first]}
    graph = without(second, weights=weights)
    graph.add("Gemm", ["x", f"{STATIC}.fc1.weight", first], transB=1)
    alias = graph.add("Identity", [first], [second]) if keeps_identity else first
    graph.add("Gemm", ["x", f"{STATIC}.fc2.weight", alias], transB=1)
    np.testing.assert_equal(read(tmp_path, graph)[1], weights)


def test_a_bias_that_leads_to_two_matrices_is_no_reason_to_guess(tmp_path):
    graph = without(f"{STATIC}.fc2.weight")
    for matrix in (SMALL[f"{STATIC}.fc2.weight"], np.eye(64, dtype=np.float32)):
        graph.add("Add", [f"{STATIC}.fc2.bias", graph.add("MatMul", ["x", graph.constant(matrix.T)])])
    with pytest.raises(CheckpointError, match=rf"missing, first {STATIC}\.fc2\.weight"):
        read(tmp_path, graph)


def test_a_fused_product_and_folded_embeddings_are_found(tmp_path):
    graph = without(f"{STATIC}.fc2.weight", AGENTS, "encoder.route_position_embedding")
    graph.add("Gemm", ["x", graph.constant(SMALL[f"{STATIC}.fc2.weight"].T), f"{STATIC}.fc2.bias"])
    graph.add("Constant", [], value=numpy_helper.from_array(SMALL[AGENTS][None, [0] + [1] * 320]))
    graph.constant(SMALL["encoder.route_position_embedding"])
    np.testing.assert_equal(read(tmp_path, graph)[1], SMALL)


def revision(first_row, last_operation):
    graph = without()
    graph.add("Concat", [graph.add("Slice", ["ego_agent_past", graph.constant([first_row])])])
    graph.outputs = [graph.add(last_operation, ["x"], ["encoding"])]
    return graph


def test_the_graph_tells_the_revision(tmp_path):
    assert not read(tmp_path, revision(0, "LayerNormalization"))[0].later_revision
    assert read(tmp_path, revision(-6, "Where"))[0].later_revision
    with pytest.raises(CheckpointError, match="mix two revisions"):
        read(tmp_path, revision(-6, "LayerNormalization"))
    with pytest.raises(CheckpointError, match="is the released network"):
        read(tmp_path, revision(0, "LayerNormalization"), later_revision=True)


def test_a_graph_of_another_version_than_the_json_is_refused(tmp_path):
    graph = without()
    graph.inputs["neighbor_agents_past"] = ["batch", 32, 31, 11]
    with pytest.raises(CheckpointError, match="takes 32 neighbours"):
        read(tmp_path, graph)


def test_external_data_is_read_from_the_graphs_folder_only(tmp_path):
    np.testing.assert_equal(read(tmp_path, without(), save_as_external_data=True, location="xx_data")[1], SMALL)
    (tmp_path / "inner").mkdir()
    shutil.copy(tmp_path / "args.json", tmp_path / "inner")
    (tmp_path / "inner" / SINGLE).write_bytes((tmp_path / SINGLE).read_bytes().replace(b"xx_data", b"../data"))
    with pytest.raises(CheckpointError, match="outside that folder"):
        read_checkpoint(tmp_path / "inner")


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graph")
    read(folder, revision(0, "LayerNormalization"))
    return folder, (folder / SINGLE).read_bytes()


@seeded(60)
@given(st.integers(0, 600), st.binary(max_size=4), st.booleans())
def test_a_damaged_graph_gives_all_tensors_or_our_error(whole, place, garbage, is_cut):
    folder, data = whole
    (folder / SINGLE).write_bytes(data[:place] + garbage + (b"" if is_cut else data[place + len(garbage) :]))
    with suppress(CheckpointError):
        assert read_checkpoint(folder)[1].keys() == SMALL.keys()
