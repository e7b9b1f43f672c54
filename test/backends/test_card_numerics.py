"""What the card's matrix unit is given, checked in NumPy: packed weights, their rounding, and each product's plan."""

import itertools
import math

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from tt_policy_nodes.backends.card.matmul import BUFFER_BUDGET, plan_matmul
from tt_policy_nodes.backends.card.numerics import (
    PRODUCT_GAIN,
    TRUNCATION_BIAS,
    compensate_truncation,
    split_weights,
)
from tt_policy_nodes.backends.card.tiling import PackTiles
from tt_policy_nodes.backends.graph import Pack
from tt_policy_nodes.backends.layers import Affine


@pytest.fixture
def normal():
    random = np.random.default_rng(0)
    return lambda *shape: random.standard_normal(shape, np.float32)


def truncated(x, fraction_bits):
    return (x.astype(np.float32).view(np.int32) & -(1 << 23 - fraction_bits)).view(np.float32).astype(float)


def bfloat16(x):
    return torch.tensor(x).bfloat16().double().numpy()


def bfloat8_b(x):
    """Each 16 values of a row share the exponent of their largest, and keep 7 bits."""
    blocks = x.reshape(-1, 16)
    step = 2.0 ** (np.floor(np.log2(abs(blocks).max(1, keepdims=True) + 1e-30)) - 6)
    return (np.round(blocks / step).clip(-127, 127) * step).reshape(x.shape)


def gain(got, wanted):
    """The factor that fits best, less one."""
    return (got * wanted).sum() / (wanted * wanted).sum() - 1


def test_the_bias_is_what_truncation_takes_from_a_value(normal):
    x = normal(100_000)
    assert -np.mean(truncated(x, 10) / x - 1) == pytest.approx(TRUNCATION_BIAS, rel=0.02)


def test_the_gain_undoes_the_bias_of_a_product_of_two_activations(normal):
    a, b = normal(256, 256), normal(256, 256)
    got, wanted = truncated(a, 10) @ truncated(b, 9), a.astype(float) @ b
    assert gain(got, wanted) < -9e-4 and abs(gain(PRODUCT_GAIN * got, wanted)) < 1e-4


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_compensated_layer_loses_nothing_to_truncation_and_its_result_has_no_bias(normal, has_bias):
    x, weight, bias = normal(256, 256), normal(256, 256), normal(256)
    stored, stored_bias = compensate_truncation(torch.tensor(weight), torch.tensor(bias) if has_bias else None)
    assert_array_equal(truncated(stored.numpy(), 9), stored)
    got, wanted = truncated(x, 10) @ stored.numpy().T, x.astype(float) @ weight.T
    if has_bias:
        assert_array_equal(truncated(stored_bias.numpy(), 10), stored_bias)
        got, wanted = truncated(got, 10) + stored_bias.numpy(), wanted + bias
    assert (stored_bias is not None) == has_bias
    assert abs(gain(got, wanted)) < 5e-5 and np.linalg.norm(got - wanted) < 6e-4 * np.linalg.norm(wanted)


def test_zeros_and_tiny_weights_stay_finite():
    weight = torch.tensor([[0.0, 1e-44, -1e-38, 1e30]]).repeat(2, 8) * torch.tensor([[1.0], [0.0]])
    for packed in (*compensate_truncation(weight, torch.zeros(2)), split_weights(Affine(weight, torch.zeros(2)))):
        assert packed.isfinite().all()


@pytest.mark.parametrize(("inputs", "padded"), [(9, 32), (256, 256), (324, 352)])
def test_split_weights_times_a_split_operand_keep_fifteen_bits_in_bfloat16(normal, inputs, padded):
    x, weight, bias = normal(64, inputs), normal(96, inputs) / inputs**0.5, normal(96)
    packed = split_weights(Affine(torch.tensor(weight), torch.tensor(bias))).numpy()
    assert packed.shape == (3 * padded + 32, 96)
    whole = np.pad(x, ((0, 0), (0, padded - inputs)))
    high = bfloat8_b(whole)
    operand = np.hstack([high, high, whole - high, np.ones((64, 32))])
    got, wanted = bfloat16(operand) @ bfloat16(packed), x.astype(float) @ weight.T + bias
    assert np.linalg.norm(got - wanted) < 2**-14 * np.linalg.norm(wanted)


def test_the_high_parts_of_a_block_are_five_bit_multiples_of_one_step(normal):
    weight = normal(40, 64) * 10 ** normal(40, 64)
    high, low, whole, bias = np.split(split_weights(Affine(torch.tensor(weight), torch.ones(40) / 3)), [64, 128, 192])
    assert_array_equal(whole, weight.T)
    assert_array_equal(high + low, whole)
    largest = abs(weight.T.reshape(8, 8, 40)).max(1, keepdims=True)
    steps = high.numpy().reshape(8, 8, 40) / 2.0 ** (np.floor(np.log2(largest)) - 4)
    assert_array_equal(steps, np.round(steps))
    assert abs(steps).max() <= 32
    assert [row // 8 for row in np.flatnonzero(bias.any(1))] == [0, 1]  # its two parts are in different blocks


@pytest.mark.parametrize("grid", [(8, 8), (11, 10), (13, 10)])
@pytest.mark.parametrize("tile_bytes", [(2048, 1088, 2048), (2048, 2048, 4096), (4096, 4096, 4096)])
def test_every_products_plan_covers_its_output_within_the_grid_and_l1(grid, tile_bytes):
    for rows, inner, columns in itertools.product((1, 2, 7, 33, 110, 963), (1, 25, 37, 64, 193), (1, 3, 48, 135, 192)):
        plan = plan_matmul((rows, inner, columns), grid, tile_bytes)
        down, across = math.ceil(rows / plan.per_core[0]), math.ceil(columns / plan.per_core[1])
        assert down * across == plan.cores <= math.prod(grid)
        fits = np.less_equal((down, across) if plan.turned else (across, down), grid).all()
        assert {"left": down == 1, "right": across == 1, "both": fits}[plan.shared]
        assert not np.any([np.mod(plan.per_core, plan.block), np.mod(plan.block, plan.subblock)])
        assert inner % plan.step == 0 and math.prod(plan.subblock) <= 4
        operands = plan.step * np.dot(plan.block, tile_bytes[:2])
        assert operands + math.prod(plan.block) * tile_bytes[2] <= BUFFER_BUDGET


def test_a_plan_takes_long_steps_for_a_narrow_product_and_turns_the_grid_for_eleven_rows():
    assert plan_matmul((2, 192, 48), (11, 10), (2048, 1088, 2048), 3).step == 48
    plan = plan_matmul((11, 135, 36), (11, 10), (2048, 2048, 2048), 3)
    assert plan.turned and plan.cores == 99


def test_a_pack_is_written_as_tiles_of_four_faces(normal):
    pack = Pack({str(shape): shape for shape in [(1, 1), (96, 9), (32, 16), (70, 39), (64, 96), (32, 20)]})
    layout, values = PackTiles(pack, banks=8), normal(pack.size)
    memory = np.zeros((layout.count, 2, 2, 16, 16), np.float32)
    layout.writer(memory.reshape(-1))(values)
    for name, part in pack.parts(values).items():
        wanted = np.pad(part, [(0, -size % 32) for size in part.shape])
        own = memory[layout.starts[name] :][: wanted.size // 32**2].reshape(len(wanted) // 32, -1, 2, 2, 16, 16)
        assert_array_equal(own.transpose(0, 2, 4, 1, 3, 5).reshape(wanted.shape), wanted)
    assert np.count_nonzero(memory) == sum(map(math.prod, pack.shapes.values()))
