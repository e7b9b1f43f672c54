"""Users' names on a terminal, where a control character in one could rewrite the screen or fake a verdict."""

from __future__ import annotations

import logging
import re
from typing import Any, TextIO

# C0 and C1 but for tab and line feed, the marks that break or reorder a line, and a file name's undecodable bytes.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Control characters are spelled out, as `\\x1b`. Lines stay lines."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(name: object) -> str:
    return printable(str(name)).replace("\n", "\\n")


class PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


class PrintableStream:
    """Takes the place of `sys.stdout`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        encoding = self._stream.encoding or "utf-8"
        self._stream.write(printable(text).encode(encoding, "backslashreplace").decode(encoding))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
