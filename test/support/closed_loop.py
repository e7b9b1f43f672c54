"""The policy node in a closed loop: a link that delays and loses, a controller, servos, and the robot's own clock.

Little is encoded, so that long runs are quick. Faults are attributes and methods of `Loop`.
"""

import math
from collections import Counter, deque

import numpy as np
import yaml

from support.controller import ForwardController, TrajectoryController, transition_event
from support.host import START, Device, World, values_of
from support.policy import ARM, ENABLE, STREAM, TRAJECTORY, ScriptedPolicy, embodiment, robot_with, wave
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import SECOND, header, message_class, nanoseconds, type_of
from tt_policy_nodes.messages.control import CONTROLLER_STATE
from tt_policy_nodes.messages.images import from_rgb
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters
from tt_policy_nodes.nodes.policy import PolicyNode

SPEED = 1.5
STATE, EVENTS = "/arm_controller/controller_state", "/arm_controller/transition_event"
# jazzy and humble report their state. `unwatched` is Jazzy's controller without that topic.
ROUTES = ("jazzy", "humble", "unwatched", "stream")
_MILLISECOND, _NONE = SECOND // 1000, np.zeros(0)
_FRAMES = np.random.default_rng(0).integers(0, 256, (7, 6, 8, 3), np.uint8)


def disagreeing(seconds, call):
    return {"arm": wave(seconds)["arm"] + np.random.default_rng(call).normal(0, 0.03, 2)}


def is_approached(message):
    """Whether the controller finds its own way to a trajectory's first point."""
    return nanoseconds(message.points[0].time_from_start) > 0


class _Host(LockstepHost):
    def publisher(self, topic, type_name, qos):
        publisher = super().publisher(topic, type_name, qos)
        publisher.publish = lambda message: self._world.take(publisher.topic, message)
        return publisher

    def dispatch(self, callback, *arguments):
        self._world.events += 1
        return super().dispatch(callback, *arguments)


class _World(World):
    events = 0  # callbacks of the node

    def take(self, topic, message):
        self.output[topic].append((self.time, message))
        self.on_message(topic, message)

    def send(self, topic, message):
        if topic == STATE:  # the node reads its bytes
            super().send(topic, message)
            return
        self.offer(topic, type_of(message))
        for each in self.host.subscriptions:
            if each.topic == topic:
                self.host.dispatch(self._hand_over, each, message)
        self._raise_failure()

    def _hand_over(self, subscription, message):
        subscription.received += 1
        try:
            subscription.callback(message)
        except InputError as error:
            self.host.drop(subscription, error)

    def is_wanted(self, topic):
        return not topic.startswith("/groot_policy/")


