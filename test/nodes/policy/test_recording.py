"""The node's runs as episodes, read back and held against what the controller really commanded."""

import errno
import logging

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from support.closed_loop import ROUTES, Loop
from support.host import START, values_of
from support.policy import STREAM, Rig, ServoRig, embodiment, key, picture, robot_with, wave
from support.takeover import drive, press
from tt_policy_nodes.datasets.encoding import VideoEncoder
from tt_policy_nodes.datasets.folder import DatasetError
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import SECOND, header, make
from tt_policy_nodes.messages.images import COMPRESSED_IMAGE
from tt_policy_nodes.nodes.policy import recording_episodes, recording_sink
from tt_policy_nodes.nodes.policy.recording_rows import RowSampler

IN_DEGREES = {"state": {"arm": {"topic": "/joint_states", "unit": "degrees", "offset": 5.0}}}
FRONT = "observation.images.front"


@pytest.fixture
def row_times(monkeypatch):
    times, sample = [], RowSampler.sample

    def noted(self, time, *more):
        row = sample(self, time, *more)
        times.extend([(time - START) / SECOND] * (row is not None))
        return row

    monkeypatch.setattr(RowSampler, "sample", noted)
    return times


def recorded(rig, folder):
    rig.node.close()
    return Dataset(folder / "data")


def recording_status(world):
    return [status for status in world.statuses() if status.name.endswith("recording")][-1]


@pytest.mark.parametrize("route", ROUTES)
def test_rows_hold_the_command_that_was_due_and_mark_a_persons(tmp_path, route, row_times):
    model = embodiment({"arm": key(2, -180, 180)}, {"arm": key(2, -180, 180)})
    loop = Loop(
        tmp_path, route, lambda seconds, _: {"arm": np.degrees(wave(seconds)["arm"]) + 5}, robot=IN_DEGREES,
        model=model, record=str(tmp_path / "data"),
    )  # fmt: skip
    loop.lag = 0.08  # so that the measured position cannot pass for the command
    press(loop.run(1.2).world, True)
    drive(loop, [-0.1, 0.3], 0.6)
    press(loop.run(0.4).world, False)
    rows = recorded(loop.run(0.8), tmp_path).rows(0)

    times, cycles = np.array(row_times), (np.arange(len(loop.commands)) - 4) * 0.005
    due = np.column_stack([np.interp(times, cycles, joint) for joint in np.transpose(loop.commands)])
    action, state = (np.radians(rows.vector(name) - 5) for name in ("action", "observation.state"))
    assert len(rows) == len(times) > 80 and np.diff(times) == pytest.approx(1 / 30)
    slack = np.where((times >= 1.2) & (times < 1.8) & (route == "stream"), 0.025, 0.012)  # the person's steps
    assert (np.abs(action - due).max(axis=1) <= slack).all() and np.abs(state - due).max() > 0.08
    assert rows.vector("intervention")[:, 0].tolist() == ((times >= 1.2) & (times < 2.2)).tolist()


