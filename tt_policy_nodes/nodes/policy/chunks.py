"""A policy's answer in ROS units, and its ActionChunk message."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from tt_policy_nodes.control.groups import Group
from tt_policy_nodes.control.robot import Kind
from tt_policy_nodes.messages.codec import SECOND, Message, duration, header, make

ACTION_CHUNK = "tt_policy_nodes/msg/ActionChunk"


@dataclass(frozen=True)
class ActionChunk:
    observed: int
    instruction: str
    rows: dict[str, np.ndarray]  # for each group, [rows, columns], before joins and limits
    inference_time: float  # seconds of wall time


def chunk_message(chunk: ActionChunk, groups: Sequence[Group], fps: float, sequence: int, lead: float = 0.0) -> Message:
    """`fps` is the rate of the rows, and row 0 is due `lead` rows after the observation."""
    return make(
        ACTION_CHUNK,
        header=header(chunk.observed + round(lead * SECOND / fps)),
        step=duration(round(SECOND / fps)),
        sequence=sequence,
        inference_time=duration(round(chunk.inference_time * SECOND)),
        instruction=chunk.instruction,
        groups=[
            {
                "name": group.name,
                "kind": get_args(Kind).index(group.kind),
                "frame_id": group.action.frame or "",
                "names": group.columns,
                "values": chunk.rows[group.name],
            }
            for group in groups
        ],
    )
