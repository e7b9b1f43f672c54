"""A person takes the robot from the policy, and hands it back.

This is no state of `states.py`, since it holds in each of them: enabling does not end it, and it enables nothing.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tt_policy_nodes.control.following import may_grip
from tt_policy_nodes.messages.codec import Message
from tt_policy_nodes.messages.endpoints import Qos, Subscription
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.policy import controllers
from tt_policy_nodes.nodes.policy.command_topics import listen
from tt_policy_nodes.nodes.policy.motion import Motion
from tt_policy_nodes.nodes.policy.motion_log import MotionLog
from tt_policy_nodes.nodes.policy.streams import StreamOutput

NAME = "~/takeover"
TYPE = "std_msgs/msg/Bool"


class Takeover:
    def __init__(
        self, host: Host, motion: Motion, log: MotionLog, is_enabled: Callable[[], bool], on_change: Callable[[], None]
    ) -> None:
        self._host, self._motion, self._log = host, motion, log
        self._is_enabled, self._on_change = is_enabled, on_change
        self._streams = [output for output in motion.outputs if isinstance(output, StreamOutput)]
        self._subscriptions: list[Subscription] = []
        self._is_pressed = False  # the topic has said true during this takeover
        host.subscribe(NAME, TYPE, Qos("auto", 10), self._on_message)
        host.set_bool_service(NAME, self._on_request)
        host.on_clock_jump(lambda: log.forget_time(host.now(), self.is_on))

    @property
    def is_on(self) -> bool:
        return self._motion.has_let_go

    def tick(self, now: int) -> None:
        if self.is_on:
            self._log.note_motion(now)
            self._log.note_guiding(now)

    def _on_request(self, take: bool) -> tuple[bool, str]:
        self._set(take)
        if take:
            return True, "Taken over: the policy sends no command until it is handed back."
        return True, "Handed back." if self._is_enabled() else "Handed back. The policy is not enabled."

    def _on_message(self, message: Message) -> None:
        """An idle joystick's false must not end a takeover that the service began."""
        if message.data or self._is_pressed:
            self._is_pressed = message.data
            self._set(message.data)
        elif self.is_on:
            self._host.log.info("The service began this takeover, so the topic's false alone does not end it.", 60.0)

    def _set(self, take: bool) -> None:
        if take != self.is_on:
            now = self._host.now()
            (self._take if take else self._hand_back)(now)
            self._log.mark_takeover(now, take)
            self._on_change()

    def _take(self, now: int) -> None:
        motion, log = self._motion, self._log
        motion.keep_time(now)
        motion.supervise(now, is_enabled=False)  # the last report may already show the person's trajectory
        log.note_motion(now)
        motion.let_go(now)
        log.note_letting_go(now, self._is_enabled())
        # Only from now on, or we would hear ourselves, and count as the topics' controller.
        unwatched = [output for output in motion.outputs.trajectories if not output.link.is_watched]
        topics = [(it.groups, controllers.TRAJECTORY) for it in unwatched]
        for groups, type_name in [*topics, *((it.groups, it.message_type) for it in self._streams)]:
            assert groups[0].action.route
            self._subscriptions.append(listen(self._host, log, groups[0].action.route[1], type_name, groups))

    def _hand_back(self, now: int) -> None:
        self._is_pressed = False
        while self._subscriptions:
            self._host.unsubscribe(self._subscriptions.pop())
        # A gripper on an object stands short of its command, and would let go if it started from where it is.
        kept = {}
        for group in (group for output in self._streams for group in output.groups):
            command = self._log.tracks[group.name].motion(now)[0]
            if group.kind == "joint_positions":
                kept[group.name] = np.where(may_grip(group.name, group.columns) | group.is_discrete, command, np.nan)
            elif group.kind == "other":
                kept[group.name] = command
        self._motion.take_back(kept if self._is_enabled() else {})
