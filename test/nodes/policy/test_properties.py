"""Whatever befalls the inputs, the policy and the clock, every command is finite, within limits, wanted and fresh."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from support.controller import assert_accepted, is_hold, played
from support.policy import ARM, CHUNKS, ENABLE, TRAJECTORY, ServoRig, embodiment, joint_state, key, picture, robot_with
from support.properties import seeded
from tt_policy_nodes.messages.codec import SECOND, nanoseconds, type_of

LIMIT, SPEED, MAX_AGE = 0.8, 2.0, 0.2
LIMITS = {"min": -LIMIT, "max": LIMIT, "max_speed": SPEED}
ROBOT = robot_with(
    max_age=MAX_AGE,
    actions={
        "arm": {"trajectory_topic": TRAJECTORY, **LIMITS},
        "hand": {"command_topic": "/hand", "joints": "finger", **LIMITS},
        "wheel": {"command_topic": "/wheel", "joints": "wheel", "kind": "joint_velocities", "max_speed": SPEED},
    },
)
MODEL = embodiment(actions={"hand": key(1), "wheel": key(1)})
INPUTS = ("/front", "/joint_states")

events = st.one_of(
    st.tuples(st.just("healthy"), st.integers(1, 20)),
    st.tuples(st.just("without"), st.sampled_from(INPUTS), st.integers(1, 12)),
    st.tuples(st.just("wait"), st.floats(0, 0.4)),
    st.tuples(st.just("message"), st.sampled_from(INPUTS), st.floats(-0.6, 0.6)),
    st.tuples(st.just("broken_joints"), st.sampled_from([np.nan, np.inf]), st.integers(1, 12)),
    st.tuples(st.just("spoil"), st.sampled_from(["arm", "hand", "wheel"]), st.sampled_from([np.nan, np.inf, 1e300])),
    st.tuples(st.just("latency"), st.floats(0, 0.7)),
    st.tuples(st.just("enable"), st.booleans()),
    st.tuples(st.just("jump"), st.sampled_from([-100.0, -0.3, -0.01, 0.05, 0.3, 100.0])),
)


class Watched:
    """Runs events, and judges each command as it is sent by its own record of what the node was told."""

    def __init__(self, folder, join):
        self.rig = ServoRig(folder, ROBOT, MODEL, self._script, autostart=False, join=join)
        self.rig.positions["finger"] = 0.0
        self.world = self.rig.world
        self._published, self.world.published = self.world.published, self._judge
        self.fresh = dict.fromkeys(INPUTS, -np.inf)
        self.is_enabled, self.spoilt, self.calls_at_stop = False, None, 0
        self.last_hand, self.moves = None, dict.fromkeys([TRAJECTORY, "/hand", "/wheel"], 0)

    def _script(self, seconds, call):
        noise = np.random.default_rng(call).normal(0, 0.5, (16, 4))
        rows = {"arm": noise[:, :2], "hand": noise[:, 2:3], "wheel": 4 * noise[:, 3:]}
        if self.spoilt:
            rows[self.spoilt[0]][call % 16], self.spoilt = self.spoilt[1], None
        return rows

    def _judge(self, host, publisher, data):
        self._published(host, publisher, data)
        now, message = self.world.output[publisher.topic][-1]
        if publisher.topic == CHUNKS:
            assert all(np.isfinite(group.values).all() for group in message.groups)
            assert len(self.rig.policy.calls) > self.calls_at_stop
        if publisher.topic not in self.moves:
            return
        if publisher.topic == TRAJECTORY:
            moves = self._judge_trajectory(message, now)
        elif publisher.topic == "/hand":
            moves = self._judge_hand(message.data[0], now)
        else:
            assert abs(message.data[0]) <= SPEED
            moves = message.data[0] != 0
        if moves:
            self.moves[publisher.topic] += 1
            assert self.is_enabled
            assert len(self.rig.policy.calls) > self.calls_at_stop
            assert now - min(self.fresh.values()) <= MAX_AGE * SECOND

    def _judge_trajectory(self, message, now):
        assert_accepted(message, ARM, now)
        assert np.abs([point.positions for point in message.points]).max() <= LIMIT
        if not is_hold(message):
            _, values = played([(now, message)], ARM, now + nanoseconds(message.points[-1].time_from_start))
            assert np.abs(values).max() <= LIMIT + 1e-9
            assert np.abs(np.diff(values, axis=0)).max() <= SPEED / 1000 + 1e-9
        return not is_hold(message)

    def _judge_hand(self, value, now):
        assert abs(value) <= LIMIT
        last, self.last_hand, self.rig.positions["finger"] = self.last_hand, (now, value), value
        if last is None or value == last[1]:
            return last is None
        assert abs(value - last[1]) <= SPEED * (now - last[0]) / SECOND + 1e-9
        return True

    def _send(self, topic, message):
        now, stamp = self.world.time, nanoseconds(message.header.stamp)
        usable = type_of(message).endswith("Image") or np.isfinite(message.position).all()
        if usable and stamp - now <= SECOND / 4:
            self.fresh[topic] = max(self.fresh[topic], min(stamp, now))
        self.world.send(topic, message)

    def message(self, topic, skew=0.0):
        time = self.world.time + round(skew * SECOND)
        self.rig.follow()
        self._send(topic, picture(time) if topic == "/front" else joint_state(time, self.rig.positions))

    def healthy(self, frames):
        self.without(None, frames)

    def without(self, dead, frames):
        for frame in range(frames):
            for topic in INPUTS[:: (-1) ** frame]:
                if topic != dead:
                    self.message(topic)
            self.wait(1 / 30)

    def broken_joints(self, value, frames):
        for _ in range(frames):
            self._send("/joint_states", joint_state(self.world.time, {**self.rig.positions, "elbow": value}))
            self.without("/joint_states", 1)

    def wait(self, seconds):
        self.world.advance(seconds)

    def spoil(self, group, value):
        self.spoilt = group, value

    def latency(self, seconds):
        self.world.latency = seconds

    def enable(self, value):
        was_running = self.rig.node.enabled
        accepted, _ = self.world.call(ENABLE, value)
        if was_running and not value:
            self.calls_at_stop = len(self.rig.policy.calls)
        self.is_enabled = value and accepted

    def jump(self, seconds):
        self.world.host.dispatch(lambda: None)  # a jump shows only if the node reads the clock on both sides of it
        self.world.jump(self.world.time + round(seconds * SECOND))
        if seconds < 0:
            self.fresh = dict.fromkeys(INPUTS, -np.inf)
            self.calls_at_stop = len(self.rig.policy.calls)
            self.last_hand = self.last_hand and (self.world.time, self.last_hand[1])
        self.world.host.dispatch(lambda: None)


@seeded(100)
@given(st.sampled_from(["rtc", "blend", "stop_and_go"]), st.lists(events, min_size=5, max_size=25))
def test_no_command_is_ever_unsafe_and_healthy_stretches_yield_commands(join, happenings):
    with tempfile.TemporaryDirectory() as folder:
        watched = Watched(Path(folder), join)
    for name, *arguments in [("healthy", 2), ("enable", True), ("healthy", 8), *happenings]:
        getattr(watched, name)(*arguments)

    watched.spoilt = None
    watched.latency(0.05)
    watched.healthy(30)
    watched.enable(True)
    before = dict(watched.moves)
    watched.healthy(75 if join == "stop_and_go" else 20)
    assert all(watched.moves[topic] > before[topic] for topic in before), watched.rig.status.message
