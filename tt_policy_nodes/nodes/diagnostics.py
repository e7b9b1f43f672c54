"""What the nodes say about themselves, on /diagnostics and in their log."""

from __future__ import annotations

import logging
import math
from collections import deque
from collections.abc import Callable, Mapping
from enum import IntEnum

import numpy as np

from tt_policy_nodes.messages.codec import SECOND, Message, header, make

DIAGNOSTICS_TOPIC = "/diagnostics"
DIAGNOSTICS_TYPE = "diagnostic_msgs/msg/DiagnosticArray"


class Level(IntEnum):
    OK = 0
    WARN = 1
    ERROR = 2
    STALE = 3


def diagnostic(time: int, node: str, task: str, level: Level, text: str, values: Mapping[str, object]) -> Message:
    """One status, named as diagnostic_updater and Autoware name theirs."""
    status = {
        "level": int(level),
        "name": f"{node}: {task}",
        "message": text,
        "hardware_id": node,
        "values": [
            {"key": key, "value": f"{value:.6g}" if isinstance(value, (float, np.floating)) else str(value)}
            for key, value in values.items()
        ],
    }
    return make(DIAGNOSTICS_TYPE, header=header(time), status=[status])


class Recent:
    """The last values of a measurement, such as a latency."""

    def __init__(self, size: int = 200) -> None:
        self._values: deque[float] = deque(maxlen=size)

    def add(self, value: float) -> None:
        self._values.append(value)

    def summary(self, name: str) -> dict[str, float]:
        """`name_p50`, `name_p95` and `name_max`; nothing before the first value."""
        if not self._values:
            return {}
        figures = np.percentile(self._values, (50, 95, 100))
        return {f"{name}_{key}": float(figure) for key, figure in zip(("p50", "p95", "max"), figures, strict=True)}


class Log:
    """With `every`, a line is written at most once in so many seconds; `key` groups lines whose text varies."""

    def __init__(self, write: Callable[[int, str], None], now: Callable[[], int]) -> None:
        self._write, self._now = write, now
        self._written: dict[str, int] = {}

    def info(self, text: str, every: float = 0.0, key: str = "") -> None:
        self._log(logging.INFO, text, every, key)

    def warning(self, text: str, every: float = 0.0, key: str = "") -> None:
        self._log(logging.WARNING, text, every, key)

    def error(self, text: str, every: float = 0.0, key: str = "") -> None:
        self._log(logging.ERROR, text, every, key)

    def _log(self, level: int, text: str, every: float, key: str) -> None:
        if every:
            now, key = self._now(), key or text
            if 0 <= now - self._written.get(key, -math.inf) < every * SECOND:
                return
            if len(self._written) > 1000:
                self._written.clear()
            self._written[key] = now
        self._write(level, text)
