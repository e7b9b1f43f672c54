"""What our kernels are told: the real ttnn builds each program on the mock card, and NumPy runs its work items.

The NumPy forms below index tiles as the C++ in `kernels/` does, from the program's macros and each core's arguments
alone. So a wrong constant, buffer or split of the work gives wrong values here. The C++ itself needs the simulator.
"""

import re
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from support.card import on_mock_card
from support.card_cases import STOCK_CASES
from tt_policy_nodes.backends import choice
from tt_policy_nodes.backends.card.cases import CASES, PATCH_GRIDS, SINGLE, cross_attention, norm, normal
from tt_policy_nodes.backends.card.numerics import PRODUCT_GAIN, TRUNCATION_BIAS, tiles
from tt_policy_nodes.backends.graph import Pixels
from tt_policy_nodes.backends.torch_ops import TorchOps
from tt_policy_nodes.errors import CheckpointError

KERNELS = "sum", "norm", "attention", "parts", "rotate", "patches"


def as_float(bits):
    return np.uint32(bits).view(np.float32)


def sum_kernel(m, read, write, item):
    terms = [(f"X{index}", f"W{index}") for index in range(3) if hasattr(m, f"CB_X{index}")]
    weighted = (read(x, item) * (read(w, item % m.COLUMNS)[0] if hasattr(m, f"CB_{w}") else 1) for x, w in terms)
    write("OUT", item // m.COLUMNS, item % m.COLUMNS, sum(weighted))


def norm_kernel(m, memory, item):
    rows, width = slice(4 * m.BANDS * item, 4 * m.BANDS * (item + 1)), 32 * m.COLUMNS
    assert m.COLUMNS * m.BANDS <= 8 * m.TILES and (m.BANDS == 1 or m.TILES == 1)

    def gathered(buffer):
        """Each four rows of a face, in the order of memory, are the next 16 columns."""
        pieces = memory(buffer).reshape(m.TILES, 2, 16, 2, 16).swapaxes(2, 3).reshape(-1, 4, 16)
        return np.tile(np.hstack(pieces)[:, :width], (m.BANDS, 1))

    x = memory("X")[rows]
    if hasattr(m, "CB_UPDATE"):
        x = memory("TOTAL")[rows] = x + memory("UPDATE")[rows] * (gathered("GATE") if hasattr(m, "CB_GATE") else 1)
    x = x - x.sum(1, keepdims=True) * as_float(m.INVERSE_WIDTH)
    x = x / np.sqrt((x * x).sum(1, keepdims=True) * as_float(m.INVERSE_WIDTH) + as_float(m.EPSILON))
    y = x * gathered("GAIN") + gathered("BIAS")
    memory("OUT")[rows] = np.hstack([y.round(), y.round(), y - y.round(), np.ones((len(y), 32))]) if m.SPLIT else y


def rotate_kernel(m, read, item):
    row, head = divmod(item, m.HEADS)
    x = read("QKV", row * m.WIDTH + head * m.HEAD, m.HEAD)
    if hasattr(m, "CB_Q_GAIN"):
        x /= np.sqrt((x * x).sum(1, keepdims=True) * as_float(m.INVERSE_WIDTH) + as_float(m.EPSILON))
        x *= read("Q_GAIN" if head < m.Q_HEADS else "K_GAIN", 0, m.HEAD)[0]
    first, second = np.hsplit(x, 2)
    cos, sin = (read(name, row % m.ROWS * m.HEAD, m.HEAD // 2) for name in ("COS", "SIN"))
    x[:] = np.hstack([first * cos - second * sin, second * cos + first * sin])


def parts_kernel(read, item):
    x = read("X", item)
    read("OUT", 2 * item, 2)[:] = np.hstack([x.round(), x - x.round()])


def attention_kernel(m, read_tiles, write, item):
    def read(buffer, first, count):
        parts = 1 if buffer == "MASK" else m.PARTS
        return read_tiles(buffer, first * parts, count * parts).reshape(32, count, parts, 32).sum(2).reshape(32, -1)

    mask_takes_a_register = hasattr(m, "CB_MASK") and not hasattr(m, "CB_IDENTITY")
    assert m.AT_ONCE <= m.KEYS and m.AT_ONCE * m.PARTS + mask_takes_a_register <= 7
    assert m.HEAD % m.MIXED == 0 and m.MIXED <= 7
    row, head = divmod(item, m.HEADS)
    column, own = head * (2 * m.HEAD - m.HALVES) // 2, np.ones(32 * m.HEAD, bool)
    shared = head // m.GROUP * (2 * m.HEAD - m.HALVES) // 2
    if m.HALVES:
        own[slice(16) if head % 2 else slice(-16, None)] = False
    starts = (row // m.QUERIES * m.KEYS + np.arange(m.KEYS)) * m.KV_WIDTH + m.K_START + shared
    scores = own * read("Q", row * m.Q_WIDTH + column, m.HEAD) @ np.vstack([read("K", at, m.HEAD) for at in starts]).T
    # The gains must undo what the matrix unit takes from float32 operands.
    scores *= as_float(m.SCORE_GAIN) / PRODUCT_GAIN
    if hasattr(m, "CB_MASK"):
        scores += read("MASK", 0, m.KEYS)[0] if m.MASK_IS_ROW else read("MASK", row % m.QUERIES * m.KEYS, m.KEYS)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    values = np.vstack([read("V", at + m.COLUMNS // m.GROUP, m.HEAD) for at in starts])
    mixed = weights @ values / weights.sum(1, keepdims=True)
    write("OUT", row, column, mixed * as_float(m.VALUE_GAIN) * (1 - 2 * TRUNCATION_BIAS), own)


def patches_kernel(m, pixels, out, item):
    image, patch = divmod(item, m.ROWS)
    out[item] = 0
    if patch < m.DOWN * m.ACROSS:
        down, across = divmod(patch // m.MERGE**2, m.ACROSS // m.MERGE)
        top = (image * m.DOWN + down * m.MERGE + patch // m.MERGE % m.MERGE) * m.PATCH
        left = (across * m.MERGE + patch % m.MERGE) * 3 * m.PATCH
        out[item, : 3 * m.PATCH**2] = pixels[top : top + m.PATCH, left : left + 3 * m.PATCH].ravel() - m.GREY


class Card:
    """The mock card, and beside it the values that it does not keep, padded to whole tiles."""

    def __init__(self, monkeypatch):
        self.backend = choice.open_backend("mock", 0, False, None)
        import ttnn

        from tt_policy_nodes.backends.card.programs import _source

        self.ops, self.values, self.launched = self.backend.ops, {}, []
        upload, generic_op = self.ops.upload, ttnn.generic_op

        def launch(tensors, program):
            generic_op(tensors, program)
            source = program.kernels[0].kernel_source
            (name,) = (x for x in KERNELS if source.endswith(_source(f"{x}.cpp")))
            self.launched.append(name)
            self.run(name, tensors, program, ttnn.corerange_to_cores(program.kernels[0].core_ranges))

        monkeypatch.setattr(self.ops, "upload", lambda values, dtype: self.keep(upload(values, dtype), values))
        monkeypatch.setattr(ttnn, "generic_op", launch)

    def keep(self, tensor, values):
        self.values[tensor.tensor_id] = np.pad(values.double().numpy(), [(0, -size % 32) for size in values.shape])
        return tensor

    def memory(self, tensor):
        """What no kernel has written yet is NaN."""
        *batch, rows, width = tensor.shape
        shape = np.prod(batch, dtype=int) * 32 * tiles(rows), 32 * tiles(width)
        return self.values.setdefault(tensor.tensor_id, np.full(shape, np.nan))

    def result(self, x):
        if not hasattr(x, "parts"):
            return self.memory(x)[: x.shape[0], : x.shape[1]]
        high, again, low = np.split(self.result(x.parts)[:, :-32], 3, axis=1)
        assert np.array_equal(high, again) and (self.result(x.parts)[:, -32:] == 1).all()
        return high + low

    def run(self, name, tensors, program, cores):
        m = SimpleNamespace(**{key: int(value) for key, value in program.kernels[0].defines})
        shares = [[list(kernel.runtime_args[core.x][core.y]) for core in cores] for kernel in program.kernels]
        assert all(share == shares[0] for share in shares)
        items, sizes = [item for share in shares[0] for item in range(*share)], np.diff(shares[0])
        assert sorted(items) == list(range(len(items)))
        assert len(cores) == min(len(items), self.ops.cores) and sizes.max() - sizes.min() <= 1
        for kernel in program.kernels:
            assert list(kernel.common_runtime_args) == [tensor.buffer_address() for tensor in tensors]

        def memory(buffer):
            return self.memory(tensors[getattr(m, f"CB_{buffer}")])

        def read(buffer, first, count=1):
            row, column = divmod(first, memory(buffer).shape[1] // 32)
            room = program.cbs[getattr(m, f"CB_{buffer}")].total_size // getattr(m, f"BYTES_{buffer}")
            assert buffer == "MASK" or room % count == 0  # else the tiles would wrap around the buffer's end
            return memory(buffer)[32 * row : 32 * (row + 1), 32 * column : 32 * (column + count)]

        def write(buffer, row, column, values, own=True):
            parts, rows = [values], memory(buffer)[32 * row : 32 * (row + 1)]
            if buffer == "OUT" and m.SPLIT:
                parts, rows[:, 3 * 32 * m.COLUMNS :] = [values.round(), values.round(), values - values.round()], 1
            for index, part in enumerate(parts):
                np.copyto(rows[:, 32 * (index * m.COLUMNS + column) :][:, : part.shape[1]], part, where=own)

        run_item = {
            "sum": partial(sum_kernel, m, read, write),
            "norm": partial(norm_kernel, m, memory),
            "attention": partial(attention_kernel, m, read, write),
            "parts": partial(parts_kernel, read),
            "rotate": partial(rotate_kernel, m, read),
            "patches": lambda item: patches_kernel(m, memory("PIXELS"), memory("OUT"), item),
        }[name]
        for item in items:
            run_item(item)


def outputs(run, ops):
    torch.manual_seed(0)
    results = run(ops)
    return results if isinstance(results, tuple) else (results,)


def gated_total(ops):
    return ops.total([normal(ops, SINGLE, 70, 96) for _ in range(3)], normal(ops, SINGLE, 1, 96))


@on_mock_card
def test_each_kernels_arguments_and_split_of_the_work_give_torchs_values(monkeypatch):
    runs = {name: run for name, (run, _) in CASES.items() if not re.search("product|^half.* norm|rearranging", name)}
    runs |= {"gated total": gated_total, "norm of four bands at once": norm(SINGLE, 1760, 32, 2, gated=True)}
    card = Card(monkeypatch)
    for name, run in runs.items():
        for got, wanted in zip(outputs(run, card.ops), outputs(run, TorchOps()), strict=True):
            np.testing.assert_allclose(card.result(got), wanted, atol=2e-5, rtol=1e-5, err_msg=name)
    x = normal(card.ops, SINGLE, 5, 9)
    np.testing.assert_allclose(card.result(card.ops.split(x))[:, :9], card.result(x))
    for grid in PATCH_GRIDS:
        shape = grid.images * grid.down * grid.patch, 3 * grid.across * grid.patch
        pixels = torch.randint(256, shape, dtype=torch.uint8)
        on_card = card.keep(card.backend._allocate("pixels", Pixels(*shape)).values["pixels"], pixels)
        np.testing.assert_array_equal(card.result(card.ops.patches(on_card, grid)), TorchOps().patches(pixels, grid))
    assert set(card.launched) == set(KERNELS)
    card.backend.close()


@on_mock_card
def test_what_no_kernel_covers_takes_stock_operations_or_is_refused(monkeypatch):
    card = Card(monkeypatch)
    for name, (run, _) in STOCK_CASES.items():
        shapes = ([tuple(x.shape) for x in outputs(run, ops)] for ops in (card.ops, TorchOps()))
        assert next(shapes) == next(shapes) and not card.launched, name
    from tt_policy_nodes.backends.card.ops import StockOps

    with pytest.raises(CheckpointError, match="float32 attention with grouped heads"):
        cross_attention(SINGLE, 32, 64, 50, 32, count=4)(StockOps(card.ops.device, False))
    card.backend.close()
