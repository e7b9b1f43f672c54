"""A policy whose chunks a test scripts, and a robot around the policy node, on the in-memory clock."""

import copy
from types import SimpleNamespace

import numpy as np
import yaml

from support.controller import TrajectoryController
from support.host import START, Device, World, values_of
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import SECOND, header, make
from tt_policy_nodes.messages.images import from_rgb
from tt_policy_nodes.nodes.policy import PolicyNode

ARM = ["shoulder", "elbow"]
TRAJECTORY, STREAM = "/arm_controller/joint_trajectory", "/arm_controller/commands"
CHUNKS, ENABLE = "/groot_policy/action_chunk", "/groot_policy/enable"
ROBOT = {
    "embodiment": "test",
    "fps": 30,
    "cameras": {"front": {"topic": "/front", "size": [8, 6]}},
    "state": {"arm": {"topic": "/joint_states", "joints": ARM}},
    "actions": {"arm": {"command_topic": STREAM}},
}


def robot_with(**sections):
    """ROBOT with more keys. Those of cameras, state and actions are added to what it has."""
    robot = copy.deepcopy(ROBOT)
    for name, value in sections.items():
        robot[name] = {**robot[name], **value} if name in ("cameras", "state", "actions") else value
    return robot


def key(width, low=-3.0, high=3.0, pose_format=None):
    return SimpleNamespace(
        width=width, low=np.full(width, low), high=np.full(width, high), relative=False, pose_format=pose_format
    )


def embodiment(state=(), actions=(), cameras=("front",), rows=16, video_history=(0,), state_history=(0,)):
    return SimpleNamespace(
        tag="test",
        cameras=cameras,
        video_history=video_history,
        state_history=state_history,
        rows=rows,
        state={"arm": key(2), **dict(state)},
        actions={"arm": key(2), **dict(actions)},
    )


def joint_state(time, positions, **fields):
    names, values = list(positions), list(positions.values())
    return make("sensor_msgs/msg/JointState", header=header(time), name=names, position=values, **fields)


def picture(time, shade=None, size=(8, 6)):
    """Without a `shade`, it differs from frame to frame, as a camera's does."""
    shade = 100 + time // 10_000_000 % 100 if shade is None else shade
    return from_rgb(np.full((size[1], size[0], 3), shade, np.uint8), time)


def urdf(joints):
    """A chain of links 0.2 m long, from {joint: (lower, upper, velocity)}."""
    parts, parent = ['<link name="base"/>'], "base"
    for name, (lower, upper, velocity) in joints.items():
        parts.append(
            f'<link name="{name}_link"><visual><origin xyz="0.1 0 0"/><geometry><box size="0.2 0.02 0.02"/></geometry>'
            f'</visual></link><joint name="{name}" type="revolute"><parent link="{parent}"/><child link="{name}_link"/>'
            f'<origin xyz="{0 if parent == "base" else 0.2} 0 0"/><axis xyz="0 0 1"/>'
            f'<limit lower="{lower}" upper="{upper}" velocity="{velocity}" effort="1"/></joint>'
        )
        parent = f"{name}_link"
    tool = (
        f'<joint name="mount" type="fixed"><parent link="{parent}"/><child link="tool"/><origin xyz="0.2 0 0"/></joint>'
    )
    return make("std_msgs/msg/String", data=f'<robot name="test">{"".join(parts)}<link name="tool"/>{tool}</robot>')


def wave(seconds, call=0):
    return {"arm": np.stack([0.5 * np.sin(2 * seconds), 0.3 * np.sin(3 * seconds)], axis=1)}


class ScriptedPolicy:
    """`script(seconds, call)` gives the actions for rows that are due at those seconds since the test's start."""

    def __init__(self, embodiment, script, observed, fps=30):
        self.embodiment, self.script, self.calls = embodiment, script, []
        self._observed, self._fps = observed, fps

    def check_instruction(self, text):
        if len(text) > 100:
            raise InputError("The instruction is too long.")

    def model_images(self, video):
        steps = range(len(self.embodiment.video_history))
        return [video[camera][step] for step in steps for camera in self.embodiment.cameras]

    def act(self, video, state, instruction, overlap=None):
        self.calls.append(SimpleNamespace(video=video, state=state, instruction=instruction, overlap=overlap))
        return self.script(self._observed() + np.arange(self.embodiment.rows) / self._fps, len(self.calls) - 1)


class Rig:
    """The node, with a camera and joints that report at 30 Hz while `run` moves the clock."""

    def __init__(self, folder, robot=ROBOT, model=None, script=wave, latency=0.05, device=None, **parameters):
        path = folder / "robot.yaml"
        path.write_text(yaml.safe_dump(robot, sort_keys=False))
        self.world, self.device = World(latency=latency), device or Device()
        self.positions = dict.fromkeys(ARM, 0.0)
        self.sensors = {"/front": picture, "/joint_states": lambda time: joint_state(time, self.positions)}
        self._frame_time = START
        self.policy = ScriptedPolicy(model or embodiment(), script, lambda: (self._frame_time - START) / SECOND)
        parameters = {"robot": str(path), "instruction": "wave", "autostart": True, **parameters}
        self.node = self.world.add(PolicyNode, parameters, self.device, policy=self.policy)

    @property
    def seconds(self):
        return (self.world.time - START) / SECOND

    def run(self, seconds):
        for _ in range(round(seconds * 30)):
            self.sense()
            self.world.advance(1 / 30)
        return self

    def sense(self):
        for topic, sensor in sorted(self.sensors.items(), key=lambda item: item[0] == "/front"):
            if topic == "/front":
                self._frame_time = self.world.time
            self.world.send(topic, sensor(self.world.time))

    def enable(self, value=True):
        return self.world.call(ENABLE, value)

    def stream(self, topic=STREAM):
        """The seconds and the values of a Float64MultiArray topic."""
        output = self.world.output[topic]
        return np.array([(time - START) / SECOND for time, _ in output]), np.array([it.data for _, it in output])

    @property
    def status(self):
        return self.world.statuses()[-1]

    @property
    def figures(self):
        return values_of(self.status)

    @property
    def states(self):
        return [values_of(status)["state"] for status in self.world.statuses()]


class ServoRig(Rig):
    """The arm goes wherever a new command takes it, and reports nothing but its joints."""

    _PERIOD = SECOND // 100

    def __init__(self, *arguments, **parameters):
        super().__init__(*arguments, **parameters)
        self._controller, self._taken, self._command = None, 0, None

    def sense(self):
        self.follow()
        super().sense()

    def follow(self):
        if (command := self._commanded()) is not None and command != self._command:
            self.positions.update(zip(ARM, command, strict=False))
            self._command = command

    def _commanded(self):
        if streamed := self.world.output[STREAM]:
            return streamed[-1][1].data.tolist()
        if not (sent := self.world.output[TRAJECTORY]):
            return None
        if self._controller is None:
            joints = sent[0][1].joint_names
            self._controller = TrajectoryController(
                joints, [self.positions[it] for it in joints], self._PERIOD, "humble"
            )
        for time, message in sent[self._taken :]:
            self._controller.cycle(time, self._controller.command)
            self._controller.receive(message, time)
            self._controller.cycle(time, self._controller.command)
        self._taken = len(sent)
        return self._controller.cycle(self.world.time, self._controller.command)
