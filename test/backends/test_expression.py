from unittest.mock import Mock

import pytest
import torch

from tt_policy_nodes.backends.expression import Expression
from tt_policy_nodes.backends.torch_ops import TorchOps

A, B, C = torch.tensor([[1.0, 4.0]]), torch.tensor([[3.0, 2.0]]), torch.tensor([[5.0, -1.0]])


@pytest.mark.parametrize(
    ("formula", "operations"),
    [
        (lambda a, b, c: a + b, "add"),
        (lambda a, b, c: a + b * c, "multiply_add"),
        (lambda a, b, c: a * a + b * c, "binary multiply_add"),
        (lambda a, b, c: a * b + c, "binary add"),
        (lambda a, b, c: a + b * 2.0, "binary add"),
        (lambda a, b, c: a * b * c, "binary binary"),
        (lambda a, b, c: (product := a * b) + product, "binary add"),
        (lambda a, b, c: (a + 2.0) / (b - c), "binary binary binary"),
        (lambda a, b, c: (a < b) * c + (a > b) * a, "binary binary binary multiply_add"),
        (lambda a, b, c: a.minimum(b).maximum(c).sqrt(), "binary binary sqrt"),
    ],
)
def test_a_formula_gives_torchs_values_in_the_fewest_operations(formula, operations):
    ops = Mock(wraps=TorchOps())
    assert torch.equal(formula(*(Expression(ops, x) for x in (A, B, C))).tensor, formula(A, B, C))
    assert [name for name, *_ in ops.method_calls] == operations.split()


def test_a_comparison_cannot_steer_python():
    with pytest.raises(TypeError):
        min(Expression(TorchOps(), A), Expression(TorchOps(), B))
