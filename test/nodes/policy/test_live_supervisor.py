"""A blocked arm, a sagged one, a switched controller and SIGHUP over DDS, with the model on the wall clock."""

import signal
import sys

import numpy as np
import yaml

from support.closed_loop import SPEED, STATE
from support.controller import TrajectoryController, activity, transition_event
from support.policy import ARM, TRAJECTORY, joint_state, picture, robot_with
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.policy.controller_activity import TRANSITION_EVENT

ROBOT = robot_with(
    max_age=1.0,
    actions={
        "arm": {"trajectory_topic": TRAJECTORY, "max_speed": SPEED},
        "base": {"twist": "linear_x", "twist_topic": "/base/cmd_vel", "max_speed": 1.0},
    },
)


class Arm:
    def __init__(self, ros):
        self._ros, self.controller = ros, TrajectoryController(ARM, [0.0, 0.0], SECOND // 50, "humble")
        self.positions, self.is_blocked, self.losses = [0.0, 0.0], False, 0
        self.speeds, self._last = [], None
        ros.peer.subscribe(TRAJECTORY, "trajectory_msgs/msg/JointTrajectory", Qos("best_effort"), self._take)
        ros.peer.timer(0.02, self._cycle)
        ros.peer.timer(0.1, lambda: ros.send("/front", picture(ros.now())))

    def _take(self, message):
        if self.losses:
            self.losses -= 1
        else:
            self.controller.receive(message, self._ros.now())

    def _cycle(self):
        now = self._ros.now()
        command = self.controller.cycle(now, self.positions)
        if not self.controller.is_active:
            self._last = None
            return
        if self._last:
            self.speeds.append(np.abs(np.subtract(command, self._last[1])).max() * SECOND / (now - self._last[0]))
        self._last, self.positions = (now, command), self.positions if self.is_blocked else list(command)
        self._ros.send(STATE, self.controller.state(now))
        self._ros.send("/joint_states", joint_state(now, dict(zip(ARM, self.positions, strict=True))))


def test_blocked_sagged_and_hung_up_the_controllers_command_never_steps(ros, tmp_path):
    def until_said(words):
        diagnostics.clear()
        ros.until(lambda: any(words in array.status[0].message for array in diagnostics))

    def until_running():
        until_said("Running.")
        ros.until(lambda: arm.speeds[-1] > 0.3 and twists and twists[-1].twist.linear.x > 0)

    (tmp_path / "robot.yaml").write_text(yaml.safe_dump(ROBOT))
    arm, diagnostics = Arm(ros), ros.record("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")
    twists = ros.record("/base/cmd_vel", "geometry_msgs/msg/TwistStamped")
    values = {"robot": tmp_path / "robot.yaml", "instruction": "wave", "autostart": True, "command_rate": 30.0}
    values |= {"command_delay": 0.3, "replan_interval": 0.5}  # a test machine may be busy
    file = ros.parameter_file({"/**": values})
    node = ros.start(sys.executable, "-m", "support.scripted_node", "--ros-args", "--params-file", file)
    until_running()

    arm.is_blocked = True
    until_said("does not follow: ")
    ros.until(lambda: np.allclose(arm.controller.command, arm.positions, atol=0.001))
    arm.is_blocked = False
    until_running()

    arm.controller.switch(False)
    until_said("is stale")
    arm.positions[0] -= 0.8
    arm.controller.switch(True, arm.positions)
    until_running()

    ros.send("/controller_manager/activity", activity(base=False), Qos(transient_local=True))
    until_said("/base is inactive")
    ros.until(lambda: twists[-1].twist.linear.x == 0)
    events = ros.peer.publisher("/base/transition_event", TRANSITION_EVENT, Qos())
    ros.until(events.has_subscribers)
    events.publish(transition_event(True))
    until_running()

    states = ros.record("/groot_policy/state", "std_msgs/msg/String", Qos(transient_local=True))
    ros.until(lambda: states)
    arm.losses = 1
    node.process.send_signal(signal.SIGHUP)
    ros.until(lambda: node.process.poll() is not None)
    ros.until(lambda: states[-1].data == "disabled" and twists[-1].twist.linear.x == 0)
    assert node.wait() == 0 and "Traceback" not in node.output
    assert not arm.losses and arm.controller.seconds_left(ros.now()) < 1  # of a chunk, there would be three
    assert max(arm.speeds) <= SPEED * 1.01