def test_each_row_has_the_frame_and_the_state_of_its_instant(tmp_path, row_times):
    rig = Rig(tmp_path, record=str(tmp_path / "data"), script=lambda *_: {"arm": np.zeros((16, 2))})
    rig.sensors["/front"] = lambda time: picture(time - SECOND // 10, round((time - START) * 30 / SECOND) * 8)
    for step in range(30):
        rig.positions["shoulder"] = step / 1000
        rig.run(1 / 30)
    dataset = recorded(rig, tmp_path)

    steps = np.round(np.array(row_times) * 30)
    assert dataset.rows(0).vector("observation.state")[:, 0] == pytest.approx(steps / 1000)
    shades = [frame.mean() for frame in dataset.frames(0, FRONT, range(len(steps)))]
    assert len(steps) > 15 and shades == pytest.approx((steps + 3) * 8, abs=3)


def test_a_run_is_an_episode_and_so_is_each_instruction_and_each_side_of_a_gap(tmp_path):
    rig = ServoRig(tmp_path, record=str(tmp_path / "data"), record_format="v2.1").run(0.5)
    rig.enable(False)
    rig.enable(True)
    rig.run(0.6).world.send("/groot_policy/instruction", make("std_msgs/msg/String", data="rest"))
    camera = rig.run(0.5).sensors.pop("/front")
    rig.run(0.7).sensors["/front"] = camera
    rig.run(0.5).enable(False)
    dataset = recorded(rig.run(0.5), tmp_path)

    assert dataset.version == "v2.1" and dataset.names(dataset.modality.action["arm"]) == ("shoulder.pos", "elbow.pos")
    assert [episode.tasks for episode in dataset.episodes.values()] == [("wave",), ("wave",), ("rest",), ("rest",)]
    assert any("ends early" in text and "stale" in text for _, text in rig.world.log)


def test_a_joint_that_is_led_by_hand_has_its_next_position_for_a_command(tmp_path):
    rig = Rig(tmp_path, script=lambda *_: {"arm": np.full((16, 2), 0.1)}, record=str(tmp_path / "data")).run(0.8)
    press(rig.world, True)
    for _ in range(15):
        rig.positions["shoulder"] -= 0.02
        rig.run(1 / 30)
    rows = recorded(rig, tmp_path).rows(0)

    action, state = rows.vector("action")[-10:], rows.vector("observation.state")[-10:]
    assert action[:-1, 0] == pytest.approx(state[1:, 0]) and action[:, 1] == pytest.approx(rig.stream()[1][-1, 1])


def test_every_kind_of_action_is_recorded_as_the_policy_gave_it(tmp_path):
    step = np.array([0.001, 0.0, 0.002, 0.0, 0.01, 0.0])
    given = {"arm": [0.1, 0.1], "hand": [7.0], "base": [0.25], "height": [0.6], "tool": step}
    robot = robot_with(
        state={"tool": {"topic": "/tool", "pose": "xyz_rotvec", "frame": "base"}},
        actions={
            "hand": {"joints": ["jaw"], "gripper_action": "/jaw", "scale": 10.0},
            "base": {"twist": ["angular_z"], "twist_topic": "/cmd_vel", "scale": 0.5},
            "tool": {"pose_topic": "/goal", "steps": "tool"},
        },
    )
    model = embodiment({"tool": key(6)}, {"hand": key(1, 0, 10), "base": key(1), "height": key(1), "tool": key(6)})
    script = lambda *_: {name: np.tile(row, (16, 1)) for name, row in given.items()}  # noqa: E731
    rig = Rig(tmp_path, robot, model, script, record=str(tmp_path / "data"), check_state_range=False)
    start = {"orientation": dict(zip("xyzw", Rotation.from_rotvec([0.5, 0, 1]).as_quat(), strict=True))}

    def tool(time):
        goals = rig.world.messages("/goal")
        return make(
            "geometry_msgs/msg/PoseStamped", header=header(time, "base"), pose=goals[-1].pose if goals else start
        )

    rig.sensors["/tool"] = tool
    dataset = recorded(rig.run(2.0), tmp_path)

    last = {name: dataset.rows(0).cut(columns)[-15:].mean(axis=0) for name, columns in dataset.modality.action.items()}
    for name, row in given.items():
        assert last[name] == pytest.approx(row, rel=0.1 if name == "tool" else 1e-4, abs=1e-4), name


@pytest.mark.parametrize(
    ("victim", "method", "error", "said"),
    [
        (VideoEncoder, "add", OSError(errno.ENOSPC, "No space left on device"), "No space left on device"),
        (RowSampler, "sample", KeyError("oops"), "Recording has stopped"),
    ],
)
def test_a_fault_of_the_recording_changes_no_command(tmp_path, monkeypatch, victim, method, error, said):
    def fail(*_):
        raise error

    commands = []
    for folder in ("", str(tmp_path / "data")):
        rig = ServoRig(tmp_path, record=folder).run(0.4)
        rig.enable(False)
        rig.run(0.2).enable(True)
        rig.run(0.3)
        with monkeypatch.context() as patch:
            patch.setattr(victim, method, fail)
            rig.run(0.3).node.close()
        commands.append([message.data.tolist() for message in rig.world.messages(STREAM)])

    status = recording_status(rig.world)
    assert commands[0] == commands[1] and Dataset(tmp_path / "data").episodes[0].length > 5
    assert any(level == logging.ERROR and said in text for level, text in rig.world.log)
    assert status.level == 2 and values_of(status)["lost_episodes"] == str(int(victim is VideoEncoder))


def test_a_dataset_that_does_not_fit_is_refused_at_the_start(tmp_path):
    recorded(Rig(tmp_path, record=str(tmp_path / "data")).run(0.3), tmp_path)

    with pytest.raises(DatasetError, match=r"info\.json has 30 frames a second, and the robot file 15"):
        Rig(tmp_path, robot_with(fps=15), record=str(tmp_path / "data"))


@pytest.mark.parametrize("parameter", ["dry_run", "open_loop"])
def test_a_robot_that_does_not_follow_is_not_recorded(tmp_path, parameter):
    Rig(tmp_path, record=str(tmp_path / "data"), **{parameter: True}).run(0.3).node.close()

    assert not (tmp_path / "data").exists()


def test_damaged_frames_a_clock_jump_a_full_queue_and_the_longest_time_each_part_two_episodes(tmp_path, monkeypatch):
    def jpeg(time):
        data = cv2.imencode(".jpg", np.full((6, 8, 3), 90, np.uint8))[1]
        return make(COMPRESSED_IMAGE, header=header(time), format="jpeg", data=data)

    def saved():
        return len(Dataset(tmp_path / "data").episodes) if (tmp_path / "data/meta").exists() else 0

    def undecodable(*_):
        raise InputError("The compressed image is damaged.")

    robot = robot_with(cameras={"front": {"topic": "/front", "size": [8, 6], "compressed": True}})
    rig = ServoRig(tmp_path, robot, record=str(tmp_path / "data"))
    rig.sensors["/front"] = jpeg
    counts = []
    for victim, name, fault, frames in [
        (recording_sink, "to_rgb", undecodable, 2),
        (recording_sink, "to_rgb", undecodable, 6),
        (recording_sink.Sink, "fullness", 1.0, 3),
        (recording_episodes, "_LONGEST", SECOND // 5, 1),
    ]:
        rig.run(0.3)
        with monkeypatch.context() as patch:
            patch.setattr(victim, name, fault)
            rig.run(frames / 30)
        counts.append(saved())
    rig.run(0.2).world.jump(rig.world.time - 5 * SECOND)

    assert counts == [0, 1, 2, 3] and len(recorded(rig.run(0.4), tmp_path).episodes) == 5
