"""The real ttnn on a mock card: it accepts every program, the models fit, and no modelled time rises."""

import itertools
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from support.card import in_own_process, on_mock_card, skip_the_weights
from support.groot import QWEN, Case, write_full_size, write_tiny
from support.planner_cases import read_case, write_seeded
from support.untrained import write_planner
from tt_policy_nodes.backends.card.tiling import PackTiles
from tt_policy_nodes.backends.choice import start_backend
from tt_policy_nodes.backends.graph import Call, Graph, Input, Pack, Stage
from tt_policy_nodes.backends.ops import Precision
from tt_policy_nodes.bench.card_model import TRACE_BYTES_PER_PROGRAM, modelled_milliseconds
from tt_policy_nodes.bench.workloads import SCENES, made_up_scene, policy_workload
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.errors import CheckpointError, DeviceError
from tt_policy_nodes.groot.checkpoint.description import Description
from tt_policy_nodes.groot.network.forward import GrootNetwork
from tt_policy_nodes.groot.network.model import GrootModel
from tt_policy_nodes.planner import Bucket, DiffusionPlanner, Guidance
from tt_policy_nodes.policy.tensors import TensorFiles

# The most modelled milliseconds of a call on a P150. Lower an entry when a change wins; none may rise.
PLAN_MS = {"typical": 9.8, "guided": 11.5, "full": 17.5}
N16_MS, N17_MS = {"accurate": 32.5, "fast": 28.6}, 37.3  # as docs/performance.md gives them
# With the longest prompt, and one to three cameras. A plan may wait for the longest stage.
CHUNK_MS = {"n15": (25.5, 32.3, 41.9), "n16": (33.2, 36.7, 40.9), "n17": (34.3, 37.7, 42.0)}
LONGEST_STAGE_MS = {"n15": 5.41, "n16": 3.4, "n17": 3.2}
GIGABYTES = {"planner": 0.417, "n15": 4.28, "n16": 6.08, "n17": 6.4, "fast n16": 4.71}  # of weights read
TEXT_TOKENS = 110  # the longest prompt of any release around 64 tokens of instruction


def assert_within(costs, milliseconds, gigabytes):
    """The lower bounds catch a count that has stopped seeing some of the work. The model is not an N150's."""
    assert milliseconds is None or 0.98 * milliseconds <= modelled_milliseconds(costs)[0] <= milliseconds
    assert 0.95 * gigabytes <= costs["weight_bytes_read"] / 1e9 <= gigabytes


def fidelities(monkeypatch):
    """Of every program from here on that is given one."""
    import ttnn

    seen = set()
    for name in ("WormholeComputeKernelConfig", "ComputeConfigDescriptor"):
        make = getattr(ttnn, name)
        monkeypatch.setattr(
            ttnn, name, lambda make=make, **given: seen.add(given["math_fidelity"].name) or make(**given)
        )
    return seen


def listening():
    return {socket.laddr for socket in psutil.Process().net_connections() if socket.status == psutil.CONN_LISTEN}


@on_mock_card
def test_both_full_size_models_fit_a_p150_with_all_buckets(tmp_path, monkeypatch):
    """The one load that goes the whole way from the file."""
    costs = check_both_full_size_models(tmp_path, monkeypatch, "11x10", with_weights=True)
    for name, milliseconds in PLAN_MS.items():
        assert_within(costs[name], milliseconds, GIGABYTES["planner"])
    assert_within(costs["chunk"], N17_MS, GIGABYTES["n17"])


@in_own_process
def test_both_full_size_models_fit_an_n150_which_never_runs_hifi4(tmp_path, monkeypatch):
    monkeypatch.setenv("TT_POLICY_MOCK_CARD", "n150")
    start_backend("mock", 0)
    seen = fidelities(monkeypatch)
    costs = check_both_full_size_models(tmp_path, monkeypatch, "8x8", with_weights=False)
    assert_within(costs["typical"], None, GIGABYTES["planner"])
    assert_within(costs["chunk"], None, GIGABYTES["n17"])
    assert seen == {"HiFi2", "HiFi3"}


def check_both_full_size_models(tmp_path, monkeypatch, grid, with_weights):
    scene, _ = read_case("typical")
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    of_pytest = listening()
    with DeviceManager("mock") as device:
        if not with_weights:
            skip_the_weights(monkeypatch)
        chunk = policy_workload(device, write_full_size("n17", tmp_path / "groot"), "new_embodiment", (640, 480))
        planner = DiffusionPlanner.load(write_seeded(tmp_path / "planner"), device)
        device.start()
        chunk.run()
        costs, memory = {"chunk": device.costs()["groot"]}, device.memory()
        full = made_up_scene(planner.config, SCENES["full"])
        for name, call in {"typical": [scene], "guided": [scene, Guidance(stop_distance=1)], "full": [full]}.items():
            planner.plan(*call)
            costs[name] = device.costs()["planner"]
        assert not device.has_values and grid in device.description
        assert listening() == of_pytest
    assert not list(Path().iterdir())
    assert memory["traced_programs"] * TRACE_BYTES_PER_PROGRAM < memory["trace_region_bytes"]
    assert memory["dram_bytes_used"] < memory["dram_bytes"]
    return costs


