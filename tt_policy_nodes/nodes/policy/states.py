"""When the policy may command the robot. `PolicyNode._handle` is the only code that changes its state.

A motion is commanded only in RUNNING; in other states the robot is at most coming to rest. Only ENABLE leads into an
enabled state. Every way out of them holds a robot that moves, drops the pending chunk and ends the device's lease.
A takeover (`takeover.py`) is apart from these states: while it lasts, none of them commands or holds.
"""

from enum import Enum, auto


class PolicyState(Enum):
    DISABLED = auto()  # chunks are published, commands are not
    AUTOSTART = auto()  # as DISABLED, but the node tries ENABLE itself before each inference
    STOPPED = auto()  # as DISABLED, after a fault
    RUNNING = auto()  # enabled: each chunk is played
    HOLDING = auto()  # enabled: the robot rests, and moves again with the first chunk after the cause is gone
    TOO_SLOW = auto()  # as HOLDING, but no chunk is played until inference keeps up

    @property
    def is_enabled(self) -> bool:
        return self in (PolicyState.RUNNING, PolicyState.HOLDING, PolicyState.TOO_SLOW)


class Event(Enum):
    ENABLE = auto()  # ~/enable with true, a task or autostart, once the checks pass and the device is leased
    DISABLE = auto()  # ~/enable with false, the end of a task or of max_run_time, or the node is deactivated or closes
    FAULT = auto()  # an unusable action, a device error, a lost server; without auto_resume, HOLD and LATE too
    HOLD = auto()  # the supervisor finds a fault; an input, the instruction, the URDF or the clock fails; a time-out
    LATE = auto()  # the chunk ran out while the next was being computed
    START = auto()  # the robot sets off from rest
    CANNOT_START = auto()  # autostart's checks failed, or a motion cannot begin where the robot is


# An event that a state does not list changes nothing. So STOPPED keeps its first cause, and lasts until ENABLE.
_LEAVE = {Event.DISABLE: PolicyState.DISABLED, Event.FAULT: PolicyState.STOPPED}
_AT_REST = {Event.START: PolicyState.RUNNING, Event.CANNOT_START: PolicyState.HOLDING}
TRANSITIONS = {
    PolicyState.DISABLED: {Event.ENABLE: PolicyState.RUNNING, Event.FAULT: PolicyState.STOPPED},
    PolicyState.AUTOSTART: {Event.ENABLE: PolicyState.RUNNING, Event.CANNOT_START: PolicyState.AUTOSTART, **_LEAVE},
    PolicyState.STOPPED: {Event.ENABLE: PolicyState.RUNNING},
    PolicyState.RUNNING: {Event.HOLD: PolicyState.HOLDING, Event.LATE: PolicyState.TOO_SLOW, **_AT_REST, **_LEAVE},
    PolicyState.HOLDING: {Event.HOLD: PolicyState.HOLDING, **_AT_REST, **_LEAVE},
    PolicyState.TOO_SLOW: {Event.HOLD: PolicyState.TOO_SLOW, **_AT_REST, **_LEAVE},
}
