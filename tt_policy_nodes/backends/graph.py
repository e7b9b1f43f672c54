"""A network as a list of stages over named values, and what a back end does with it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
import torch

from tt_policy_nodes.backends.ops import Ops, Precision, Tensor
from tt_policy_nodes.errors import gist

Values: TypeAlias = Mapping[str, Tensor]  # a value may also be the tuple that `Ops.keys` gives
Array = TypeVar("Array", np.ndarray, torch.Tensor)

_ALIGNMENT = 64  # values; a GPU reads a misaligned part more slowly


@dataclass(frozen=True)
class Input:
    rows: int
    width: int
    precision: Precision


@dataclass(frozen=True)
class Pixels(Input):
    """An input of bytes for `Ops.patches`: RGB images, one below the other."""

    precision: Precision = Precision.HALF


class Pack:
    """float32 inputs that lie in one flat buffer, and take one upload. Stages read its parts by their own names."""

    def __init__(self, shapes: Mapping[str, tuple[int, int]]) -> None:
        self.shapes, self.size = shapes, 0
        self._spans = {}
        for name, (rows, width) in shapes.items():
            self._spans[name] = slice(self.size, self.size + rows * width)
            self.size += -(-rows * width // _ALIGNMENT) * _ALIGNMENT

    def parts(self, buffer: Array) -> dict[str, Array]:
        """Views of a buffer of `size` values."""
        return {name: buffer[span].reshape(self.shapes[name]) for name, span in self._spans.items()}

    def empty(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """A new buffer of zeros, and its parts to fill in."""
        buffer = np.zeros(self.size, np.float32)
        shapes, spans = self.shapes, self._spans  # one call into numpy for each part, where `parts` takes two
        return buffer, {name: np.ndarray(shapes[name], np.float32, buffer, 4 * spans[name].start) for name in shapes}


class HostTensors(Mapping[str, torch.Tensor]):
    """Arrays that become tensors when they are read. A device that uploads a pack whole reads none of its parts."""

    def __init__(self, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = arrays

    def __getitem__(self, name: str) -> torch.Tensor:
        return torch.from_numpy(self._arrays[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


@dataclass(frozen=True, eq=False)
class Stage:
    """One trace or CUDA graph. `run` reads inputs and earlier stages' values, and returns those that it sets."""

    name: str
    run: Callable[[Values], Values]


@dataclass(frozen=True, eq=False)
class Graph:
    """A network at one set of shapes. No stage may set a value that has the name of an input."""

    name: str
    inputs: Mapping[str, Input | Pack]
    stages: Sequence[Stage]


@dataclass(frozen=True)
class Call:
    """One run of some stages of a graph. A pack stands among the inputs whole, and also part by part."""

    graph: Graph
    stages: Sequence[Stage]
    inputs: Mapping[str, torch.Tensor]  # the same object as last time is not uploaded again, so never change one
    outputs: Sequence[str]
    late_inputs: Callable[[], Mapping[str, torch.Tensor]] = dict  # makes more of them while the first stage runs


class Backend(ABC):
    """Runs graphs. Only the device manager's thread calls it."""

    ops: Ops
    description: str
    precision: str  # the one in force, which is "float32" wherever the values are those of float32

    def prepare(self, graphs: Sequence[Graph]) -> None:  # noqa: B027
        """Make these graphs, and no others, ready to run."""

    def release(self) -> None:  # noqa: B027
        """Undo `prepare`. Nothing may be allocated on a card between the two."""

    @abstractmethod
    def run(self, call: Call) -> Generator[None, None, dict[str, torch.Tensor]]:
        """Yields between stages, where a call of another graph may run, and returns the outputs."""

    @abstractmethod
    def costs(self, stages: Sequence[Stage]) -> dict[str, dict[str, int]]:
        """What each stage takes, by its name."""

    def stage_seconds(self, stages: Sequence[Stage]) -> dict[str, float]:
        """Each stage's least time when it is replayed alone, where the back end has a model to hold that against."""
        return {}

    def memory(self) -> dict[str, int]:
        """The use of a device's own memory."""
        return {}

    def explain(self, error: Exception) -> str:
        """The cause of a library's error on one line, with the remedy if the back end knows one."""
        return gist(error) or type(error).__name__

    def close(self) -> None:
        self.release()
