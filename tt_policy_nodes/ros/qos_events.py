"""Keeps QoS events out of most of the executor's waits.

rclpy gives every publisher and subscription handlers that warn of an incompatible peer, and registers each anew, in
Python, for every wait. That holds the interpreter from inference. An event stays until it is taken, so it can wait.
"""

from __future__ import annotations

from typing import Any

from rclpy.callback_groups import ReentrantCallbackGroup


class QosEvents(ReentrantCallbackGroup):
    def __init__(self) -> None:
        super().__init__()
        self._is_due = self._was_asked = False

    def adopt(self, endpoint: Any) -> None:
        """Takes the handlers of a publisher or subscription."""
        for handler in endpoint.event_handlers:
            handler.callback_group = self
            self.add_entity(handler)

    def join_next_wait(self) -> None:
        self._is_due, self._was_asked = True, False

    def after_spin(self) -> None:
        """A spin may only run a callback that an earlier wait found, so being asked is the sign of a new wait."""
        if self._was_asked:
            self._is_due = False

    def can_execute(self, entity: Any) -> bool:
        self._was_asked = True
        return self._is_due
