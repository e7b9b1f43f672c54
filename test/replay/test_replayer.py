import json
import os
import shutil
import signal
from xml.etree import ElementTree

import pytest

from support.bags import cut, read_bag, simulated, without_timings, write_bag
from support.host import START
from support.paths import shared
from tt_policy_nodes.bags.writer import BagWriter
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.demo.world import NAMESPACE
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.codec import SECOND, make, nanoseconds, stamp
from tt_policy_nodes.replay import Replayer, replay

CHUNKS = f"{NAMESPACE}/groot_policy/action_chunk"
PLANS = f"{NAMESPACE}/diffusion_planner_node/output/trajectory"
RTC = ["-p", "groot_policy:join:=rtc", "-p", "diffusion_planner_node:planning_frequency_hz:=4"]


@pytest.fixture(scope="module")
def inputs():
    return simulated(1.0)


@pytest.fixture(scope="module")
def bag(inputs, tmp_path_factory):
    return write_bag(tmp_path_factory.mktemp("bags") / "drive", inputs)


@pytest.fixture(scope="module")
def parameters(demo_files):
    return demo_files / "parameters.yaml"


@pytest.fixture(scope="module")
def replayer(parameters):
    with Replayer(parameters, ros_args=RTC) as replayer:
        yield replayer


@pytest.fixture(scope="module")
def good(replayer, bag):
    result = replayer.run(bag, bag.with_name("good"))
    assert result.verdict == "DONE", result
    return bag.with_name("good")


def failed(result):
    assert not result
    return {check.name for check in result.checks if not check.passed}


def command(parameters, *words):
    return main(["replay", *map(str, words), "--params-file", str(parameters), "--ros-args", *RTC])


def test_replays_are_identical_whether_the_models_are_fresh_or_used(replayer, parameters, bag, good, tmp_path):
    results = [
        replayer.run(bag, tmp_path / "used", expect=good),
        replay(bag, parameters, tmp_path / "fresh", expect=good, ros_args=RTC, tolerances=0),
    ]
    first = without_timings(read_bag(good))
    assert min(len(first[topic]) for topic in (CHUNKS, PLANS, f"{NAMESPACE}/arm_controller/joint_trajectory")) >= 3
    for result in results:
        assert without_timings(read_bag(result.output)) == first
        assert result.verdict == "PASS"
        assert {check.largest for check in result.checks} == {0} and not result.not_compared
        names = {check.name for check in result.checks}
        assert names >= {"single_arm", "gripper commands", "trajectory", "speed", "candidates", "turn_indicators"}


def test_a_swapped_camera_fails_the_policy_and_not_the_planner(parameters, bag, good):
    swap = ["-r", "front/image_raw:=wrist/image_raw", "-r", "wrist/image_raw:=front/image_raw"]
    names = failed(replay(bag, parameters, expect=good, ros_args=RTC + swap))
    assert {"single_arm", "gripper"} <= names
    assert "trajectory" not in names


def test_a_changed_weight_fails_unless_the_tolerance_allows_it(demo_files, parameters, bag, good, tmp_path):
    import torch
    from safetensors.torch import load_file, save_file

    groot, planner = (shutil.copytree(demo_files / name, tmp_path / name) for name in ("groot", "planner"))
    weights = load_file(demo_files / "groot/model.safetensors")
    weights["action_head.action_decoder.layer2.b"][0, 0] += 0.05
    save_file(weights, groot / "model.safetensors")
    saved = torch.load(planner / "best_model.pth")
    saved["model"][max(name for name in saved["model"] if "final_layer.proj" in name and "bias" in name)] += 0.001
    torch.save(saved, planner / "best_model.pth")
    changed = [*RTC, "-p", f"checkpoint:={groot}", "-p", f"model.base_model_directory:={planner}"]

    result = replay(bag, parameters, expect=good, ros_args=changed)
    assert {"single_arm", "trajectory"} <= failed(result)
    assert result.checks[0].worst_column == "shoulder_pan"
    assert replay(bag, parameters, expect=good, ros_args=changed, tolerances={"*": 0.1, "trajectory": 1.0})


def test_a_missing_output_and_nothing_to_compare_both_fail(replayer, inputs, bag, good, tmp_path):
    short = write_bag(tmp_path / "short", [each for each in inputs if each[1] < START + 0.6 * SECOND])
    assert "expected outputs are missing" in replayer.run(short, expect=good).checks[0].problem
    unrelated = write_bag(tmp_path / "unrelated", [("/chatter", START, make("std_msgs/msg/String"))])
    assert failed(replayer.run(bag, expect=unrelated)) == {"single_arm", "gripper", "trajectory"}


def test_predictions_are_held_against_what_the_robot_did(parameters, bag, good):
    result = replay(bag, parameters, expect=bag, ros_args=RTC, horizon=0, tolerances={"trajectory": float("inf")})
    joints = {time: state.position for time, state in read_bag(bag)[f"{NAMESPACE}/joint_states"]}
    chunks = [chunk for _, chunk in read_bag(good)[CHUNKS]]
    largest = max(
        abs(chunk.groups[0].values[:5] - joints[nanoseconds(chunk.header.stamp)][:5]).max() for chunk in chunks
    )
    assert [(check.name, check.against) for check in result.checks] == [("single_arm", "motion"), ("gripper", "motion")]
    assert result.checks[0].largest == pytest.approx(largest)


