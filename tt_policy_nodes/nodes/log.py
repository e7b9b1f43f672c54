"""A node's log, with throttling."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable

from tt_policy_nodes.messages.codec import SECOND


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
