"""The planner's C kernels against torch, at every vector width that this CPU can run."""

import pytest
import torch

from support.planner_cases import ego_distance, read_case, write_seeded
from tt_policy_nodes.backends import torch_backend
from tt_policy_nodes.backends.cpu.library import cpu_features, load_kernels
from tt_policy_nodes.backends.cpu.ops import CpuOps
from tt_policy_nodes.backends.layers import Stream, Weights
from tt_policy_nodes.backends.ops import MASKED, Heads, Precision
from tt_policy_nodes.backends.torch_ops import TorchOps
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.planner import DiffusionPlanner
from tt_policy_nodes.planner.network.encoder import MixerBlock

WIDE = Precision.SINGLE
TARGETS = {"sse2": [], "avx2": ["-mavx2", "-mfma"], "avx512f": ["-mavx512f"]}


@pytest.fixture(scope="module", params=[name for name in TARGETS if name in cpu_features()] or ["sse2"])
def ops(request):
    return CpuOps(load_kernels(TARGETS[request.param]))


def assert_agrees(ops, run, tolerance=1e-5):
    results = []
    for each in (ops, TorchOps()):
        torch.manual_seed(0)
        results.append(run(each))
    torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance, equal_nan=True)


@pytest.mark.parametrize("activation", [None, "gelu", "gelu_tanh"])
def test_products_of_any_size_agree_and_keep_nan(ops, activation):
    def run(ops):
        for rows, inputs, outputs in [*((rows, 9, 5) for rows in range(1, 8)), (21, 324, 65), (250, 64, 324)]:
            bias = torch.randn(outputs) if rows > 1 else None
            layer = ops.make_linear(torch.randn(outputs, inputs) / inputs**0.5, bias, WIDE, activation)
            x = torch.randn(inputs, rows).T  # not contiguous
            x[3:4, 2] = torch.nan
            yield ops.linear(x, layer)

    assert_agrees(ops, lambda ops: list(run(ops)))


@pytest.mark.parametrize(("activation", "form"), [("gelu", "none"), ("gelu_tanh", "tanh")])
def test_the_activations_hold_over_their_whole_range(ops, activation, form):
    x = torch.cat([torch.linspace(-12, 12, 4001), torch.tensor([-1e30, -1e4, -1e-30, 1e-30, 1e4, 1e30])])[:, None]
    y = ops.linear(x, ops.make_linear(torch.ones(1, 1), None, WIDE, activation))
    torch.testing.assert_close(y.double(), torch.nn.functional.gelu(x.double(), approximate=form), atol=5e-7, rtol=3e-7)


@pytest.mark.parametrize(
    ("rows", "width", "terms", "gated"),
    [(3, 16, 1, False), (200, 128, 2, False), (5, 256, 2, True), (5, 32, 3, True), (5, 20, 2, False)],
)
def test_norms_agree_also_far_from_zero(ops, rows, width, terms, gated):
    def run(ops):
        parts = [torch.randn(rows, width) + 30 * (index == 0) for index in range(terms)]
        gate = torch.randn(1, width) if gated else None
        return ops.add_norm(parts, gate, ops.make_norm(torch.randn(width), torch.randn(width), 1e-5, WIDE))

    assert_agrees(ops, run, 5e-5)


@pytest.mark.parametrize(("rows", "keys", "size"), [(1, 1, 32), (21, 117, 32), (7, 64, 10), (13, 70, 72)])
def test_attention_agrees_with_any_mask_and_keeps_nan(ops, rows, keys, size):
    def run(ops):
        heads = Heads(3, 3, size, WIDE)
        q, qkv = torch.randn(rows, 3 * size) / 3, torch.randn(2 * keys, 9 * size) / 2
        q[3:4, 0] = torch.nan
        context = ops.keys(torch.randn(keys, 6 * size), heads)
        mask = torch.where(torch.arange(keys) % 3 == 1, MASKED, torch.randn(1, keys))
        crossed = [
            ops.cross_attention(q, context, heads, each) for each in (None, mask, mask + torch.randn(rows, keys))
        ]
        return [*crossed, ops.attention(qkv, heads, 2, mask)]

    assert_agrees(ops, run)


def test_the_fused_mixer_equals_its_layers(ops):
    blocks = [MixerBlock(ops, Weights(lambda name, shape: torch.randn(shape) / shape[-1] ** 0.5)) for _ in range(2)]
    stream = Stream(ops, x := torch.randn(5 * 64, 128) + 3)
    for block in blocks:
        block(stream, 5)
    fused = ops.fused_mixer([block.layers for block in blocks])
    torch.testing.assert_close(fused(x, 5), ops.group_means(stream.total(), 5))
    with pytest.raises(ValueError, match="not 6 groups"):
        fused(x, 6)


def test_a_misfit_never_reaches_a_kernel(ops):
    with pytest.raises(ValueError, match="8 inputs got 7"):
        ops.linear(torch.ones(2, 7), ops.make_linear(torch.ones(4, 8), None, WIDE))
    with pytest.raises(ValueError, match="misfit"):
        ops.attention(torch.ones(4, 48), Heads(1, 1, 16, WIDE), 1, torch.zeros(1, 3))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_seeded(tmp_path_factory.mktemp("planner"))


def planned(folder, **settings):
    with DeviceManager("torch", **settings) as device:
        planner = DiffusionPlanner.load(folder, device)
        device.start()
        return planner.plan(read_case("typical")[0]), device.description, device.costs()["planner"]["flops"]


def test_a_plan_is_the_same_on_any_number_of_threads_and_at_any_precision(folder):
    before = torch.get_num_threads()
    try:
        plans = [planned(folder, threads=3, precision="fast"), planned(folder, threads=1)]
    finally:
        torch.set_num_threads(before)
    assert "with our kernels" in plans[0][1] and (plans[0][0].prediction == plans[1][0].prediction).all()


@pytest.mark.parametrize("compiler", ["false", "no-such-compiler"])
def test_without_a_compiler_torch_plans_and_the_log_says_so(folder, monkeypatch, caplog, compiler):
    flops = planned(folder)[2]
    monkeypatch.setenv("CC", compiler)
    plan, description, plain_flops = planned(folder)
    assert "our kernels" not in description and "kernels cannot be built" in caplog.text and compiler in caplog.text
    assert ego_distance(plan, read_case("typical")[1]["prediction"]) <= 2e-3 and plain_flops == flops


def test_the_fast_precision_stays_float32_on_a_cpu_without_bfloat16_and_says_so(monkeypatch):
    monkeypatch.setattr(torch_backend, "cpu_features", lambda: ["avx2"])
    with DeviceManager("torch", precision="fast") as device:
        assert device.effective_precision == "float32" and "needs a CPU with AVX-512 BF16" in device.description
