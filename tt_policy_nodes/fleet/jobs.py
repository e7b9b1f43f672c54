"""What a command gives the runner, and what the runner gives a pool of workers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol


@dataclass(frozen=True)
class Job:
    name: str  # for people
    task: Any  # what the worker gets. It is pickled, and its `repr` tells the job from others
    inputs: tuple[Path, ...] = ()  # the files and folders that it reads, beside those that all jobs read
    products: Mapping[str, Path] = field(default_factory=dict)  # those that it may make, by a name of their role


class Outcome(NamedTuple):
    value: Any  # as JSON can hold it
    is_final: bool = True  # else a second run does the job again


class Seat(NamedTuple):
    """What a worker owns. None leaves a setting as the user gave it."""

    device_id: int | None = None
    threads: int | None = None


class Worker(Protocol):
    def run(self, task: Any, products: Mapping[str, Path]) -> Outcome:
        """Make the products at these paths. What is wrong with a task is an outcome: raising ends the worker."""

    def close(self) -> None:
        """Release the device. Another thread may call it while `run` is under way."""


Start = Callable[[Seat], Worker]  # loads the models. It is pickled


@dataclass(frozen=True)
class Placement:
    address: str | None = None  # of a Ray cluster; else a local Ray is started
    workers: int | None = None  # 0 is this process. By default one for each device or, on the CPU, for each node
    backend: str = "auto"
    precision: str = "accurate"
    device_id: int = 0  # another than 0 is the only one that is used on each node


class Attempt(NamedTuple):
    place: int  # of the job in the list
    task: Any
    products: Mapping[str, Path]


class Lost(NamedTuple):
    """In place of an outcome, when the worker has ended."""

    cause: str
