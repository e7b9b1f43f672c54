"""Every fault of the closed loop at random, overlapping, with enabling, late chunks and stale inputs.

A fault is a generator that yields for how long it lasts. The seed chooses the route and the join too.
"""

import math
from collections import Counter, defaultdict

import numpy as np

from support.closed_loop import ROUTES, SPEED, Loop, disagreeing, is_approached
from support.host import START
from support.policy import ARM, embodiment, key, urdf
from tt_policy_nodes.messages.codec import SECOND, header, make

JOINS = ("rtc", "blend", "stop_and_go")
COMBINATIONS = len(ROUTES) * len(JOINS)
_TOOL_SPEED, _BASE_SPEED = 0.2, 0.4
_OTHER_ROUTES = {
    "state": {"tool": {"topic": "/tool", "pose": "xyz_rotvec", "frame": "base"}},
    "actions": {
        "tool": {"pose_topic": "/target", "max_speed": _TOOL_SPEED},
        "base": {"twist": "linear_x", "twist_topic": "/cmd_vel", "max_speed": _BASE_SPEED},
        "wheel": {"joints": "wheel", "kind": "joint_velocities", "command_topic": "/wheel", "max_speed": _BASE_SPEED},
        "grip": {"joints": "finger", "gripper_action": "/grip", "max_effort": 5},
    },
}
_OTHER_KEYS = {"tool": key(6, pose_format="xyz_rotvec"), "base": key(1), "wheel": key(1), "grip": key(1)}
_UNHEARD = SECOND // 40  # from a change in the controller to the node's next look at its state