class Layouts:
    """One model's layers with a graph for each number of cameras, which saves loading them three times."""

    def __init__(self, ops, folder, size):
        description = Description(folder)
        robot = description.embodiment(
            "gr1" if "n16" in folder.name else "new_embodiment", "so100_dualcam" * ("n15" in folder.name)
        )
        model = GrootModel(ops, TensorFiles(folder), description.config, robot)
        self.graphs = [GrootNetwork(model, [size] * cameras, TEXT_TOKENS).graphs[0] for cameras in (1, 2, 3)]


@pytest.mark.parametrize(("version", "size"), [("n15", (224, 224)), ("n16", (252, 252)), ("n17", (256, 352))])
@on_mock_card
def test_each_release_is_accepted_at_full_size_with_one_to_three_cameras(tmp_path, monkeypatch, caplog, version, size):
    with DeviceManager("mock") as device:
        skip_the_weights(monkeypatch)
        layouts = device.load("groot", lambda ops: Layouts(ops, write_full_size(version, tmp_path / version), size))
        device.start()
        for graph, milliseconds in zip(layouts.graphs, CHUNK_MS[version], strict=True):
            device.run("groot", layouts, Call(graph, graph.stages, {}, []))
            costs = device.costs()["groot"]
            assert_within(costs, milliseconds, GIGABYTES[version])
            assert max(map(modelled_milliseconds, costs["stages"].values()))[0] <= LONGEST_STAGE_MS[version]
    assert "does not fit in L1" not in caplog.text


@pytest.mark.parametrize(("precision", "weights"), [("accurate", "n16"), ("fast", "fast n16")])
@on_mock_card
def test_n16_keeps_its_time_at_each_precision(tmp_path, monkeypatch, precision, weights):
    # The tokenizer that stands in for Qwen's spells the template in 34 more tokens. This leaves the same 192 rows.
    prompt = {} if QWEN.exists() else {"max_instruction_tokens": 64 - 34}
    monkeypatch.setattr("tt_policy_nodes.bench.workloads.INSTRUCTION", "pick up the cube")  # any takes all the rows
    with DeviceManager("mock", precision=precision) as device:
        skip_the_weights(monkeypatch)
        chunk = policy_workload(device, write_full_size("n16", tmp_path), "gr1", (256, 256), **prompt)
        device.start()
        chunk.run()
        assert_within(device.costs()["groot"], N16_MS[precision], GIGABYTES[weights])


@on_mock_card
def test_a_plan_takes_one_upload_and_a_chunk_three(tmp_path, monkeypatch):
    write_planner(tmp_path / "planner")
    case, uploads = Case("n17/so101"), []
    with DeviceManager("mock") as device:
        planner = DiffusionPlanner.load(
            tmp_path / "planner", device, [Bucket(0, 12, 3, 0, 0, 0)], steps=2, guidance=False
        )
        policy = case.load(write_tiny("n17", tmp_path / "groot"), device)
        device.start()
        policy.act(case.video, case.state, "pick")  # the prompt stays on the card from here on
        monkeypatch.setattr("ttnn.copy_host_to_device_tensor", lambda source, _: uploads.append(source.dtype.name))
        planner.plan(read_case("empty")[0])
        assert uploads == ["FLOAT32"]
        policy.act(case.video, case.state, "pick")
        assert uploads[1:] == ["UINT8", "BFLOAT16", "FLOAT32"]


@on_mock_card
def test_a_pack_is_laid_out_as_ttnn_lays_out_each_of_its_parts():
    with DeviceManager("mock"):
        import ttnn

        from tt_policy_nodes.backends.card.inputs import _memory_of
        from tt_policy_nodes.backends.card.weight_cache import tiled

        shapes = [(1, 1), (96, 9), (32, 16), (1, 160), (70, 39), (64, 96), (33, 1), (32, 20)]
        pack = Pack({str(shape): shape for shape in shapes})
        layout, values = PackTiles(pack, banks=7), torch.randn(pack.size)
        got, wanted = np.zeros((2, layout.count * 32 * 32), np.float32)
        layout.writer(got)(values.numpy())
        for name, part in pack.parts(values).items():
            own = tiled(part, ttnn.float32)
            memory = _memory_of(own).view(np.float32)
            wanted[layout.starts[name] * 32 * 32 :][: len(memory)] = memory
        assert np.array_equal(got, wanted) and not any(start % 7 for start in layout.starts.values())


class OneStage:
    def __init__(self, run):
        self.graphs = [Graph("test", {"x": Input(32, 32, Precision.SINGLE)}, [Stage("only", run)])]


