"""What a verdict is about: each quantity that the nodes put out, and where a bag shows what really happened to it."""

from __future__ import annotations

from typing import Any

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy import PolicyNode
from tt_policy_nodes.replay.signals.base import Rows, Signal, Track
from tt_policy_nodes.replay.signals.planner import TRAJECTORY_TOLERANCE, planner_signals
from tt_policy_nodes.replay.signals.policy import GROUP_TOLERANCE, policy_signals

__all__ = ["GROUP_TOLERANCE", "TRAJECTORY_TOLERANCE", "Rows", "Signal", "Track", "signals_of"]


def signals_of(node: Any, host: Host, bag: Bag | None = None) -> list[Signal]:
    """The node's main output comes first. A URDF in `bag` tells which joints turn and which slide."""
    return list(policy_signals(node, host, bag) if isinstance(node, PolicyNode) else planner_signals(host))
