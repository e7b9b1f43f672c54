import fcntl
import os
import subprocess
import sys

import pytest

from support.bags import write_bag
from support.gpu import show_gpu
from support.host import START
from support.paths import ROOT, oracle
from support.policy import joint_state, picture
from tt_policy_nodes.backends.card import access
from tt_policy_nodes.cli import installation
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.messages.endpoints import Qos

CHECKPOINT = str(oracle("groot/n17/checkpoint"))  # the doctor needs no weights
POSE = {"pan": 0.0, "lift": 0.1, "elbow": 0.2, "flex": 1.0, "roll": 0.0, "gripper": 0.5}
ROBOT = """
embodiment: new_embodiment
fps: 30
cameras:
  front: {topic: /front, size: [8, 6]}
  wrist: {topic: /wrist, size: [8, 6]}
state:
  single_arm: {topic: /joint_states, joints: [pan, lift, elbow, flex, roll], scale: 57.3}
  gripper: {topic: /joint_states, joints: [gripper], scale: 57.3}
"""
SENSORS = {"/front": picture, "/wrist": picture, "/joint_states": lambda time: joint_state(time, POSE)}


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """A machine with nothing of Tenstorrent's, which a test can furnish."""
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for module, names in {
        access: ("DEVICE_FOLDER", "PCI_FOLDER"),
        installation: ("HUGE_PAGES", "MOUNTS", "DRIVER_FOLDER", "SYSTEM_SFPI"),
    }.items():
        for name in names:
            monkeypatch.setattr(module, name, tmp_path / name)

    def put(name, text=""):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return put


@pytest.fixture
def doctor(capsys):
    return lambda *words: (main(["doctor", *map(str, words)]), capsys.readouterr().out)


@pytest.fixture
def on_bag(tmp_path, machine, doctor):
    """A sensor may give None for a frame that it skips."""

    def check(sensors=(), robot=ROBOT, more=()):
        times = range(START, START + 2 * SECOND, SECOND // 30)
        records = [
            (topic, time, sensor(time)) for time in times for topic, sensor in {**SENSORS, **dict(sensors)}.items()
        ]
        bag = write_bag(tmp_path / "bag", [record for record in records if record[2]])
        return doctor("--checkpoint", CHECKPOINT, "--robot", machine("robot.yaml", robot), "--bag", bag, *more)

    return check


def test_a_sound_installation_without_a_card_passes(doctor):
    status, text = doctor()

    assert status == 0
    assert "models run on torch" in text


def test_a_gpu_is_checked_when_it_is_asked_for_or_would_be_taken(doctor, monkeypatch):
    status, text = doctor("--backend", "cuda")
    assert status == 1 and "backend:=torch" in text
    show_gpu(monkeypatch, (7, 5))
    status, text = doctor()
    assert status == 0 and "too old" in text
    show_gpu(monkeypatch)
    assert "run on GPU 0" in doctor()[1]


def test_numpy_2_is_an_error(doctor, monkeypatch):
    monkeypatch.setattr(installation, "_version", {"numpy": "2.1.0"}.get)

    status, text = doctor()

    assert status == 1
    assert "error   numpy is 2.1.0" in text


def test_a_ros_built_for_another_python_is_an_error(doctor, machine, monkeypatch):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(machine("ros/lib/python3.8/site-packages/rclpy/x.py").parents[4]))

    status, text = doctor()

    assert status == 1
    assert "wrong interpreter: the sourced ROS is built for python3.8" in text


def test_an_interpreter_without_the_libraries_is_told_so_without_a_traceback():
    command = [sys.executable, "-S", "-m", "tt_policy_nodes", "doctor", "--robot", "robot.yaml"]
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    result = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False)

    assert (result.returncode, result.stderr) == (1, "")
    assert "lacks numpy, torch" in result.stdout


def test_each_missing_part_of_a_cards_set_up_is_named_until_it_is_there(doctor, machine, monkeypatch, tmp_path):
    monkeypatch.setattr(installation, "_folder_of", lambda module: tmp_path / module)
    machine("PCI_FOLDER/0000:01:00.0/vendor", "0x1e52\n")
    status, text = doctor()
    assert status == 1
    for words in ("its driver is missing", "No 1 GiB hugepages are mounted", "SFPI, the kernel compiler, is not in"):
        assert words in text

    machine("DEVICE_FOLDER/0")
    machine("MOUNTS", "hugetlbfs /dev/hugepages-1G hugetlbfs rw,pagesize=1024M 0 0\n")
    machine("HUGE_PAGES", "0\n")
    machine("SYSTEM_SFPI/compiler/bin/riscv-tt-elf-g++")
    assert "No 1 GiB hugepages are reserved" in doctor()[1]

    machine("HUGE_PAGES", "1\n")
    assert doctor("--no-run")[0] == 0

    with machine("DEVICE_FOLDER/0").open() as card:
        fcntl.flock(card, fcntl.LOCK_EX)
        status, text = doctor()
    assert status == 0 and "warning Nothing was run. Another process holds card 0" in text


