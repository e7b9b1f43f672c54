"""`tt-policy export`: a bag and a robot file give the episodes that a recording node gives."""

import numpy as np
import pytest
import yaml

from support.bags import cut, write_bag
from support.closed_loop import STATE, Loop
from support.host import START
from support.policy import STREAM, joint_state, picture, robot_with
from support.takeover import drive, press
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.messages.codec import SECOND, make

FRAMES = 30
ROBOT = robot_with(state={"arm": {"topic": "/joint_states", "joints": ["shoulder", "elbow"], "scale": 100.0}})


def teleoperation(commands=True, gap=(), offset=0):
    """Each command comes 5 ms after its frame, and leads the arm."""
    for frame in (frame for frame in range(FRAMES) if frame not in gap):
        time = START + frame * SECOND // 30
        yield "/joint_states", time + offset, joint_state(time, {"elbow": 0.5, "shoulder": frame / 100})
        yield "/front", time + offset + 1, picture(time, 8 * frame)
        if commands:
            yield STREAM, time + offset + SECOND // 200, make("std_msgs/msg/Float64MultiArray", data=[frame / 50, 0.6])


def export(folder, *words, robot=ROBOT):
    if robot:
        (folder / "robot.yaml").write_text(yaml.safe_dump(robot))
    return main(["export", "--robot", str(folder / "robot.yaml"), "-o", str(folder / "data"), *map(str, words)])


def test_a_teleoperation_gives_a_row_for_each_frame_with_the_command_that_answered_it(tmp_path):
    assert (
        export(tmp_path, write_bag(tmp_path / "bag", teleoperation()), "--instruction", "wave", "--format", "v2.1") == 0
    )

    dataset, frames = Dataset(tmp_path / "data"), np.arange(FRAMES)
    rows = dataset.rows(0)
    assert rows.vector("observation.state") == pytest.approx(np.column_stack([frames, 0 * frames + 50]))
    assert rows.vector("action") == pytest.approx(np.column_stack([2 * frames, 0 * frames + 60]))
    assert [it.mean() for it in dataset.frames(0, "observation.images.front", frames)] == pytest.approx(
        8 * frames, abs=3
    )
    assert set(rows.instructions()) == {"wave"} and not rows.vector("intervention").any()


def test_without_commands_the_next_position_stands_in_and_a_gap_parts_episodes(tmp_path, caplog):
    bag = write_bag(tmp_path / "bag", teleoperation(commands=False, gap=range(8, 26), offset=3600 * SECOND))
    assert export(tmp_path, bag, "--instruction", "wave") == 0

    dataset = Dataset(tmp_path / "data")
    assert f"has no command of actions.arm on {STREAM}" in caplog.text and len(dataset.episodes) == 2
    assert dataset.rows(0).vector("action")[:7, 0] == pytest.approx(np.arange(1, 8))
    assert dataset.rows(1).vector("observation.state")[:, 0] == pytest.approx(np.arange(26, 30))


@pytest.mark.parametrize("route", ["jazzy", "unwatched", "stream"])
def test_a_bag_of_a_run_gives_what_the_node_recorded(tmp_path, route):
    loop = Loop(tmp_path, route, record=str(tmp_path / "live"), autostart=False)
    inputs, send = [], loop.world.send
    loop.world.send = lambda topic, message: (inputs.append((topic, loop.world.time, message)), send(topic, message))
    assert loop.run(0.3).enable()[0]
    press(loop.run(0.8).world, True)
    drive(loop.run(0.2), [0.1, 0.1], 0.4)
    loop.enable(False)
    loop.run(0.2).node.close()
    outputs = [(topic, *each) for topic, sent in loop.world.output.items() for each in sent]
    bag = write_bag(tmp_path / "bag", sorted([*inputs, *outputs], key=lambda each: each[1]))

    assert export(tmp_path, bag, robot=None) == 0 and (route == "jazzy") == any(it[0] == STATE for it in inputs)

    live, exported = Dataset(tmp_path / "live"), Dataset(tmp_path / "data")
    assert exported.features == live.features and [it.tasks for it in exported.episodes.values()] == [("wave",)]
    # The two begin at different frames of a camera that is slower than the rows, so they are compared from the end.
    for name, slack in (("action", 0.03), ("observation.state", 0.03)):
        ours, theirs = exported.rows(0).vector(name), live.rows(0).vector(name)
        assert len(theirs) > 35 and ours[-len(theirs) + 2 :] == pytest.approx(theirs[2:], abs=slack)
    assert exported.rows(0).vector("intervention").sum() == pytest.approx(18, abs=1)


def test_a_damaged_bag_is_exported_as_far_as_it_goes_and_a_useless_one_spares_the_others(tmp_path, caplog):
    write_bag(tmp_path / "bags/1", teleoperation(), "SQLITE3")
    write_bag(tmp_path / "bags/2", (each for each in teleoperation() if each[0] != "/front"))
    cut(write_bag(tmp_path / "bags/3", teleoperation()), 0.7)

    assert export(tmp_path, tmp_path / "bags", "--instruction", "wave") == 1
    assert "cameras.front (/front) is missing" in caplog.text and "cut off" in caplog.text
    whole, part = (episode.length for episode in Dataset(tmp_path / "data").episodes.values())
    assert whole == FRAMES > part


@pytest.mark.parametrize(
    ("sections", "words", "said"),
    [
        ({}, [], "Give --instruction"),
        (
            {"actions": {"base": {"twist": ["linear_x"], "twist_topic": "/cmd_vel"}}},
            ["--instruction", "go"],
            "/cmd_vel",
        ),
        ({"cameras": {"front": {"topic": "/front", "size": [16, 12]}}}, ["--instruction", "go"], "The image is 8x6"),
        ({"state": {"force": {"topic": "/force", "array": "float64"}}}, [], "how wide state.force is"),
        ({}, ["--instruction", "go", "--start", "5"], "is 1.0 s long"),
    ],
)
def test_what_cannot_be_exported_is_named(tmp_path, capsys, sections, words, said):
    assert export(tmp_path, write_bag(tmp_path / "bag", teleoperation()), *words, robot=robot_with(**sections)) == 2

    assert said in capsys.readouterr().err and not list(tmp_path.glob("data/*"))
