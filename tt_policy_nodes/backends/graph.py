"""A network as a list of stages over named values, and what a back end does with it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch

from tt_policy_nodes.backends.ops import Ops, Precision, Tensor

Values: TypeAlias = Mapping[str, Tensor]  # a value may also be the tuple that `Ops.keys` gives


@dataclass(frozen=True)
class Input:
    rows: int
    width: int
    precision: Precision


@dataclass(frozen=True, eq=False)
class Stage:
    """One trace on the card. `run` reads inputs and earlier stages' values, and returns those that it sets."""

    name: str
    run: Callable[[Values], Values]


@dataclass(frozen=True, eq=False)
class Graph:
    """A network at one set of shapes. No stage may set a value that has the name of an input."""

    name: str
    inputs: Mapping[str, Input]
    stages: Sequence[Stage]


@dataclass(frozen=True)
class Call:
    """One run of some stages of a graph."""

    graph: Graph
    stages: Sequence[Stage]
    inputs: Mapping[str, torch.Tensor]  # the same object as last time is not uploaded again, so never change one
    outputs: Sequence[str]


class Backend(ABC):
    """Runs graphs. Only the device manager's thread calls it."""

    ops: Ops
    description: str

    @abstractmethod
    def prepare(self, graphs: Sequence[Graph]) -> None:
        """Make these graphs, and no others, ready to run."""

    @abstractmethod
    def release(self) -> None:
        """Undo `prepare`. Nothing may be allocated on a card between the two."""

    @abstractmethod
    def run(self, call: Call) -> Generator[None, None, dict[str, torch.Tensor]]:
        """Yields between stages, where a call of another graph may run, and returns the outputs."""

    @abstractmethod
    def costs(self, stages: Sequence[Stage]) -> dict[str, dict[str, int]]:
        """What each stage takes, by its name."""

    def memory(self) -> dict[str, int]:
        """The use of a device's own memory."""
        return {}

    @abstractmethod
    def close(self) -> None: ...
