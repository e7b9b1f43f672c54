"""What the card and the GPU share: inputs at fixed addresses, and stages that are captured once and then replayed."""

from __future__ import annotations

import gc
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from tqdm import tqdm

from tt_policy_nodes.backends.graph import Backend, Call, Graph, Input, Pack, Stage, Values


class Captured(Protocol):
    """A stage as a ttnn trace or a CUDA graph."""

    def replay(self) -> None:
        """Queue the stage on the device, and return without waiting for it."""

    def release(self) -> None: ...


@dataclass
class InputBuffer:
    """The device memory of one input, or of one pack."""

    values: Values  # as the stages read it
    write: Callable[[torch.Tensor], None]
    written: torch.Tensor | None = None


class CapturingBackend(Backend):
    """Allocates and warms up every graph before it captures any, because a capture can neither upload nor compile."""

    def __init__(self) -> None:
        self._inputs: dict[Graph, dict[str, InputBuffer]] = {}
        self._captured: dict[Stage, Captured] = {}

    def prepare(self, graphs: Sequence[Graph]) -> None:
        self.release()
        stages = [(graph, stage) for graph in graphs for stage in graph.stages]
        try:
            with tqdm(total=2 * len(stages), unit="stage", delay=2, mininterval=2) as progress:
                for graph in graphs:
                    progress.set_description(f"Compiling {graph.name}", refresh=False)
                    self._inputs[graph] = {name: self._allocate(name, spec) for name, spec in graph.inputs.items()}
                    values = {name: x for buffer in self._inputs[graph].values() for name, x in buffer.values.items()}
                    for _ in self._warm_up(graph, values):
                        progress.update()
                gc.collect()
                progress.set_description("Capturing", refresh=False)
                for graph, stage in stages:
                    self._captured[stage] = self._capture(graph, stage)
                    progress.update()
        except BaseException:
            self.release()
            raise

    def release(self) -> None:
        for captured in self._captured.values():
            captured.release()
        self._captured.clear()
        self._inputs.clear()

    def run(self, call: Call) -> Generator[None, None, dict[str, torch.Tensor]]:
        self._upload(call.graph, call.inputs)
        for index, stage in enumerate(call.stages):
            if index:
                self._wait_at_border()
                yield
            self._captured[stage].replay()
            if not index:
                self._upload(call.graph, call.late_inputs())
        return self._download(call)

    def _upload(self, graph: Graph, inputs: Mapping[str, torch.Tensor]) -> None:
        for name, buffer in self._inputs[graph].items():
            if (values := inputs.get(name)) is not None and values is not buffer.written:
                buffer.write(values)
                buffer.written = values

    @abstractmethod
    def _allocate(self, name: str, spec: Input | Pack) -> InputBuffer:
        """Filled with zeros."""

    @abstractmethod
    def _warm_up(self, graph: Graph, inputs: Values) -> Iterator[None]:
        """Run every stage, so that its kernels are compiled. Yields after each."""

    @abstractmethod
    def _capture(self, graph: Graph, stage: Stage) -> Captured:
        """Called for the stages of a graph in their order."""

    @abstractmethod
    def _wait_at_border(self) -> None:
        """Wait until the device's queue is short, since an urgent call cannot overtake what is in it."""

    @abstractmethod
    def _download(self, call: Call) -> dict[str, torch.Tensor]:
        """Wait for the call's stages, and give its outputs in float32."""
