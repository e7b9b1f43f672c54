"""All of the cuda back end but its kernels: the order of warm-up, capture and replay, the choice, and the errors."""

import logging
from dataclasses import replace
from unittest.mock import create_autospec

import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils._python_dispatch import TorchDispatchMode

from support.devices import torch_device
from support.gpu import PLACES, choose, show_gpu, without_triton
from support.groot import Case, write_tiny
from support.planner_cases import read_case
from support.processes import in_child
from support.untrained import write_planner
from tt_policy_nodes.backends import choice
from tt_policy_nodes.backends.cuda.backend import CudaBackend
from tt_policy_nodes.backends.cuda.streams import GpuStream, InterpretedGraph, InterpreterStream
from tt_policy_nodes.backends.graph import Call, Graph, Input, Stage
from tt_policy_nodes.backends.ops import Precision
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.errors import ConfigError, DeviceError
from tt_policy_nodes.planner import Bucket, DiffusionPlanner, Guidance
from tt_policy_nodes.planner.entities import read_scene

GUIDANCE = Guidance(start_distance=30, start_max_scale=1.2, stop_distance=10, centerline_from=2)
BUCKETS = [Bucket(0, 12, 3, 0, 0, 0), Bucket(31, 64, 16, 6, 32)]
OUT_OF_MEMORY = (
    "CUDA out of memory. Tried to allocate 24.00 MiB. GPU 0 has a total capacity of 3.80 GiB of which 2 MiB is free. "
    "Of the allocated memory 3.60 GiB is allocated by PyTorch. See documentation for Memory Management"
)


@pytest.fixture
def no_gpu(monkeypatch):
    choose("interpreter", monkeypatch)
    without_triton(monkeypatch)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planner")
    write_planner(folder)
    return folder


def finished(stages):
    while True:
        try:
            next(stages)
        except StopIteration as end:
            return end.value


class Diary(InterpreterStream):
    def __init__(self):
        self.events, self.pools = [], []

    def capture(self, run, pool):
        self.events.append("capture")
        self.pools.append(pool)
        return super().capture(run, pool)

    def wait_for_all_but_last_stage(self):
        self.events.append("border")

    def wait(self):
        self.events.append("wait")

    def graph(self, name):
        """y = 2x + late, in two stages."""

        def double(values):
            self.events.append(f"{name}1")
            return {"doubled": 2 * values["x"]}

        def add(values):
            self.events.append(f"{name}2")
            return {"y": values["doubled"] + values["late"]}

        inputs = dict.fromkeys(("x", "late"), Input(1, 1, Precision.SINGLE))
        return Graph(name, inputs, [Stage("double", double), Stage("add", add)])


def test_every_graph_is_warmed_up_before_any_is_captured_and_each_has_its_own_pool(no_gpu):
    diary = Diary()
    CudaBackend(diary, torch.float32).prepare([diary.graph("a"), diary.graph("b")])
    assert " ".join(diary.events) == "a1 a2 wait b1 b2 wait capture a1 capture a2 capture b1 capture b2"
    assert diary.pools[0] is diary.pools[1] is not diary.pools[2] is diary.pools[3]


def test_the_first_stage_starts_before_the_rest_is_packed_and_the_same_input_is_not_uploaded_again(no_gpu):
    diary = Diary()
    backend, graph, x = CudaBackend(diary, torch.float32), diary.graph("a"), torch.tensor([[3.0]])
    backend.prepare([graph])
    diary.events.clear()
    call = Call(graph, graph.stages, {"x": x}, ["y"], lambda: diary.events.append("pack") or {"late": torch.ones(1, 1)})
    first = finished(backend.run(call))
    assert " ".join(diary.events) == "a1 pack border a2 wait"
    x += 1  # against the rule, to show that it stays where it is
    assert finished(backend.run(call))["y"] == 7
    assert finished(backend.run(replace(call, inputs={"x": x.clone()})))["y"] == 9
    assert first["y"] == 7  # an output is the caller's own