class FaultMix:
    def __init__(self, folder, seed):
        self.random = random = np.random.default_rng(seed)
        route, join = ROUTES[seed % len(ROUTES)], JOINS[seed // len(ROUTES) % len(JOINS)]
        self.has_others, self.wraps, has_dynamics = random.random(3) < [0.25, 0.2, 0.25]
        self.name = f"seed {seed}, {route}, {join}"
        self._centre = np.array([3.0 * self.wraps, 0.0])
        others = _OTHER_KEYS if self.has_others else {}
        self.loop = loop = Loop(
            folder,
            route,
            self._script,
            {"max_acceleration": 8.0, "max_jerk": 200.0} if has_dynamics else {},
            _OTHER_ROUTES if others else {},
            embodiment({"tool": key(6)} if others else {}, others),
            start=self._centre.tolist(),
            join=join,
        )
        loop.lag, loop.skew = random.choice([0, 0.03, 0.1]), round(random.choice([0, 0, 0.2, -0.1]) * SECOND)
        loop.return_delay, loop.wraps = random.choice([0, 0.01]), self.wraps
        if self.wraps:
            endless = urdf(dict.fromkeys(ARM, (0, 0, SPEED))).data.replace("revolute", "continuous")
            loop.world.send("/robot_description", make("std_msgs/msg/String", data=endless))
        if others:
            loop.others["wheel"], loop.sensors["/tool"] = 0.0, self._tool
        self.faults, self.unavoidable = Counter(), defaultdict(list)
        self._lasting = {}  # name: when it ends, and its generator
        self._scalings = []  # when the controller's speed scaling changed, and by how much
        self._in_doubt = []  # the cycles in which, for all that the node can tell, the driver may have restarted
        self._onto_the_arm = set()  # those in which a streamed command steps nowhere but to where the arm is

    def run(self, count):
        loop, kinds = self.loop, [name for name in dir(self) if name.startswith("fault_")]
        self._pass(1.0)
        for _ in range(count):
            if (name := self.random.choice(kinds)) not in self._lasting:
                self._advance(name, getattr(self, name)())
            self._pass(self.random.exponential(0.5))
        while self._lasting:
            self._pass(0.1)
        for _ in range(30):  # a second publisher is remembered for a while
            if not loop.enable()[0]:
                self._pass(0.1)
        deadline = loop.elapsed + 12 * SECOND
        while not (loop.is_moving and loop.state == "running"):
            assert loop.elapsed < deadline, f"{self.name} did not move again: {loop.status.message}"
            self._cycle()
        loop.run(self.random.uniform(0, 0.3)).node.close()
        loop.run(2.0)
        self._check()
        return self

    def _pass(self, seconds):
        loop, end = self.loop, self.loop.elapsed + seconds * SECOND
        while loop.elapsed < end:
            self._cycle()
            for name in [name for name, (due, _) in self._lasting.items() if due <= loop.elapsed]:
                self._advance(name, self._lasting.pop(name)[1])

    def _cycle(self):
        loop, before = self.loop, np.array(self.loop.positions)
        loop.cycle()
        is_unseen = loop.impostor or "/joint_states" in loop.lost or loop.world.time != START + loop.elapsed
        if is_unseen or not loop.controller.is_active:
            self._in_doubt.append(len(loop.commands))
        if len(loop.commands) - 1 in loop.arrivals and loop.route == "stream":
            stepped = np.abs(np.subtract(*loop.commands[-2:])) > SPEED * 0.01
            if (np.abs(loop.commands[-1] - before)[stepped] <= SPEED * 0.02).all():
                self._onto_the_arm.add(len(loop.commands) - 1)

    def _advance(self, name, fault):
        if (seconds := next(fault, None)) is not None:
            self.faults[name] += 1
            self._lasting[name] = self.loop.elapsed + seconds * SECOND, fault

    def _script(self, seconds, call):
        arm = disagreeing(seconds, call)["arm"] + self._centre
        rows = {"arm": (arm + math.pi) % math.tau - math.pi if self.wraps else arm}
        if self.has_others:
            column = np.sin(2 * seconds[:, None]) + arm[:, 1:]
            rows |= {"tool": 0.15 * column * [1, 0, 0, 0, 0, 0], "base": column, "wheel": column, "grip": column}
        return rows

    def _tool(self, now):
        sent = self.loop.world.output["/target"]
        pose = sent[-1][1].pose if sent else {"orientation": {"w": 1.0}}
        return make("geometry_msgs/msg/PoseStamped", header=header(now, "base"), pose=pose)

    # The faults

    def fault_blocked(self):
        self.loop.blocked = {int(self.random.integers(2))}
        yield self.random.uniform(0.1, 3)
        self.loop.blocked = set()

    def fault_controller_off(self):
        """By itself, or with its driver, and then the arm sags."""
        loop, with_driver = self.loop, self.random.random() < 0.5
        loop.stop_driver() if with_driver else loop.switch(False)
        yield self.random.uniform(0.8, 2) if with_driver else self.random.uniform(0.2, 1.5)
        if with_driver:
            loop.positions[1] -= self.random.uniform(0, 0.8)
            loop.start_driver()
        else:
            loop.switch(True)

    def fault_scaling(self):
        if self.loop.route == "jazzy":
            self._scale(self.random.choice([0.0, 0.2, 0.5, 0.9]))
            yield self.random.uniform(0.2, 3)
            self._scale(1.0)

    def _scale(self, factor):
        self._scalings.append((self.loop.elapsed, abs(factor - self.loop.controller.scaling)))
        self.loop.controller.scaling = factor

    def fault_delay(self):
        self.loop.delay = self.random.uniform(0, 0.04)
        yield self.random.uniform(0.5, 3)
        self.loop.delay = 0.0

    def fault_loss(self):
        """Of one datagram. Without reports nothing shows that a chunk was lost, so there it is a hold."""
        loop = self.loop

        def lose(message):
            if is_lost := loop.route != "unwatched" or len(message.points) == 1:
                loop.loses = lambda message: False
            return is_lost

        loop.loses = lose
        yield 1.0

    def fault_clock_step(self):
        seconds = self.random.choice([5.0, -5.0, 0.4, -0.15, 0.08])
        self.loop.step_clock(seconds)
        yield self.random.uniform(0.3, 1.5)
        self.loop.step_clock(-seconds)

    def fault_second_publisher(self):
        if "fault_controller_off" not in self._lasting:  # alone, it cannot be told from the robot
            self.loop.impostor = [0.0, 0.0]
            yield self.random.uniform(0.3, 1)
            self.loop.impostor = None

    def fault_stale_input(self):
        topic = self.random.choice(["/front", "/joint_states", "/arm_controller/controller_state"])
        self.loop.lost.add(topic)
        yield self.random.uniform(0.05, 1)
        self.loop.lost.discard(topic)

    def fault_frozen_camera(self):
        self.loop.frame = np.zeros((6, 8, 3), np.uint8)
        yield self.random.uniform(0.2, 2)
        self.loop.frame = None

    def fault_late_chunks(self):
        self.loop.world.latency = self.random.uniform(0.1, 0.7)
        yield self.random.uniform(0.3, 1.5)
        self.loop.world.latency = 0.05

    def fault_disabled(self):
        self.loop.enable(False)
        yield self.random.exponential(0.3)
        self.loop.enable(True)

    # The properties

    def _check(self):
        loop = self.loop
        steps = np.abs(np.diff(loop.commands, axis=0, prepend=loop.commands[:1])).max(axis=1)
        steps[loop.restarts] = 0  # the driver's own
        limit = SPEED * (0.01 if loop.route == "stream" else loop.period / SECOND)
        for cycle in np.flatnonzero(steps > limit * 1.01):
            name, bound = self._allowance(cycle, steps[cycle])
            where = f"{self.name}: a step of {steps[cycle]:.4f} rad after {cycle * loop.period / SECOND:.3f} s"
            assert steps[cycle] <= bound * 1.01, where
            self.unavoidable[name].append(steps[cycle])
        assert np.ptp(loop.commands[-20:], axis=0).max() == 0, f"{self.name}: the arm moves after the node's end"
        if self.has_others:
            path = [message.pose.position.x for message in loop.world.messages("/target")]
            assert np.abs(np.diff(path)).max() <= _TOOL_SPEED * 0.0101, f"{self.name}: the pose leaps"
            base = [message.linear.x for message in loop.world.messages("/cmd_vel")]
            for velocities in (base, [message.data[0] for message in loop.world.messages("/wheel")]):
                assert np.abs(velocities).max() <= _BASE_SPEED and velocities[-1] == 0, f"{self.name}: a velocity"

    def _allowance(self, cycle, step):
        """The name and the bound of a step that no sender can prevent. docs/robot.md gives the reasons."""
        loop = self.loop
        if cycle not in loop.arrivals:
            return None, 0.0
        if loop.route == "stream":
            earlier = max((each for each in loop.arrivals if each < cycle), default=0)
            travel = SPEED * 0.01 * (1 + sum(loop.missed[each] for each in range(earlier + 1, cycle + 1)))
            was_in_doubt = cycle - earlier > 4 and any(earlier < each <= cycle for each in self._in_doubt)
            if step > travel and was_in_doubt and cycle in self._onto_the_arm:
                return "steps onto the arm", step
            return "commands lost or bunched", travel
        (sent, message), travel = loop.arrivals[cycle], SPEED * loop.period / SECOND
        if is_approached(message):
            return "double cycles", travel * (1 + loop.doubles(message))
        # Scaling has held the cursor back, or let it go, since the last report that could reach the sender.
        heard = sent - _UNHEARD - loop.return_delay * SECOND
        arrived = (cycle - 4 - sum(each < cycle for each in loop.restarts)) * loop.period
        slip = sum(change * (arrived - time) for time, change in self._scalings if heard <= time <= arrived)
        return "scalings in flight", travel + SPEED * slip / SECOND