@on_mock_card
def test_the_stand_in_for_capture_refuses_what_a_capture_would_and_the_old_set_up_stays(tmp_path):
    write_planner(tmp_path)
    scene, kept, widths = read_case("empty")[0], [], iter(range(1, 9))
    with DeviceManager("mock") as device:
        planner = DiffusionPlanner.load(tmp_path, device, [Bucket(0, 12, 3, 0, 0, 0)], steps=2)
        device.start()
        ops = device._backend.ops
        for words, run in {
            "calls Tensor::to_device": lambda values: {"y": ops.constant(torch.ones(32, 32), Precision.SINGLE)},
            "calls Tensor::cpu": lambda values: values["x"].cpu() and {},
            "keeps 1 buffer": lambda values: kept.append(ops.sqrt(values["x"])) or {},
            "cache miss": lambda values: ops.concat([values["x"]] * (1 + next(widths)), 1) and {},
        }.items():
            with pytest.raises(DeviceError, match=words):
                device.load("other", lambda ops, run=run: OneStage(run))
            assert planner.plan(scene).prediction.shape == (321, 80, 4)
        with pytest.raises(DeviceError, match="already has a device open"):
            DeviceManager("mock")


@on_mock_card
def test_another_ttnn_takes_stock_operations_and_says_so(tmp_path, monkeypatch):
    with DeviceManager("mock"):
        from tt_policy_nodes.backends.card import backend
    monkeypatch.setattr(backend, "CHECKED_WITH", "0.1")
    with DeviceManager("mock") as device:
        planner = DiffusionPlanner.load(write_seeded(tmp_path), device, [Bucket(31, 64, 16, 6, 32)])
        device.start()
        planner.plan(read_case("typical")[0])
        assert "stock operations (the fused" in device.description
        assert modelled_milliseconds(device.costs()["planner"])[0] > 1.5 * PLAN_MS["typical"]


@on_mock_card
def test_stock_operations_launch_no_kernel_of_ours(tmp_path, monkeypatch):
    case = Case("n16/gr1")
    with DeviceManager("mock", stock_operations=True) as device:
        monkeypatch.delattr("ttnn.generic_op")
        policy = case.load(write_tiny("n16", tmp_path), device)
        device.start()
        policy.act(case.video, case.state, "pick")
        assert device.description.endswith("stock operations")


@on_mock_card
def test_weights_that_are_not_finite_are_refused():
    with DeviceManager("mock") as device:
        for precision, value in itertools.product(Precision, (torch.nan, torch.inf, -torch.inf)):
            weight = torch.ones(32, 32).index_fill(0, torch.tensor(5), value)
            with pytest.raises(CheckpointError, match="not finite"):
                device.load("other", lambda ops, w=weight, p=precision: ops.make_linear(w, None, p, "relu"))


@on_mock_card
def test_a_hang_in_the_warm_up_ends_in_time_and_names_its_stage(monkeypatch):
    def gives_up(device):
        raise RuntimeError("TIMEOUT: device timeout, potential hang detected")

    freed, stage = threading.Event(), "The first run of the stage 'only' of test"
    with DeviceManager("mock", device_timeout=0.3) as device:
        device.load("other", lambda ops: OneStage(lambda values: time.sleep(0.6) or {}))  # as slow as compiling
        for wait, words in [
            (gives_up, "failed: TIMEOUT.*tt-smi -r.*stock_operations"),
            (lambda device: freed.wait(60), r"did not return within 0\.3 s"),
        ]:
            monkeypatch.setattr("ttnn.synchronize_device", wait)
            with pytest.raises(DeviceError, match=f"{stage} {words}"):
                device.start()
        freed.set()
        device._scheduler.stop(device._shut, 60)  # the next test needs the card


@on_mock_card
def test_converted_weights_are_kept_by_content_and_type_and_a_damaged_entry_is_rebuilt(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("TT_POLICY_CACHE", str(tmp_path))
    with DeviceManager("mock"):
        import ttnn

        from tt_policy_nodes.backends.card import weight_cache

        conversions, convert = [], weight_cache.tiled
        monkeypatch.setattr(weight_cache, "tiled", lambda *arguments: conversions.append(1) or convert(*arguments))
        values, cache = torch.randn(512, 512), weight_cache.WeightCache()

        def fetched(values, dtype=ttnn.bfloat16):
            return ttnn.to_torch(cache.tiled(values, dtype)).float()

        assert all(torch.equal(fetched(values), values.bfloat16().float()) for _ in range(2)) and len(conversions) == 1
        (entry,) = cache.folder.glob("*.tensorbin")
        assert ttnn.__name__ + "-0.78" in str(entry)
        whole = entry.read_bytes()
        for count, damaged in enumerate((whole[:1000], whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]), 2):
            entry.write_bytes(damaged)
            assert torch.equal(fetched(values), values.bfloat16().float()) and len(conversions) == count
            assert entry.read_bytes() == whole and "is damaged" in caplog.text
        assert 0.001 < (fetched(values, ttnn.bfloat8_b) - values).std() < 0.02
        assert np.allclose(fetched(-values), -values, rtol=0.01) and len(list(cache.folder.iterdir())) == 6

        cache.folder = entry / "cannot be a folder"
        assert torch.equal(fetched(2 * values), 2 * values.bfloat16().float()) and "cannot be kept" in caplog.text
