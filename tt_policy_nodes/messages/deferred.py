"""A simulator's frame that costs nothing unless it is used. It exists only in lockstep, and never on the wire."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tt_policy_nodes.messages.codec import Message


@dataclass(frozen=True)
class DeferredImage:
    header: Message
    draw: Callable[[], Message]  # gives the Image or CompressedImage, of the size that the robot file names