def test_a_gpu_captures_for_its_thread_alone_and_keeps_one_stage_queued(monkeypatch):
    """torch's functions are replaced by ones with the same signatures, so this shows the calls and not their effect."""
    show_gpu(monkeypatch)
    events = []

    def new_event():
        events.append(create_autospec(torch.cuda.streams.Event, instance=True))
        return events[-1]

    for name in ("set_device", "CUDAGraph", "graph"):
        monkeypatch.setattr(torch.cuda, name, create_autospec(getattr(torch.cuda, name)))
    monkeypatch.setattr(torch.cuda, "Event", new_event)
    stream = GpuStream(0)
    assert stream.capture(lambda: {"y": 1}, "pool").results == {"y": 1}
    torch.cuda.graph.assert_called_once_with(torch.cuda.CUDAGraph(), "pool", capture_error_mode="thread_local")
    for _ in range(2):
        stream.wait_for_all_but_last_stage()
    assert [(event.record.called, event.synchronize.called) for event in events[1:]] == [(True, True), (True, False)]


class NoHostTraffic(TorchDispatchMode):
    """A capture forbids making a tensor from host values, and reading one back."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        assert not any(name in str(operation) for name in ("lift_fresh", "_local_scalar_dense", "item", "nonzero"))
        return operation(*arguments, **options or {})


def test_no_stage_of_either_model_does_what_a_capture_forbids(no_gpu, monkeypatch, tmp_path, folder):
    captured = []

    def capture(self, run, pool):
        with NoHostTraffic():
            captured.append(InterpretedGraph(run))
        return captured[-1]

    monkeypatch.setattr(InterpreterStream, "capture", capture)
    with DeviceManager("cuda") as device:
        Case("n17/so101").load(write_tiny("n17", tmp_path), device)
        DiffusionPlanner.load(folder, device, BUCKETS[:1], steps=2)
        device.start()
    assert len(captured) == 7 + 3
    with pytest.raises(AssertionError):
        capture(None, lambda: torch.ones(1).new_tensor(2.0), None)


def check_both_models(folder, tmp_path):
    """In their own buckets and with a plan at each of GR00T's stage borders. Gives the device's description."""
    case, scenes = Case("n17/so101"), [read_case(name)[0] for name in ("typical", "empty")]
    requests = [(scene, guidance) for scene in scenes for guidance in (None, GUIDANCE)]
    with torch_device() as device:
        planner = DiffusionPlanner.load(folder, device, steps=3)
        device.start()
        wanted = [planner.plan(*request) for request in requests]
    with DeviceManager("cuda") as device:
        policy, planner = (
            case.load(write_tiny("n17", tmp_path), device),
            DiffusionPlanner.load(folder, device, BUCKETS, steps=3),
        )
        device.start()
        for request, reference in zip(requests, wanted, strict=True):
            plan = planner.plan(*request)
            assert_allclose(plan.prediction, reference.prediction, atol=2e-3, rtol=0)
            assert plan.guided_by == reference.guided_by
        actions = case.sample(policy)
        assert ((actions - case["normalized_actions"]) ** 2).mean() ** 0.5 <= 0.008  # NVIDIA's own bfloat16
        assert all(costs["flops"] > 0 for costs in device.costs().values())

        def interrupted():
            scene = read_scene(scenes[0], planner.config, 1)
            plan = planner._network.layout_for(scene.counts).call(scene)
            alone, stages = finished(device._backend.run(plan))["final"], device._backend.run(case.call(policy))
            for _ in policy._network.graphs[0].stages[1:]:
                next(stages)
                assert torch.equal(finished(device._backend.run(plan))["final"], alone)
            return finished(stages)["actions"][: len(actions)]

        assert_array_equal(device._scheduler.exclusive(interrupted), actions)
        return device.description


@pytest.mark.parametrize("place", PLACES)
def test_without_triton_both_models_run_on_torchs_operations_and_the_log_says_so(
    monkeypatch, caplog, folder, tmp_path, place
):
    choose(place, monkeypatch)
    without_triton(monkeypatch)
    assert "without Triton" in check_both_models(folder, tmp_path)
    assert "Triton cannot be used" in caplog.text


@pytest.mark.gpu
@in_child
def test_a_plan_between_groots_stages_changes_neither_on_a_gpu(monkeypatch, folder, tmp_path):
    choose("gpu", monkeypatch)
    assert "Triton kernels" in check_both_models(folder, tmp_path)


def test_float32_gives_the_values_of_the_cpu(no_gpu, folder):
    plans = []
    for backend in ("cuda", "torch"):
        with DeviceManager(backend, precision="float32") as device:
            planner = DiffusionPlanner.load(folder, device)
            device.start()
            plans.append(planner.plan(read_case("typical")[0]).prediction)
            assert (device.backend, device.effective_precision) == (backend, "float32")
    assert_array_equal(*plans)


@pytest.mark.parametrize(
    ("card", "capability", "precision", "backend"),
    [
        (True, (9, 0), "accurate", "ttnn"),
        (True, (9, 0), "float32", "cuda"),
        (False, (8, 0), "fast", "cuda"),
        (False, (7, 5), "float32", "cuda"),
        (False, (7, 5), "accurate", "torch"),
    ],
)
def test_auto_takes_a_card_then_a_gpu_then_the_cpu(monkeypatch, caplog, card, capability, precision, backend):
    monkeypatch.setattr(choice, "has_card", lambda: card)
    show_gpu(monkeypatch, capability)
    with caplog.at_level(logging.WARNING):
        assert choice.resolve_backend("auto", 0, precision) == backend
    assert ("too old" in caplog.text) == (backend == "torch")


def test_a_card_refuses_float32():
    with pytest.raises(ConfigError, match=r"cannot compute in float32.*backend:=cuda"):
        DeviceManager("ttnn", precision="float32")


def test_a_missing_driver_an_old_gpu_and_a_wrong_id_are_named_with_their_remedies(monkeypatch):
    def no_driver():
        raise RuntimeError("Found no NVIDIA driver on your system. Please check that you have an NVIDIA GPU")

    show_gpu(monkeypatch, (7, 5))
    with pytest.raises(DeviceError, match=r"Some GPU\) is too old.*7\.5.*precision:=float32"):
        DeviceManager("cuda")
    with pytest.raises(DeviceError, match=r"no GPU with device_id 1\. Found: 0"):
        DeviceManager("cuda", device_id=1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", no_driver)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    with pytest.raises(DeviceError, match=r"no NVIDIA driver.*Install an NVIDIA driver.*backend:=torch"):
        DeviceManager("cuda")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    with pytest.raises(DeviceError, match=r"built without CUDA.*usual wheel"):
        DeviceManager("cuda")


@pytest.mark.parametrize("precision", ["accurate", "float32"])
@pytest.mark.parametrize("operation", ["make_linear", "linear"], ids=["loading", "running"])
def test_out_of_memory_is_named_with_its_remedy(no_gpu, monkeypatch, folder, operation, precision):
    def full(*arguments):
        raise torch.OutOfMemoryError(OUT_OF_MEMORY)

    words = r"out of memory \(Tried to allocate 24.*3\.80 GiB.*is free\).*nvidia-smi.*backend:=torch"
    with DeviceManager("cuda", precision=precision) as device, pytest.raises(DeviceError, match=words):
        monkeypatch.setattr(device._backend.ops, operation, full)
        planner = DiffusionPlanner.load(folder, device, BUCKETS[:1], steps=2)
        device.start()
        planner.plan(read_case("empty")[0])


def test_a_fault_in_mid_run_is_a_device_error_and_the_device_still_closes(no_gpu, monkeypatch, folder):
    def fault(*arguments):
        raise RuntimeError("CUDA error: an illegal memory access was encountered\nFor debugging consider passing")

    with DeviceManager("cuda") as device:
        planner = DiffusionPlanner.load(folder, device, BUCKETS[:1], steps=2)
        device.start()
        monkeypatch.setattr(InterpreterStream, "wait", fault)
        monkeypatch.setattr(InterpretedGraph, "release", fault)
        with pytest.raises(
            DeviceError, match=r"failed on cuda: CUDA error: an illegal.*until the process starts again"
        ):
            planner.plan(read_case("empty")[0])
    assert not device.is_abandoned
