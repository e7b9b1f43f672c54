"""Cuts one forward function into stages, at the marks that it makes.

A stage must run alone, any number of times. So the function is called once for each, and skips all other stages' code.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from tt_policy_nodes.backends.graph import Stage, Values
from tt_policy_nodes.backends.layers import Stream
from tt_policy_nodes.backends.ops import Tensor


class Run(dict[str, Tensor]):
    """One call of a forward function. It holds the inputs and earlier stages' values, and takes this stage's."""

    def __init__(self, stage: str | None, values: Values) -> None:
        super().__init__(values)
        self._stage = stage
        self.marks: list[str] = []
        self.results: dict[str, Tensor] = {}

    def __setitem__(self, name: str, value: Tensor) -> None:
        super().__setitem__(name, value)
        self.results[name] = value

    def stage(self, name: str) -> bool:
        """Marks a stage, and tells whether it is the one that runs."""
        self.marks.append(name)
        return name == self._stage

    def stages(self, name: str, depth: int, layers_each: int) -> Span | None:
        """Marks a stack of layers as even stages of at most `layers_each`, and gives the part that runs, if any."""
        layers_each = math.ceil(depth / math.ceil(depth / layers_each)) if depth else 1
        parts = (range(depth)[start : start + layers_each] for start in range(0, depth, layers_each))
        running = [part for part in parts if self.stage(f"{name} {part[0]}-{part[-1]}")]
        return Span(self, running[0], 0 in running[0], depth - 1 in running[0]) if running else None


class Span(NamedTuple):
    """The layers of a stack that lie in one stage."""

    run: Run
    numbers: range
    begins: bool  # it holds the stack's first layer
    ends: bool

    def layers(self, stream: Stream, name: str) -> Iterator[int]:
        """Their numbers. The stream crosses the borders before and after them as the value `name`."""
        if not self.begins:
            stream.add(self.run[name])
        yield from self.numbers
        if not self.ends:
            self.run[name] = stream.total()


def stages_of(forward: Callable[[Run], None]) -> list[Stage]:
    def results(name: str, values: Values) -> Values:
        forward(run := Run(name, values))
        return run.results

    forward(dry_run := Run(None, {}))
    return [Stage(name, partial(results, name)) for name in dry_run.marks]