def test_a_time_range_keeps_earlier_latched_inputs_and_latency_delays_outputs(parameters, inputs, tmp_path):
    instruction = (f"{NAMESPACE}/groot_policy/instruction", START, make("std_msgs/msg/String", data="wave"))
    bag = write_bag(tmp_path / "bag", [instruction, *inputs])
    assert replay(bag, parameters, tmp_path / "out", ros_args=RTC, start=0.4, end=0.9, latency=0.1)
    output = read_bag(tmp_path / "out")
    assert all(START + 0.4 * SECOND <= time <= START + 0.9 * SECOND for items in output.values() for time, _ in items)
    assert {(time - nanoseconds(chunk.header.stamp), chunk.instruction) for time, chunk in output[CHUNKS][:1]} == {
        (SECOND // 10, "wave")
    }
    assert output[PLANS]  # needs the route
    assert output[f"{NAMESPACE}/arm_controller/joint_trajectory"]  # needs the description


def test_a_simulators_bag_is_played_on_its_own_clock(replayer, inputs, good, tmp_path):
    def recorded_a_day_later():
        for topic, time, message in inputs:
            yield "/clock", time + 86400 * SECOND, make("rosgraph_msgs/msg/Clock", clock=stamp(time))
            yield topic, time + 86400 * SECOND, message

    assert replayer.run(write_bag(tmp_path / "bag", recorded_a_day_later()), expect=good).verdict == "PASS"


def test_without_a_clock_stamps_that_agree_are_the_clock(replayer, inputs, good, tmp_path):
    later = [(topic, time + 86400 * SECOND, message) for topic, time, message in inputs]
    result = replayer.run(write_bag(tmp_path / "bag", later), expect=good)
    assert result.verdict == "PASS", result
    assert any("They agree with each other, so they are the clock" in warning for warning in result.warnings)


@pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])
def test_a_cut_off_bag_is_replayed_as_far_as_it_goes_and_never_passes(replayer, inputs, storage, tmp_path, caplog):
    bag = cut(write_bag(tmp_path / "bag", inputs, storage), 0.7)
    first = replayer.run(bag, tmp_path / "first")
    assert first.messages[CHUNKS] >= 2
    assert "cut off" in caplog.text
    again = replayer.run(bag, expect=tmp_path / "first")
    assert all(check.passed for check in again.checks)
    assert again.verdict == "FAIL"


@pytest.mark.parametrize(
    ("name", "found"),
    [("ego_odometry.db3", "/localization/kinematic_state"), ("talker_mcap", "/topic"), ("talker_sqlite3", "/topic")],
)
def test_a_bag_of_something_else_lists_the_topics_wanted_and_found(replayer, name, found):
    result = replayer.run(shared(f"data/bags/{name}"))
    wanted, _, listed = result.problems[0].partition("Found:")
    assert f"{NAMESPACE}/front/image_raw (sensor_msgs/msg/Image): missing" in wanted
    assert f"  {found} (" in listed


def test_a_node_that_stays_silent_fails_with_its_reason(replayer, inputs, tmp_path):
    renamed = [(topic.replace("wrist/", "hand/"), time, message) for topic, time, message in inputs]
    (problem,) = replayer.run(write_bag(tmp_path / "bag", renamed)).problems
    assert "groot_policy published nothing" in problem
    assert "cameras.wrist" in problem


def test_the_output_is_whole_after_ctrl_c(replayer, bag, tmp_path, monkeypatch):
    write = BagWriter.write

    def interrupted(self, publisher, time, data):
        if publisher.topic == CHUNKS:
            os.kill(os.getpid(), signal.SIGINT)
        write(self, publisher, time, data)

    monkeypatch.setattr(BagWriter, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        replayer.run(bag, tmp_path / "out")
    assert len(read_bag(tmp_path / "out")[CHUNKS]) == 1


def test_an_existing_output_is_never_overwritten(replayer, parameters, bag, good, capsys):
    before = {path: path.read_bytes() for path in good.iterdir()}
    assert command(parameters, bag, "-o", good) == 2
    assert "never overwrites" in capsys.readouterr().err
    assert "never overwrites" in replayer.run(bag, good).problems[0]
    assert {path: path.read_bytes() for path in good.iterdir()} == before


def test_one_bad_bag_does_not_stop_the_rest_and_the_verdict_reaches_ci(parameters, bag, good, tmp_path, caplog):
    (tmp_path / "broken.mcap").write_text("no bag")
    shutil.copytree(good, tmp_path / "expected/drive")
    files = ["--json", tmp_path / "v.json", "--junit", tmp_path / "v.xml", "--expect", tmp_path / "expected"]
    assert command(parameters, tmp_path / "broken.mcap", bag, "-o", tmp_path / "out", "--workers", 0, *files) == 1
    assert caplog.text.count("Reading GR00T") == caplog.text.count("Reading the planner") == 1
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["drive"]
    assert [each["passed"] for each in json.loads((tmp_path / "v.json").read_text())["bags"]] == [False, True]
    suites = ElementTree.parse(tmp_path / "v.xml").getroot()
    assert [(len(suite) > 1, suite.get("failures")) for suite in suites] == [(False, "1"), (True, "0")]


@pytest.mark.parametrize(
    ("settings", "error"),
    [({"tolerances": {"griper": 1}}, "Did you mean 'gripper'"), ({"start": 2, "end": 1}, "end after start")],
)
def test_wrong_settings_are_refused(parameters, settings, error):
    with pytest.raises(ConfigError, match=error):
        Replayer(parameters, **settings)
