"""The live policy node with scripted chunks, and around it a robot that follows and whose base shows any motion."""

import sys

import yaml
from rcl_interfaces.srv import GetParameters

from support.policy import ARM, STREAM, joint_state, picture, robot_with
from tt_policy_nodes.messages.endpoints import Qos

NODE = "/groot_policy"
ROBOT = robot_with(
    cameras={"front": {"topic": "/front", "size": [8, 6], "max_age": 1.0}},
    actions={
        "arm": {"command_topic": STREAM, "max_following_error": 5.0},  # a test machine may be busy
        "base": {"twist": ["linear_x"], "twist_topic": "/cmd_vel"},
    },
    max_age=20,
    start_poses={"home": {"joints": {"elbow": 0.1}}},
)


class TaskBench:
    def __init__(self, ros, **parameters):
        self.ros, self.robot_file, self.has_camera = ros, ros.folder / "robot.yaml", True
        self.robot_file.write_text(yaml.safe_dump(ROBOT))
        self.arm = ros.record(STREAM, "std_msgs/msg/Float64MultiArray")
        self.base = ros.record("/cmd_vel", "geometry_msgs/msg/Twist")
        self.states = ros.record(f"{NODE}/state", "std_msgs/msg/String", Qos(depth=10, transient_local=True))
        values = {"robot": self.robot_file, "instruction": "wait", "command_rate": 20.0, **parameters}
        arguments = ("--ros-args", "--params-file", ros.parameter_file({"/**": values}))
        self.node = ros.start(sys.executable, "-m", "support.scripted_node", *arguments)
        ros.peer.timer(0.1, self._sense)

    def until_state(self, state):
        self.ros.until(lambda: self.states and self.states[-1].data == state)

    def until_moving(self):
        seen = len(self.base)
        self.ros.until(lambda: any(twist.linear.x for twist in self.base[seen:]) and self.states[-1].data == "running")

    def until_stopped(self, state="disabled"):
        """The base has its zeros, and the arm's stream has ended."""
        self.until_state(state)
        self.ros.until(lambda: self.base[-1].linear.x == 0)
        self.pause(0.3)
        commands = len(self.arm)
        self.pause(0.2)
        assert len(self.arm) == commands

    def fields(self, *names):
        """Texts of the newest task."""
        reply = self.ros.request(GetParameters, f"{NODE}/get_task", GetParameters.Request(names=names))
        return [value.string_value for value in reply.values]

    def pause(self, seconds):
        end = self.ros.now() + seconds * 1e9
        self.ros.until(lambda: self.ros.now() > end)

    def _sense(self):
        now, positions = self.ros.now(), self.arm[-1].data if self.arm else [0.0, 0.0]
        self.ros.send("/joint_states", joint_state(now, dict(zip(ARM, positions, strict=True))))
        if self.has_camera:
            self.ros.send("/front", picture(now))
