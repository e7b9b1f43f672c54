"""A value with its origin. What is not known is left out, since a guess could move a machine."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T", covariant=True)


@dataclass(frozen=True)
class Found(Generic[T]):
    value: T | None
    why: str  # where the value came from, or else what the user must supply
