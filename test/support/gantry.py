"""A robot unlike the demo's for the simulator: a URDF gantry with two fingers, and a policy that a test scripts."""

import copy
import json
from pathlib import Path

import numpy as np
import yaml

from support.policy import embodiment, key
from tt_policy_nodes.policy.interface import Checkpoint
from tt_policy_nodes.sim.scene import Scene


def _link(name, size, drop=0.0):
    shape = f'<origin xyz="0 0 {-drop}"/><geometry><box size="{size}"/></geometry>'
    return f'<link name="{name}"><visual name="a">{shape}</visual><collision name="a">{shape}</collision></link>'


def _joint(name, parent, child, origin, axis, lower, upper, more=""):
    return (
        f'<joint name="{name}" type="prismatic"><parent link="{parent}"/><child link="{child}"/>'
        f'<origin xyz="{origin}"/><axis xyz="{axis}"/>'
        f'<limit lower="{lower}" upper="{upper}" effort="100" velocity="1.5"/>{more}</joint>'
    )


# At zero the fingers are closed, 0.1 m above the cube.
URDF = "".join(
    [
        '<robot name="gantry"><link name="base"/><link name="carriage"/>',
        _link("hand", "0.02 0.1 0.02"),
        *(_link(name, "0.02 0.01 0.06", 0.03) for name in ("left", "right")),
        _joint("travel", "base", "carriage", "0 0 0.17", "1 0 0", -0.3, 0.3),
        _joint("lift", "carriage", "hand", "0 0 0", "0 0 1", -0.1, 0.1),
        _joint("finger", "hand", "left", "0 0.005 0", "0 1 0", 0, 0.04),
        _joint("other", "hand", "right", "0 -0.005 0", "0 1 0", -0.04, 0, '<mimic joint="finger" multiplier="-1"/>'),
        "</robot>",
    ]
)
TABLE = """<mujoco><visual><quality offsamples="0"/></visual><worldbody>
<geom type="plane" size="1 1 1" rgba="0 0 1 1"/>
<body name="cube" pos="0 0 0.02"><freejoint/><geom type="box" size="0.02 0.02 0.02" rgba="1 0 0 1"/></body>
</worldbody><sensor><framepos name="cube_place" objtype="body" objname="cube"/></sensor></mujoco>"""
ROBOT = {
    "embodiment": "test",
    "fps": 10,
    "cameras": {"front": {"topic": "/front", "size": [32, 24]}},
    "state": {
        "arm": {"topic": "/joint_states", "joints": ["travel"]},
        "lift": {"topic": "/joint_states", "joints": ["lift"]},
        "gripper": {"topic": "/hand/joint_states", "joints": ["finger"]},
    },
    "actions": {
        "arm": {"trajectory_topic": "/travel/joint_trajectory"},
        "lift": {"trajectory_topic": "/lift/joint_trajectory"},
        "gripper": {"gripper_action": "/gripper/command", "max_effort": 10},
    },
}
TASK = {
    "scene": "table.xml",
    "cameras": {"front": {"position": [0.5, 0, 0.3], "look_at": [0, 0, 0.02]}},
    "joints": {"finger": 0.04},
    "goals": {"instruction": "lift the cube"},
    "dwell": 0.1,
    "time_limit": 0.5,
}
_WIDTHS = {"tool": 7, "cube_place": 3}


class ScriptedCheckpoint(Checkpoint):
    """It is its own policy. Its keys are those of the robot file beside it, and it rests unless `script` is set."""

    name = title = "scripted"
    tags = ("test",)
    script = None  # gives a place for some keys, from the newest state
    video_history = (0,)

    def __init__(self, source):
        self.folder = Path(source)
        self._robot = json.loads((self.folder / "config.json").read_text())["robot"]

    def embodiment(self, tag, data_config=None):
        state, actions = (
            {name: key(_WIDTHS.get(name, 1), -0.1, 0.1) for name in self._robot[part]} for part in ("state", "actions")
        )
        return embodiment(state, actions, tuple(self._robot["cameras"]), 8, self.video_history)

    def load(self, device, **settings):
        return _Policy(self.embodiment(None), type(self).script)


class _Policy:
    def __init__(self, embodiment, script):
        self.embodiment, self._script = embodiment, script or (lambda state: {})

    def reset(self, seed=None):
        pass

    def check_instruction(self, text):
        pass

    def act(self, video, state, instruction, overlap=None):
        now = {name: values[-1] for name, values in state.items()}
        goals = now | self._script(now)
        shares = np.minimum(np.arange(8)[:, None] / 3, 1)
        return {name: now[name] + shares * (goals[name] - now[name]) for name in self.embodiment.actions}


def changed(content, **sections):
    """A section that is a dict is added to what `content` has there, and None removes one."""
    content = copy.deepcopy(content)
    for name, value in sections.items():
        content[name] = {**content.get(name, {}), **value} if isinstance(value, dict) else value
    return {name: value for name, value in content.items() if value is not None}


def write_gantry(folder, robot=ROBOT, task=TASK, model=URDF):
    """Gives the checkpoint, the robot file and the model, with the task beside it."""
    files = {
        "config.json": json.dumps({"model_type": "scripted", "robot": robot}),
        "robot.yaml": yaml.safe_dump(robot, sort_keys=False),
        "gantry.xml": model,
        "gantry.task.yaml": yaml.safe_dump(task),
        "table.xml": TABLE,
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder, folder / "robot.yaml", folder / "gantry.xml"


def gantry(folder, robot=ROBOT, task=TASK, model=URDF, **settings):
    return Scene(*write_gantry(folder, robot, task, model), ros_args=["-p", "backend:=torch"], **settings)
