"""The Triton kernels: each against torch at a GPU's block sizes, then whole networks against the oracles."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from support.devices import torch_device
from support.gpu import PLACES, choose, in_interpreter
from support.groot import Case, write_tiny
from support.interpreter import speed_up_the_interpreter
from support.planner_cases import read_case, write_seeded
from support.processes import in_child
from tt_policy_nodes.backends.cuda.backend import TILE
from tt_policy_nodes.backends.ops import MASKED, Heads, Precision
from tt_policy_nodes.backends.torch_ops import TorchOps
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.planner import Bucket, DiffusionPlanner

HALF, SPLIT = Precision.HALF, Precision.SPLIT
LEAST_SHARED_MEMORY = 99 << 10  # bytes for a block, on the GeForce cards of Ampere and later


def normal(ops, precision, *shape, mean=0.0, std=1.0):
    """Exact in every type that the operations use."""
    return (mean + std * torch.randn(shape)).bfloat16().to(ops.device, ops.dtype(precision))


def product(precision, rows, inputs, outputs, activation=None, bias=True):
    def run(ops):
        weight = torch.randn(outputs, inputs) / inputs**0.5
        layer = ops.make_linear(weight, torch.randn(outputs) if bias else None, precision, activation)
        x = normal(ops, precision, rows, inputs)
        x[1, 2] = torch.nan  # which must show in its own row and in no other
        return [ops.linear(x, layer)]

    return precision, run


def norm(precision, rows, width, updates, gated=False, rms=False, affine=True):
    def run(ops):
        gain, bias = (torch.randn(width) if wanted else None for wanted in (affine, affine and not rms))
        terms = [
            normal(ops, SPLIT, rows, width, mean=30),
            *(normal(ops, precision, rows, width) for _ in range(updates)),
        ]
        gate = normal(ops, SPLIT, 1, width) if gated else None
        (total,), y = ops.add_norm(terms, gate, ops.make_norm(gain, bias, 1e-5, precision, rms))
        return [total, y]

    return precision, run


def hidden_keys(ops, queries, keys):
    return torch.where(torch.rand(queries, keys) < 0.3, MASKED, 0.0).to(ops.device)


def attention(precision, batch, rows, count, kv_count, size, mask_rows=0, rope=False, head_norms=False):
    def run(ops):
        qkv = normal(ops, precision, batch * rows, (count + 2 * kv_count) * size, std=0.5)
        angles = torch.randn(rows, size // 2).repeat(1, 2).to(ops.device)
        norms = tuple(ops.make_norm(torch.rand(size), None, 1e-6, precision, rms=True) for _ in range(2))
        mask = hidden_keys(ops, mask_rows, rows) if mask_rows else None
        rotation, heads = (angles.cos(), angles.sin()) if rope else None, Heads(count, kv_count, size, precision)
        return [ops.attention(qkv, heads, batch, mask, rotation, norms if head_norms else None)]

    return precision, run


def cross_attention(precision, rows, keys, count, size):
    def run(ops):
        heads = Heads(count, count, size, precision)
        context = ops.keys(normal(ops, precision, keys, 2 * count * size), heads)
        q = normal(ops, precision, rows, count * size, std=0.3)
        return [ops.cross_attention(q, context, heads, hidden_keys(ops, 1, keys))]

    return precision, run


CASES = {
    "product of odd sizes": product(SPLIT, 5, 9, 5),
    "product in large blocks": product(SPLIT, 1030, 130, 130, "gelu"),
    "product with a tanh GELU": product(HALF, 24, 200, 40, "gelu_tanh"),
    "product with a SiLU": product(HALF, 24, 64, 40, "silu", bias=False),
    "product with a ReLU": product(HALF, 24, 64, 40, "relu"),
    "norm of one term": norm(SPLIT, 7, 100, 0),
    "gated norm": norm(SPLIT, 7, 256, 1, gated=True),
    "RMS norm of three terms": norm(HALF, 3, 2048, 2, rms=True),
    "plain norm of four terms": norm(HALF, 3, 96, 3, affine=False),
    "attention in a batch": attention(SPLIT, 2, 24, 2, 2, 32, mask_rows=1),
    "attention with RoPE": attention(HALF, 2, 20, 2, 2, 72, rope=True),
    "grouped attention with head norms": attention(HALF, 1, 70, 4, 2, 128, 70, rope=True, head_norms=True),
    "attention with head norms alone": attention(HALF, 1, 9, 2, 2, 16, head_norms=True),
    "cross-attention": cross_attention(HALF, 20, 150, 2, 48),
    "cross-attention in large blocks": cross_attention(SPLIT, 1030, 70, 8, 32),
}


def triton_ops(device, half):
    from tt_policy_nodes.backends.cuda.ops import TritonOps

    speed_up_the_interpreter()
    return TritonOps(TILE, device, half)


def results(run, ops):
    torch.manual_seed(0)
    return [x.float().cpu() for x in run(ops)]


@pytest.mark.parametrize("place", PLACES)
@in_child
def test_each_kernel_agrees_with_torch(monkeypatch, place):
    """The interpreter cannot multiply bfloat16, so float16 stands in for it there."""
    choose(place, monkeypatch)
    half = torch.bfloat16 if place == "gpu" else torch.float16
    ops = triton_ops("cuda" if place == "gpu" else "cpu", half)
    ops.large_blocks = False
    for name, (precision, run) in CASES.items():
        limit = 1e-5 if precision.wide else 2 * torch.finfo(half).eps
        for got, wanted in zip(results(run, ops), results(run, TorchOps()), strict=True):
            assert torch.equal(got.isnan(), wanted.isnan()), name
            assert (got - wanted).nan_to_num().norm() <= limit * wanted.nan_to_num().norm(), name


@in_child
def test_each_kernel_compiles_for_a_gpu_and_fits_its_shared_memory(monkeypatch, tmp_path):
    """Triton's compiler and ptxas need no GPU: only the question which one there is gets a made-up answer."""
    choose("gpu", monkeypatch)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    import triton
    from triton.backends.compiler import GPUTarget

    answers = {"get_current_device": 0, "get_current_stream": 0, "get_current_target": GPUTarget("cuda", 86, 32)}
    triton.runtime.driver.set_active(SimpleNamespace(**{name: lambda *_, x=x: x for name, x in answers.items()}))
    compiled, launch = [], triton.JITFunction.run

    def compile_only(*arguments, **options):
        compiled.append(launch(*arguments, **options | {"warmup": True}))

    monkeypatch.setattr(triton.JITFunction, "run", compile_only)
    ops = triton_ops("cpu", torch.bfloat16)
    ops.large_blocks = False
    for name in ("product in large blocks", "RMS norm of three terms", "grouped attention with head norms"):
        CASES[name][1](ops)
    assert {kernel.name for kernel in compiled} == {"linear", "add_norm", "rotate_heads", "attention"}
    assert all(kernel.asm["cubin"] and kernel.metadata.shared <= LEAST_SHARED_MEMORY for kernel in compiled)


