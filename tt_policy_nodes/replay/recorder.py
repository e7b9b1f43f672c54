"""The world of a replay: what the nodes publish goes into a new bag."""

from __future__ import annotations

import logging

from tt_policy_nodes.bags.writer import BagWriter
from tt_policy_nodes.messages.codec import SECOND, decode
from tt_policy_nodes.messages.endpoints import Publisher
from tt_policy_nodes.nodes.diagnostics import DIAGNOSTICS_TYPE
from tt_policy_nodes.nodes.lockstep import Lockstep, LockstepHost

_MOST_WARNINGS = 50


class Recorder(Lockstep):
    def __init__(self, writer: BagWriter, start: int, latency: float = 0.0) -> None:
        super().__init__(start, latency)
        self.start = start
        self.warnings: list[str] = []
        self._writer = writer
        self._diagnostics: dict[str, bytes] = {}

    def last_status(self, host: LockstepHost) -> str:
        if host.name not in self._diagnostics:
            return "none"
        (status,) = decode(self._diagnostics[host.name], DIAGNOSTICS_TYPE).status
        return ". ".join([status.message, *(pair.value for pair in status.values if pair.key == "cause")])

    def published(self, host: LockstepHost, publisher: Publisher, data: bytes) -> None:
        self._writer.write(publisher, self.time, data)
        if publisher.type == DIAGNOSTICS_TYPE:
            self._diagnostics[host.name] = data

    def logged(self, host: LockstepHost, level: int, text: str) -> None:
        line = f"{(self.time - self.start) / SECOND:.2f} s, {host.name}: {text}"
        super().logged(host, level, line)
        if level >= logging.WARNING and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(line)
