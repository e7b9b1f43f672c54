"""What a bag's file tells, whether it is MCAP or sqlite3."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from rosbags.interfaces import QosDurability, QosReliability

from tt_policy_nodes.messages.endpoints import Qos

Row = tuple[str, int, bytes]  # topic, time, data


@dataclass(frozen=True)
class Topic:
    type: str
    qos: Qos
    count: int
    definition: str  # as the recorder stored it; may be empty


def offered_qos(offered: list[Any]) -> Qos:
    return Qos(
        "best_effort" if any(each.reliability == QosReliability.BEST_EFFORT for each in offered) else "reliable",
        transient_local=any(each.durability == QosDurability.TRANSIENT_LOCAL for each in offered),
    )