def interpreting_device():
    """The kernels under the torch back end, which spares the interpreter the two runs of warm-up and capture."""
    device = torch_device()
    device._backend.ops = triton_ops("cpu", torch.float32)
    return device


@pytest.mark.parametrize("name", ["n15/gr1", "n16/gr1", "n17/so101"])
@in_interpreter
def test_groot_matches_the_oracle_in_the_interpreter(monkeypatch, tmp_path, name):
    choose("interpreter", monkeypatch)
    case = Case(name)
    with interpreting_device() as device:
        policy = case.load(write_tiny(case.version, tmp_path), device)
        device.start()
        assert_allclose(case.sample(policy), case["normalized_actions"], atol=1e-4, rtol=0)


def assert_within_two_millimetres(plan, scene, wanted):
    present = np.concatenate([[True], scene["neighbor_agents_past"][0, :, -1, :4].any(-1)])
    assert_allclose(plan.prediction[present, :, :2], wanted["prediction"][present, :, :2], atol=2e-3, rtol=0)
    assert_allclose(plan.turn_indicator_logit, wanted["turn_indicator_logit"], atol=1e-4, rtol=0)


@in_interpreter
def test_the_planner_matches_the_oracle_in_the_interpreter(monkeypatch, tmp_path):
    choose("interpreter", monkeypatch)
    scene, wanted = read_case("typical")
    with interpreting_device() as device:
        planner = DiffusionPlanner.load(write_seeded(tmp_path), device, [Bucket(22, 61, 6, 2, 24, 0)])
        device.start()
        assert_within_two_millimetres(planner.plan(scene), scene, wanted)


@pytest.mark.gpu
@in_child
def test_the_planner_matches_the_oracle_on_a_gpu(monkeypatch, tmp_path):
    choose("gpu", monkeypatch)
    with DeviceManager() as device:
        planner = DiffusionPlanner.load(write_seeded(tmp_path), device)
        device.start()
        assert device.backend == "cuda" and "Triton kernels" in device.description
        for name in ("empty", "typical", "noise_gaps", "full"):
            scene, wanted = read_case(name)
            assert_within_two_millimetres(planner.plan(scene), scene, wanted)
