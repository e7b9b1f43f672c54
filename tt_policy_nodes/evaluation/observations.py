"""What the policy is shown at each call. Frames are streamed, and the next are decoded while it computes."""

from __future__ import annotations

from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from tt_policy_nodes.datasets.rows import Rows
from tt_policy_nodes.evaluation.plan import Plan

T = TypeVar("T")


class Observation(NamedTuple):
    row: int
    video: dict[str, np.ndarray]
    state: dict[str, np.ndarray]
    instruction: str


def observations(plan: Plan, episode: int, rows: Rows) -> Generator[Observation, None, None]:
    calls, robot = plan.call_rows(episode), plan.embodiment
    states = {name: rows.cut(columns) for name, columns in plan.keys.state.items()}
    instructions = rows.instructions(plan.keys.instruction)

    def history(offsets: Sequence[int]) -> np.ndarray:
        """`[calls, offsets]`. Before the start it repeats row 0, where NVIDIA's would count from the episode's end."""
        return np.clip(np.add.outer(calls, offsets), 0, len(rows) - 1)

    def clips(camera: str) -> Iterator[np.ndarray]:
        wanted = history(robot.video_history)
        numbers = np.unique(wanted).tolist()
        frames, kept = zip(numbers, plan.dataset.frames(episode, camera, numbers), strict=True), {}
        for clip in wanted.tolist():
            while clip[-1] not in kept:
                number, kept[number] = next(frames)
            kept = {number: frame for number, frame in kept.items() if number >= clip[0]}
            yield np.stack([kept[number] for number in clip])

    cameras = {key: clips(camera) for key, camera in plan.keys.cameras.items()}
    return _one_ahead(
        Observation(
            row,
            {key: next(camera) for key, camera in cameras.items()},
            {name: values[state_rows] for name, values in states.items()},
            instructions[row],
        )
        for row, state_rows in zip(calls, history(robot.state_history), strict=True)
    )


def _one_ahead(items: Iterable[T]) -> Generator[T, None, None]:
    """On a card or a GPU, decoding would otherwise take a good part of the time."""
    source = iter(items)
    with ThreadPoolExecutor(1, thread_name_prefix="frames") as thread:
        coming = thread.submit(next, source, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, source, None)
            yield item
