"""What a check found. This imports nothing, so that a broken installation can still be described."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """An error keeps the robot from moving."""

    level: Literal["ok", "warning", "error"]
    text: str
