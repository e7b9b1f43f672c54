import pytest
import torch

from tt_policy_nodes.backends.ops import Precision
from tt_policy_nodes.backends.torch_backend import TorchOps


@pytest.mark.parametrize("activation", [None, "gelu", "gelu_tanh", "silu", "relu"])
def test_the_fast_product_equals_the_differentiable_one_and_keeps_nan(activation):
    ops, random = TorchOps(), torch.Generator().manual_seed(0)
    weight, bias, x = (torch.randn(shape, generator=random) for shape in ((48, 20), (48,), (5, 20)))
    x[2, 3] = torch.nan
    fast, plain = (
        ops.linear(x, ops.make_linear(each, bias, Precision.SINGLE, activation))
        for each in (weight, weight.clone().requires_grad_())
    )
    assert fast[2].isnan().all()
    torch.testing.assert_close(fast, plain, equal_nan=True)


def test_padding_and_static_shapes_are_separate_and_only_exact_shapes_keep_a_prefix():
    stated = [(ops.static, ops.keeps_prefix) for ops in (TorchOps(), TorchOps(32))]
    assert stated == [(False, True), (True, False)]
    assert TorchOps(static=True).static and not TorchOps(32, static=False).static
