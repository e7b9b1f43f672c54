"""`init` and then `doctor`, as an SO-101's owner runs them."""

import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from support import so101
from support.bags import write_bag
from support.datasets import frame_of, write_dataset
from support.lerobot import FLAT, GROUPED, write_lerobot
from support.paths import ORACLE, shared
from support.ros import PATIENCE
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.control.robot_file import load_robot
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.codec import make
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.policy.controllers import TRAJECTORY

NVIDIAS = ORACLE / "groot/n17/checkpoint"  # with the statistics of NVIDIA's SO-101 sample


@pytest.fixture(autouse=True)
def calibrated_and_offline(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError("offline")

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    monkeypatch.setenv("TT_POLICY_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    so101.write_calibration(tmp_path / "my arm.json")


@pytest.fixture
def run(capsys):
    return lambda *words: (main([*map(str, words)]), capsys.readouterr().out)


def doctor_command(text):
    return [*shlex.split(text.rpartition("Check it with: tt-policy ")[2]), "--backend", "torch"]


@pytest.mark.parametrize("kind", [FLAT, GROUPED])
def test_init_leaves_nothing_to_type_for_lerobots_checkpoints(run, tmp_path, kind):
    checkpoint = write_lerobot(kind, tmp_path / kind, weights=False)
    for name in ("vocab.json", "merges.txt"):
        (checkpoint / name).unlink(missing_ok=True)
    files = ["--dataset", so101.write_meta(tmp_path / "dataset"), "--calibration", "my arm.json"]
    bag = write_bag(tmp_path / "bag", so101.records((128, 96), "/follower"))

    status, text = run("init", checkpoint, *files, "--bag", bag, "--joint-mode", "Range")

    assert status == 0 and "Nothing is left to fill in." in text and "fps: 30  # from the dataset" in text
    assert all(action.route for action in load_robot("robot.yaml").actions.values())
    status, text = run(*doctor_command(text))
    assert status == 0 and "state.gripper agrees with the calibration" in text


def test_the_doctor_passes_what_init_wrote_and_shows_each_camera_beside_its_training_frame(run, tmp_path):
    rows = dict.fromkeys(("state", "action"), lambda *_: so101.training_ends("range"))
    dataset = write_dataset(tmp_path / "dataset", lengths=(2,), cameras=("front", "wrist"), **rows)
    bag = write_bag(tmp_path / "bag", so101.records())
    _, text = run("init", NVIDIAS, "--dataset", dataset, "--calibration", "my arm.json", "--bag", bag)
    assert "none was stored. No tokenizer" in text and "Nothing is left to fill in." in text

    assert "Errors: 0. Warnings: 0." in run(*doctor_command(text), "--picture", "seen.png")[1]

    pixels = np.asarray(Image.open("seen.png").convert("RGB"), int)
    rows, columns = (np.array([1, 3]) * length // 4 for length in pixels.shape[:2])
    live = so101.topics()["/front/image_raw"].data[:3]
    wanted = [[live, frame_of(0, 0, camera)[0, 0]] for camera in range(2)]
    assert pixels[np.ix_(rows, columns)] == pytest.approx(np.array(wanted), abs=12)


def test_nvidias_real_sample_is_set_up_from_its_meta_folder(run, tmp_path):
    dataset = shared("data/lerobot/nvidia_so101_v2.1_meta")
    bag = write_bag(tmp_path / "bag", so101.records((640, 480))[:18])
    _, text = run("init", NVIDIAS, "--dataset", dataset, "--calibration", "my arm.json", "--bag", bag)
    assert "other ranges" not in text

    status, text = run(*doctor_command(text))

    assert status == 0 and "has no frames of them" in text
    assert load_robot("robot.yaml").state["single_arm"].scale[::4] == pytest.approx((49.10, 31.83), abs=0.005)


@pytest.mark.parametrize(("zero", "is_warned"), [("ticks", False), ("middle", True)])
def test_the_doctor_holds_the_offsets_against_the_driver_that_the_robot_names(run, tmp_path, zero, is_warned):
    urdf = make("std_msgs/msg/String", data=so101.urdf(driver=so101.FEETECH))
    records = [(topic, time, urdf if "description" in topic else it) for topic, time, it in so101.records()[:18]]
    files = ["--calibration", "my arm.json", "--dataset", so101.write_meta(tmp_path / "dataset")]
    _, text = run("init", NVIDIAS, *files, "--bag", write_bag(tmp_path / "bag", records), "--zero", zero)

    status, text = run(*doctor_command(text))

    assert status == 0 and ("0 rad is tick 2048" in text) == ("wrist_flex 5.1" in text) == is_warned


def test_a_dataset_that_is_not_the_training_set_is_warned_of(run):
    _, text = run("init", NVIDIAS, "--dataset", shared("data/lerobot/so101_v3.0_meta"), "--no-robot")
    assert "Warning: The dataset's states have other ranges" in text


@pytest.mark.parametrize("is_installed", [False, True])
def test_init_writes_its_file_without_a_ros_that_starts(run, monkeypatch, is_installed):
    def refuse(*_):
        raise ConfigError("ROS did not start")

    monkeypatch.setitem(
        sys.modules, "tt_policy_nodes.ros.peer", SimpleNamespace(joined=refuse) if is_installed else None
    )

    status, text = run("init", NVIDIAS)

    assert status == 0 and "No live robot is looked at" in text and "Fill in fps" in text


def test_the_doctor_lists_every_empty_key_at_once(run):
    _, text = run("init", ORACLE / "groot/n15/full", "--no-robot")
    empty = text.rpartition("Fill in ")[2].partition(".\n")[0].split(", ")

    status, text = run(*doctor_command(text), "--bag", "unread")

    assert len(empty) == 8 and {"fps", "data_config", "cameras.wrist.topic", "state.gripper.unit"} < set(empty)
    assert status == 1 and all(f"leaves {key} empty" in text for key in empty)


def test_a_live_robots_controllers_are_asked_for_their_joints(ros, run, tmp_path, monkeypatch):
    from rclpy.executors import SingleThreadedExecutor
    from rclpy.node import Node

    from tt_policy_nodes.ros import peer
    from tt_policy_nodes.ros.wire_types import wire_type

    executor = SingleThreadedExecutor(context=ros.peer.node.context)
    controllers = {
        "arm_controller": ("joint_trajectory", TRAJECTORY, {"joints": list(so101.ARM)}),
        "hand": ("commands", "std_msgs/msg/Float64MultiArray", {"joints": ["gripper"], "interface_name": "position"}),
        "force": ("commands", "std_msgs/msg/Float64MultiArray", {"joints": ["gripper"], "interface_name": "effort"}),
    }
    for name, (topic, type_name, parameters) in controllers.items():
        node = Node(name, namespace="/follower", context=ros.peer.node.context)
        node.declare_parameters("", list(parameters.items()))
        node.create_subscription(wire_type(type_name), f"~/{topic}", print, 1)
        executor.add_node(node)

    def sense():
        for topic, message in so101.topics(ros.now(), namespace="/follower").items():
            if not topic.endswith("commands"):
                ros.send(topic, message, Qos(transient_local=topic.endswith("description")))
        for _ in controllers:
            executor.spin_once(0)

    @contextmanager
    def joined_and_discovered(*arguments, joined=peer.joined):
        """No robot says when all of it has been found. From then on, the commands must wait by themselves."""
        wanted = {f"/follower/{name}/{topic}" for name, (topic, _, _) in controllers.items()}
        wanted |= {topic for topic in so101.topics(namespace="/follower") if not topic.endswith("commands")}
        with joined(*arguments) as own:
            assert own.spin_until(lambda: wanted <= dict(own.topics()).keys(), PATIENCE)
            yield own

    def run_live(*words):
        with ThreadPoolExecutor(1) as pool:
            command = pool.submit(run, *words, "--seconds", 0.001)
            ros.until(command.done, sense)
        return command.result()[1]

    monkeypatch.setattr(peer, "joined", joined_and_discovered)
    monkeypatch.setattr(peer, "PATIENCE", PATIENCE)
    monkeypatch.setenv("ROS_DOMAIN_ID", ros.environment["ROS_DOMAIN_ID"])
    files = ["--dataset", so101.write_meta(tmp_path / "dataset"), "--calibration", tmp_path / "my arm.json"]
    text = run_live("init", NVIDIAS, *files)
    assert "Nothing is left to fill in." in text
    assert [action.route for action in load_robot("robot.yaml").actions.values()] == [
        ("trajectory_topic", "/follower/arm_controller/joint_trajectory"),
        ("command_topic", "/follower/hand/commands"),
    ]
    with (tmp_path / "robot.yaml").open("a") as file:
        file.write("max_age: 5\n")  # for a busy machine
    assert "Errors: 0." in run_live(*doctor_command(text))
    executor.shutdown()
