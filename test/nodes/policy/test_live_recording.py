"""A takeover over DDS, recorded by a node that is then killed."""

import sys

import numpy as np
import yaml

from support.policy import ARM, joint_state, picture, robot_with
from support.takeover import TAKEOVER
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.messages.codec import make
from tt_policy_nodes.messages.endpoints import Qos

ROBOT = robot_with(max_age=10.0, actions={"base": {"twist": "linear_x", "twist_topic": "/cmd_vel"}})
TWIST = "geometry_msgs/msg/Twist"


def test_a_persons_commands_are_heard_and_a_killed_node_loses_no_episode(ros, tmp_path):
    def sense():
        ros.send("/joint_states", joint_state(ros.now(), dict.fromkeys(ARM, 0.0)))
        ros.send("/front", picture(ros.now()))

    def figure(name):
        found = [pair.value for array in diagnostics for pair in array.status[0].values if pair.key == name]
        return float(found[-1]) if found else 0

    (tmp_path / "robot.yaml").write_text(yaml.safe_dump(ROBOT))
    diagnostics, twists = (
        ros.record("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray"),
        ros.record("/cmd_vel", TWIST),
    )
    states = ros.record("/groot_policy/state", "std_msgs/msg/String", Qos(transient_local=True))
    values = {"robot": tmp_path / "robot.yaml", "instruction": "wave", "autostart": True, "record": tmp_path / "data"}
    file = ros.parameter_file({"/**": {**values, "command_rate": 30.0}})
    node = ros.start(sys.executable, "-m", "support.scripted_node", "--ros-args", "--params-file", file)
    ros.peer.timer(0.05, sense)
    ros.until(lambda: twists and twists[-1].linear.x > 0)

    assert ros.call(TAKEOVER, True)[0]
    person = make(TWIST, linear={"x": -0.125})
    ros.until(lambda: figure("received./cmd_vel") > 5, repeat=lambda: ros.send("/cmd_vel", person))
    assert states[-1].data == "takeover"

    def press(*values):
        for value in values:
            ros.send(TAKEOVER, make("std_msgs/msg/Bool", data=value))

    ros.until(lambda: states[-1].data != "takeover", repeat=lambda: press(True, False))
    ros.until(lambda: twists[-1].linear.x > 0, repeat=lambda: press(False))
    diagnostics.clear()
    ros.until(lambda: figure("open_rows") and figure("queue_percent") < 5)  # the row of the same tick may still wait
    ros.until(lambda: len(ros.peer.subscribers_of("/cmd_vel")) == 1)
    node.process.kill()
    ros.until(lambda: node.process.poll() is not None)
    ros.until(lambda: (tmp_path / "data/meta/info.json").exists() and not (tmp_path / "data/.recording").exists())

    dataset = Dataset(tmp_path / "data")
    rows = [dataset.rows(episode) for episode in dataset.episodes]
    speeds, marks = (np.concatenate([it.vector(name)[:, -1] for it in rows]) for name in ("action", "intervention"))
    assert set(speeds[marks == 1][2:-2]) - {0.0} == {-0.125} and speeds[marks == 0].max() > 0
    assert "Traceback" not in node.output
