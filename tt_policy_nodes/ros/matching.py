"""A subscription whose reliability follows its publishers'.

A reliable one hears nothing from a best-effort publisher, and a best-effort one can lose large images.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tt_policy_nodes.messages.endpoints import Endpoint, Qos

# A change of reliability takes two more calls of `match`. Until the first, the old and the new subscription both
# listen, so that no message is lost. Until the second, a message that came on both is passed on only once.
_OVERLAP = 2


class MatchingSubscription:
    def __init__(
        self,
        qos: Qos,
        create: Callable[[Qos, Callable[[bytes], None]], Any],
        destroy: Callable[[Any], object],
        receive: Callable[[bytes], None],
    ) -> None:
        self._create, self._destroy, self._receive = create, destroy, receive
        self._replaced: Any = None
        self._overlap = 0
        self._heard_once: list[tuple[Qos, bytes]] = []  # during the overlap
        self._subscribe(replace(qos, reliability="best_effort"))

    def match(self, publishers: Sequence[Endpoint]) -> None:
        if self._overlap:
            self._overlap -= 1
            if self._overlap == 1:
                self._destroy(self._replaced)  # the other may still have copies queued
            elif not self._overlap:
                self._heard_once.clear()
        elif offered := {publisher.qos.reliability for publisher in publishers}:
            wanted = replace(self._qos, reliability="reliable" if offered == {"reliable"} else "best_effort")
            if wanted != self._qos:
                self._replaced, self._overlap = self._current, _OVERLAP
                self._subscribe(wanted)

    def _subscribe(self, qos: Qos) -> None:
        self._qos = qos
        self._current = self._create(qos, lambda data: self._take(qos, data))

    def _take(self, qos: Qos, data: bytes) -> None:
        if self._overlap:
            for index, (other, earlier) in enumerate(self._heard_once):
                if other != qos and earlier == data:
                    del self._heard_once[index]
                    return
            self._heard_once.append((qos, data))
        self._receive(data)
