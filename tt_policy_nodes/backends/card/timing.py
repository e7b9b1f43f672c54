"""A model of how long a program takes on a Blackhole P150. Times are in microseconds, and sizes in tiles.

Nothing of ours has run on silicon. The rules are fitted to the profiles that docs/performance.md names, and
test_card_timing.py holds them against those. Change a constant only for a new measurement.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

Kind: TypeAlias = Literal["products", "norms", "heads", "attention", "rest"]
KINDS: tuple[Kind, ...] = ("products", "norms", "heads", "attention", "rest")

_CYCLES = 1350  # in a microsecond
_PRODUCT = 64 / _CYCLES  # of two tiles, in four passes
_HALF_TILE = 2048  # bytes
_TRANSFER = 0.063  # for one core to fetch such a tile among many; a smaller piece is taken to cost the same
# For each output tile. The two of GELU are measured.
_ACTIVATIONS = {None: 0.0, "relu": 0.1, "silu": 1.05, "gelu_tanh": 1.5, "gelu": 2.1}


@dataclass(frozen=True)
class Assumptions:
    """What the published profiles leave open."""

    products: float  # a factor on their rule
    vector_step: float  # a tile's load or vector operation in a kernel of ours: a guess
    norm_tile: float  # measured for an RMS norm; a bias and a residual may add to it
    head_tile: float  # in L1; 0.41 is measured in DRAM
    gap: float  # between programs: 0.5 to 0.6 is measured, and 1.5 around those on one core
    border: float  # between stages, where the host waits for the card


LIKELY = Assumptions(products=1.0, vector_step=0.2, norm_tile=0.41, head_tile=0.3, gap=0.6, border=50)
LOW = Assumptions(products=0.9, vector_step=0.12, norm_tile=0.41, head_tile=0.2, gap=0.5, border=20)
HIGH = Assumptions(products=1.2, vector_step=0.3, norm_tile=0.6, head_tile=0.41, gap=1.5, border=100)


class Program(Protocol):
    def time(self, assumed: Assumptions) -> tuple[Kind, float]: ...


@dataclass(frozen=True)
class Matmul:
    """A product with the fields of its `MatmulPlan`."""

    shape: tuple[int, int, int]  # rows, inner size and columns
    tile_bytes: tuple[int, int]  # left and right
    shared: str
    cores: int
    per_core: tuple[int, int]
    step: int
    passes: int
    activation: str | None = None
    blocks: tuple[int, int] = (1, 1)  # in which a core takes its rows and columns; each reads its operands anew

    def time(self, assumed: Assumptions) -> tuple[Kind, float]:
        """One core reads each block of a shared operand and then sends it, which often takes longer than the rest."""
        (_, inner, columns), (height, width), (down, across) = self.shape, self.per_core, self.blocks
        steps, right_bytes = down * across * inner // self.step, down * self.tile_bytes[1]
        left = _TRANSFER * inner * height * across * self.tile_bytes[0] / _HALF_TILE
        right = 0.075 * inner * width * right_bytes / _HALF_TILE
        sending = steps * (0.44 + 0.0094 * self.cores)
        feeding = {"left": left + sending, "right": max(left, right + sending), "both": max(left, right) + 0.5 * steps}
        weights = inner * columns * right_bytes / (400e3 if self.tile_bytes[1] >= _HALF_TILE else 365e3)
        streaming = max(feeding[self.shared], weights)
        arithmetic = height * width * inner * 16 * self.passes / _CYCLES
        overlapped = max(streaming, arithmetic) + min(streaming, arithmetic) / steps
        return "products", assumed.products * (1 + overlapped + height * width * (_ACTIVATIONS[self.activation] + 0.05))


@dataclass(frozen=True)
class Kernel:
    """A kernel of ours, by the vector steps that its source has for one work item."""

    name: str
    items: int  # on the busiest core
    buffers: Collection[str]  # their names
    constants: Mapping[str, float]

    def time(self, assumed: Assumptions) -> tuple[Kind, float]:
        step, sizes = assumed.vector_step, self.constants
        if self.name == "rotate":
            # For each pair of tiles: four loads, two packs, and 10 instructions a vector where an operation has 4.
            steps = 4.25 * sizes["HEAD"] + ("Q_GAIN" in self.buffers) * (5 * sizes["HEAD"] + 3)
            return "heads", 2.5 + self.items * steps * step
        result = 6 * step + 0.8 if sizes["SPLIT"] else step  # for each of its tiles
        if self.name == "attention":
            keys, head, in_parts = sizes["KEYS"], sizes["HEAD"], sizes["PARTS"] - 1
            by_product = "IDENTITY" in self.buffers  # a mask takes either one product, or a load and a sum
            steps = keys * (4 + 2 * ("MASK" in self.buffers and not by_product) + 2 * in_parts)
            steps += (keys - sizes["AT_ONCE"]) * (2 + 2 / sizes["AT_ONCE"])
            # A key's first tile of values takes a wait and two products, and each further one a transfer and one.
            values = 0.3 + (sizes["MIXED"] - 1) * (_PRODUCT + _TRANSFER)
            values = head / sizes["MIXED"] * values + head * in_parts * (7 * _PRODUCT + 2 * _TRANSFER)
            products = keys * (0.7 + by_product * _PRODUCT + values)
            return "attention", 3 + self.items * (steps * step + products + head * (0.8 + result))
        if self.name == "parts":  # a load, two packs, and 14 instructions a vector
            return "attention", 1.5 + self.items * (0.45 + 5.5 * step)
        if self.name == "norm":
            # For each tile: three loads, and 12 instructions a vector where one of ttnn's operations has 4.
            steps = 6 + 3 * ("UPDATE" in self.buffers) + 2 * ("GATE" in self.buffers)
            arithmetic = sizes["TILES"] * (steps * step + result) + sizes["BANDS"] * step / 2
            moving = 2 * sizes["COLUMNS"] * (3 if sizes["SPLIT"] else 2) * _TRANSFER
            rows = sizes["TILES"] * (2 + ("GATE" in self.buffers)) * 2 * _TRANSFER
            return "norms", 2.5 + rows + self.items * max(arithmetic, moving) + min(arithmetic, moving)
        if self.name == "patches":  # which a data-movement core copies value by value, at a guessed 10 cycles
            return "rest", 1.5 + self.items * 3 * sizes["PATCH"] ** 2 * 10 / _CYCLES
        terms = sum(name[1:].isdigit() for name in self.buffers)  # and their weights
        return "rest", 1.5 + self.items * (0.45 * terms + result + step * ("COPY" in self.buffers))


@dataclass(frozen=True)
class Stock:
    """Any other program, by ttnn's name for it."""

    name: str
    shapes: Sequence[Sequence[int]]  # of its inputs, with the last two axes in tiles
    from_dram: bool
    cores: int  # that the card has
    shard: int = 0  # the tiles on each core, if the first input is sharded

    def time(self, assumed: Assumptions) -> tuple[Kind, float]:
        shape = self.shapes[0]
        count, width = math.prod(shape), shape[-1]
        if self.shard:  # measured with two tiles on each core
            if self.name.startswith("LayerNorm"):
                return "norms", 5.08 + self.shard * assumed.norm_tile
            return "norms", 0.8 + self.shard * assumed.head_tile
        # ttnn gives each row of tiles of a norm, or of heads, to one core.
        if self.name.startswith("LayerNorm"):
            busiest = math.ceil(count / width / self.cores) * width
            return "norms", max(4, busiest * assumed.norm_tile + 2 * (width <= 4))
        if self.name.startswith(("NlpCreate", "NLPConcat")):
            rows = shape[0] * shape[-2]
            return "heads", count / rows * math.ceil(rows / self.cores) * assumed.head_tile
        if self.name.startswith("SDPA"):
            items, keys = count // width, self.shapes[1][-2]
            together = 2 if shape[-2] % 2 == 0 and items > self.cores else 1
            return "attention", 5 + together * math.ceil(items / together / self.cores) * keys * (1 + 0.25 * width)
        if self.name.startswith("Rotary"):
            return "rest", 5 + 0.03 * count
        return "rest", 2 + count * (0.012 if self.from_dram or self.name.startswith(("Copy", "Reshape")) else 0.006)


def stage_nanoseconds(programs: Sequence[Program]) -> dict[str, int]:
    """A stage's entries of `DeviceManager.costs()`. Its programs do not overlap."""

    def by_kind(assumed: Assumptions) -> dict[Kind, float]:
        times = dict.fromkeys(KINDS, 0.0)
        times["rest"] = assumed.border + assumed.gap * len(programs)
        for program in programs:
            kind, time = program.time(assumed)
            times[kind] += time
        return times

    likely = by_kind(LIKELY)
    times = {
        "modelled_ns": sum(likely.values()),
        "modelled_low_ns": sum(by_kind(LOW).values()),
        "modelled_high_ns": sum(by_kind(HIGH).values()),
        **{f"modelled_{kind}_ns": time for kind, time in likely.items()},
    }
    return {key: round(1e3 * time) for key, time in times.items()}