class Loop:
    def __init__(
        self, folder, route="jazzy", script=disagreeing, arm=(), robot=None, model=None, period=0.005, start=(0.0, 0.0),
        latency=0.05, joints=ARM, **parameters,
    ):  # fmt: skip
        """`arm` holds more keys of the arm's action, and `robot` more sections."""
        self.route, self.period, self.joints = route, round(period * SECOND), joints
        self.topic = STREAM if route == "stream" else TRAJECTORY
        action = {"command_topic" if route == "stream" else "trajectory_topic": self.topic, "max_speed": SPEED}
        robot = robot_with(**(robot or {}))
        robot["state"]["arm"]["joints"] = joints
        robot["actions"]["arm"] = {**action, **dict(arm)}
        (folder / "robot.yaml").write_text(yaml.safe_dump(robot, sort_keys=False))

        rules = "humble" if route == "humble" else "jazzy"
        self.controller = (
            ForwardController(start) if route == "stream" else TrajectoryController(joints, start, self.period, rules)
        )
        self.positions, self.others = list(start), {}  # of the arm, and of joints that a test moves
        self.lag = 0.0  # the servos' time constant
        self.blocked = set()  # indices of joints
        self.wraps = False  # the driver reports -pi to pi
        self.delay = self.return_delay = 0.0  # of messages to the controller, and from the robot
        self.loses = lambda message: False
        self.skew = 0  # of the robot's clock
        self.silent = set()  # topics of a driver that is down
        self.lost = set()  # topics that do not get through
        self.impostor = None  # positions that a second publisher sends
        self.frame = None  # the one picture that the camera repeats
        self.sensors = {}  # topic: a function from the robot's time to a message
        self.arrivals = {}  # cycle: when the message that it took was sent, and that message
        self.missed = Counter()  # cycle: the messages that were lost on the way, or overwritten by a later one
        self.elapsed = 0  # real time, which no clock's jump changes
        self.commands = [list(start)] * 5  # of each cycle
        self.restarts = []  # the cycles in which the controller took over the measured position
        self._to_robot, self._to_node = deque(), deque()
        self._frame_time = 0

        self.world = _World(latency=latency)
        self.world.on_message = self._on_message
        if route in ("jazzy", "humble"):
            self.world.offer(STATE, CONTROLLER_STATE)
        self.policy = ScriptedPolicy(model or embodiment(), script, lambda: self._frame_time / SECOND)
        values = {"robot": str(folder / "robot.yaml"), "instruction": "wave", "autostart": True, **parameters}
        host = _Host(self.world, PolicyNode.NAME, Parameters(PolicyNode.PARAMETERS, values))
        self.node = PolicyNode(host, host.parameters, Device(), policy=self.policy)

    def run(self, seconds):
        for _ in range(round(seconds * SECOND / self.period)):
            self.cycle()
        return self

    def cycle(self):
        self.elapsed += self.period
        self.world.run_until(self.world.time + self.period)
        now = START + self.elapsed + self.skew
        while self._to_robot and self._to_robot[0][0] <= self.elapsed:
            _, sent, message = self._to_robot.popleft()
            cycle = len(self.commands)
            self.missed[cycle] += message is None or cycle in self.arrivals
            if message is not None:
                self.controller.receive(message, now)
                if self.controller.is_active:
                    self.arrivals[cycle] = sent, message
        command = self.controller.cycle(now, self.positions)
        self.commands.append(command)
        if self.controller.is_active:
            share = 1 / (1 + self.lag * SECOND / self.period)
            for index, wanted in enumerate(command):
                if index not in self.blocked:
                    self.positions[index] += share * (wanted - self.positions[index])
        self._sense(now)
        while self._to_node and self._to_node[0][0] <= self.elapsed:
            _, topic, message, sent = self._to_node.popleft()
            self._frame_time = sent if topic == "/front" else self._frame_time
            self.world.send(topic, message)

    def until(self, condition, seconds):
        """Whether it came true in time."""
        for _ in range(round(seconds * SECOND / self.period)):
            if condition():
                return True
            self.cycle()
        return False

    def enable(self, value=True):
        return self.world.call(ENABLE, value)

    def step_clock(self, seconds):
        """The node's, and not the robot's."""
        self.world.host.dispatch(lambda: None)
        self.world.jump(self.world.time + round(seconds * SECOND))

    def switch(self, is_active):
        """As the controller manager does it. A driver that dies or starts announces nothing in time."""
        self.controller.switch(is_active)
        self._report(EVENTS, transition_event(is_active))

    def stop_driver(self):
        self.controller.switch(False)
        self.silent.add("/joint_states")

    def start_driver(self):
        self.controller.switch(True, self.positions)
        self.silent.discard("/joint_states")
        self.restarts.append(len(self.commands))
        self.commands.append(self.controller.command)

    def speeds(self, since=0.0):
        """Of the controller's command in each cycle, or for a stream in each of its periods. [cycles, joints]"""
        steps = np.abs(np.diff(self.commands, axis=0))
        steps[np.array(self.restarts, int) - 1] = 0
        for cycle, (_, message) in self.arrivals.items():
            steps[cycle - 1] /= 1 + self.doubles(message)
        seconds = 0.01 if self.route == "stream" else self.period / SECOND
        return steps[round(since * SECOND / self.period) :] / seconds

    def doubles(self, message):
        """Jazzy makes two cycles' way in the first of an approach, whoever sends it."""
        return self.route in ("jazzy", "unwatched") and is_approached(message)

    @property
    def is_moving(self):
        return self.commands[-1] != self.commands[-5]

    @property
    def sent(self):
        return self.world.messages(self.topic)

    @property
    def status(self):
        return self.world.output["/diagnostics"][-1][1].status[0]

    @property
    def state(self):
        return values_of(self.status)["state"]

    @property
    def said(self):
        return "\n".join(dict.fromkeys(status.message for status in self.world.statuses()))

    def _on_message(self, topic, message):
        if topic == self.topic:
            due, message = self.elapsed + round(self.delay * SECOND), None if self.loses(message) else message
            self._to_robot.append((max(due, self._to_robot[-1][0]) if self._to_robot else due, self.elapsed, message))

    def _is_due(self, milliseconds, phase=0):
        return (self.elapsed - phase * _MILLISECOND) % (milliseconds * _MILLISECOND) < self.period

    def _report(self, topic, message):
        if topic not in self.silent and topic not in self.lost:
            self._to_node.append((self.elapsed + round(self.return_delay * SECOND), topic, message, self.elapsed))

    def _sense(self, now):
        if self.route in ("jazzy", "humble") and self.controller.is_active and self._is_due(self._state_period):
            self._report(STATE, self.controller.state(now))
        if self._is_due(20):
            positions = [math.remainder(it, math.tau) for it in self.positions] if self.wraps else self.positions
            self._report("/joint_states", self._joints(now, positions))
            for topic, sensor in self.sensors.items():
                self._report(topic, sensor(now))
        if self.impostor and self._is_due(100, 10):
            self._report("/joint_states", self._joints(now, self.impostor))
        if self._is_due(40):
            frame = _FRAMES[len(self.commands) % len(_FRAMES)] if self.frame is None else self.frame
            self._report("/front", from_rgb(frame, now))

    @property
    def _state_period(self):
        return 20 if self.route == "humble" else 10

    def _joints(self, now, positions):
        names, values = [*self.joints, *self.others], np.array([*positions, *self.others.values()])
        return message_class("sensor_msgs/msg/JointState")(header(now), names, values, _NONE, _NONE)
