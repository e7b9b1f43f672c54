"""A second kind of policy, added through the registry alone."""

import json

import numpy as np
import pytest
import yaml

from support.bags import read_bag, write_bag
from support.host import START, World
from support.policy import CHUNKS, ROBOT, STREAM, joint_state, picture
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.files import model_folder, read_json
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.nodes.policy import PolicyNode
from tt_policy_nodes.policy import Checkpoint, Policy, register, registry
from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment, StateKey
from tt_policy_nodes.replay import replay


class RampPolicy(Policy):
    """Moves from where the arm is, the faster the brighter the picture."""

    def __init__(self, embodiment, step):
        self.embodiment, self._step = embodiment, step

    def act(self, video, state, instruction, *, overlap=None):
        return {"arm": state["arm"][-1] + np.arange(8)[:, None] * self._step * video["front"].mean() / 255}

    def model_images(self, video):
        return list(video["front"])


class RampCheckpoint(Checkpoint):
    name, title, tags = "ramp", "Ramp", ("test",)

    def __init__(self, source):
        self.folder = model_folder(source, ["config.json"])

    def embodiment(self, tag, data_config=None):
        key = 2, np.full(2, -3.0), np.full(2, 3.0)
        return Embodiment("test", ("front",), (0,), (0,), 8, {"arm": StateKey(*key)}, {"arm": ActionKey(*key)})

    def load(self, device, embodiment, **settings):
        return RampPolicy(self.embodiment(embodiment), np.array(read_json(self.folder / "config.json")["step"]))


@pytest.fixture
def parameters(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_kinds", dict(registry._kinds))
    register("ramp", RampCheckpoint)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "ramp", "step": [0.05, -0.1]}))
    (tmp_path / "robot.yaml").write_text(yaml.safe_dump(ROBOT))
    files = {"checkpoint": str(tmp_path), "robot": str(tmp_path / "robot.yaml")}
    return {**files, "instruction": "go", "autostart": True, "backend": "torch", "join": "stop_and_go"}


def sensed():
    for time in range(START, START + SECOND, SECOND // 30):
        yield "/joint_states", time, joint_state(time, {"shoulder": 0.5, "elbow": -0.25})
        yield "/front", time, picture(time, shade=51)


def check(output):
    ramp = np.linspace([0.5, -0.25], [0.57, -0.39], 8)
    assert len(output[CHUNKS]) >= 2
    for _, chunk in output[CHUNKS]:
        np.testing.assert_allclose(np.reshape(chunk.groups[0].values, (8, 2)), ramp)
    commands = np.array([command.data for _, command in output[STREAM]])
    np.testing.assert_allclose(commands[[0, commands[:, 0].argmax()]], ramp[[0, -1]], atol=0.005)


def test_it_runs_in_the_node(parameters):
    world = World(latency=0.05)
    with DeviceManager("torch") as device:
        world.add(PolicyNode, parameters, device)
        for topic, time, message in sensed():
            world.run_until(time)
            world.send(topic, message)
    check(world.output)


def test_it_runs_in_replay(parameters, tmp_path):
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump({"groot_policy": {"ros__parameters": parameters}}))
    assert replay(write_bag(tmp_path / "bag", sensed()), tmp_path / "policy.yaml", tmp_path / "output")
    check(read_bag(tmp_path / "output"))