def test_an_iommu_makes_hugepages_needless(doctor, machine):
    machine("DRIVER_FOLDER/tenstorrent!0/device/iommu_group/type", "DMA-FQ\n")

    status, text = doctor("--backend", "ttnn")

    assert status == 1
    assert "There is no card at" in text
    assert "no hugepages are needed" in text


def test_a_fitting_bag_passes_even_if_one_topic_ends_early(on_bag):
    status, text = on_bag({"/wrist": lambda time: time < START + SECOND and picture(time)})

    assert status == 0
    assert "cameras.front (/front) comes at 30.0 Hz" in text
    assert "state.single_arm is within the training range" in text
    assert "The robot would hold after 1.4 s: cameras.wrist" in text


@pytest.mark.parametrize(
    ("sensors", "expected", "words"),
    [
        ({"/wrist": lambda _: None}, 1, "Nobody publishes /wrist"),
        ({"/joint_states": lambda time: joint_state(time, {"pan": 0.0})}, 1, "the position of joint gripper"),
        ({"/front": lambda time: picture(time, size=(16, 12))}, 1, "The image is 16x12"),
        ({"/front": lambda time: picture(time - 100 * SECOND)}, 1, "100.00 s behind"),
        ({"/front": lambda time: picture(time + SECOND // 10)}, 0, "0.100 s ahead of the node's clock"),
        ({"/front": lambda time: (time - START) // (SECOND // 30) % 3 == 0 and picture(time)}, 0, "at 10.0 Hz, and"),
        (
            {"/joint_states": lambda time: joint_state(time, {**POSE, "pan": 0.5 * (time < START + SECOND)})},
            0,
            "pan is 28.65, outside",
        ),
    ],
    ids=["topic", "joint", "size", "clock", "skew", "rate", "range"],
)
def test_what_is_wrong_in_a_bag_is_named(on_bag, sensors, expected, words):
    status, text = on_bag(sensors)

    assert status == expected
    assert words in text


def test_a_bag_is_checked_on_its_stamps_if_they_are_another_clocks(on_bag):
    sensors = {topic: lambda time, it=it: it(time - START + 100 * SECOND) for topic, it in SENSORS.items()}
    status, text = on_bag(sensors)
    assert status == 0 and "so they are the clock" in text


def test_radians_for_degrees_are_recognised(on_bag):
    status, text = on_bag(robot=ROBOT.replace("roll], scale: 57.3", "roll]"))

    assert status == 1
    assert "this looks like radians, the checkpoint expects degrees" in text


def test_degrees_for_data_in_lerobots_range_are_an_error(on_bag):
    status, text = on_bag(robot=ROBOT.replace("roll], scale: 57.3", "roll], unit: degrees"))

    assert status == 1
    assert "the unit is degrees, but the training data is clipped at 100" in text


def test_a_velocity_output_is_told_to_need_a_time_out(on_bag):
    _, text = on_bag(robot=ROBOT + "actions: {gripper: {twist: linear_x, twist_topic: /cmd_vel}}")

    assert "Velocities are sent for gripper" in text and "time-out" in text


def test_an_unknown_embodiment_lists_what_each_known_one_needs(on_bag):
    status, text = on_bag(robot=ROBOT.replace("new_embodiment", "gr1"))

    assert status == 1
    for words in ("oxe_droid_relative_eef_relative_joint", "wrist_image_left", "joint_position"):
        assert words in text


def test_remappings_apply_to_a_bag(on_bag):
    assert on_bag({"/wrist": lambda _: None}, more=["--ros-args", "-r", "/wrist:=/front"])[0] == 0


def test_a_live_robot_is_checked_with_the_nodes_parameter_file(ros, machine):
    robot = machine("robot.yaml", ROBOT.replace("/wrist,", "/wrist, qos: reliable,") + "max_age: 5")
    file = ros.parameter_file({"groot_policy": {"checkpoint": CHECKPOINT, "robot": robot, "backend": "torch"}})
    child = ros.start(sys.executable, "-m", "tt_policy_nodes", "doctor", "--params-file", file)

    def sense():
        for topic, sensor in SENSORS.items():
            ros.send(topic, sensor(ros.now()), Qos("best_effort"))

    ros.until(lambda: child.process.poll() is not None, sense, period=0.03)

    assert child.wait() == 1
    assert "cameras.front (/front) comes at" in child.output
    assert "/wrist is published best effort, which 'qos: reliable' cannot hear" in child.output
    assert "Errors: 1." in child.output
