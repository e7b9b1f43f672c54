"""What a group of traffic lights tells one lane."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple


class Light(IntEnum):
    """In the order of the model's one-hot columns."""

    GREEN = 0
    AMBER = 1
    RED = 2
    UNKNOWN = 3
    NONE = 4


class Lamp(NamedTuple):
    """With the numbers of Autoware's TrafficLightElement."""

    color: int
    shape: int
    confidence: float


_UNKNOWN, _CIRCLE = 0, 1
_ARROWS = {"left": 2, "right": 3, "straight": 4}
_LIGHTS = {1: Light.RED, 2: Light.AMBER, 3: Light.GREEN, 4: Light.NONE}  # Autoware's node takes white for no light


def light_for(lamps: Sequence[Lamp], turn_direction: str) -> Light:
    """The most confident of the arrows in the lane's direction, else of the circles, else of all lamps."""
    lit = [lamp for lamp in lamps if lamp.color != _UNKNOWN]
    arrows = [lamp for lamp in lit if lamp.shape == _ARROWS.get(turn_direction, _UNKNOWN)]
    circles = [lamp for lamp in lit if lamp.shape == _CIRCLE]
    if not lit:
        return Light.UNKNOWN
    return _LIGHTS.get(max(arrows or circles or lit, key=lambda lamp: lamp.confidence).color, Light.UNKNOWN)
