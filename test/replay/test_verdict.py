"""Whatever a controller could act on is compared."""

import copy
import math
import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from support.bags import read_bag, simulated, write_bag
from support.changes import BagInMemory, changes, record_of
from support.host import START
from support.policy import ARM, ScriptedPolicy, embodiment, joint_state, key, picture, robot_with, urdf, wave
from tt_policy_nodes.messages.codec import SECOND, header, make, stamp
from tt_policy_nodes.messages.endpoints import Endpoint, Qos
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.policy import node as policy_node
from tt_policy_nodes.replay import Replayer, Result, replay
from tt_policy_nodes.replay.compare import tolerances_for
from tt_policy_nodes.replay.result import as_junit
from tt_policy_nodes.replay.verdict import Judge

FOR_THE_EYE = re.compile("/diagnostics|/markers|/model_image/|/debug/")
COMMAND_NOTHING = re.compile("sequence|inference_time|instruction")  # fields of a chunk
ACTIONS = {
    "arm": {"trajectory_topic": "/arm"},
    "finger": {"command_topic": "/hand", "joints": "finger"},
    "wheel": {"command_topic": "/hand", "joints": "wheel", "kind": "joint_velocities"},
    "base": {"twist_topic": "/cmd_vel", "twist": "linear_x"},
    "head": {"twist_topic": "/head", "twist": "angular_z", "stamped": True, "frame": "neck"},
    "tool": {"pose_topic": "/target"},
    "left": {"gripper_action": "/left", "joints": "left", "max_effort": 20},
    "right": {"gripper_action": "/right", "joints": "right", "max_effort": 20},
}
TOOL = {"topic": "/tool", "pose": "xyz_rotvec", "frame": "base"}
PLANNER = {"batch_size": 2, "temperature": [0.0, 0.5], "model.multi_step_model.dpm_solver_steps": 2}
PLANNER |= {"planning_factor.enable_stop": True, "planning_factor.stop_velocity_threshold": 1000.0}


def run_and_keep(replayer, bag):
    """A run's signals and output, and a copy of that to change."""
    drawn = SimpleNamespace(signals=[], add=lambda *_: None)
    drawn.draw = lambda result, signals, *_: drawn.signals.extend(*signals.values())
    result = replayer.run(bag, bag.with_name("good"), report=drawn)
    assert result, result
    return SimpleNamespace(bag=bag, good=bag.with_name("good"), signals=drawn.signals, ours=BagInMemory(result.output))


def arm_inputs():
    """The camera fails for a while, so the robot is held and goes on."""
    yield "/robot_description", START, urdf(dict.fromkeys(ARM, (-3, 3, 5)))
    for step in range(24):
        time = START + step * SECOND // 30
        joints = dict.fromkeys([*ARM, "finger", "wheel", "left", "right"], 0.0)
        yield "/joint_states", time, joint_state(time, joints, velocity=np.zeros(len(joints)))
        yield "/tool", time, make("geometry_msgs/msg/PoseStamped", header=header(time, "base"))
        if not 8 < step < 17:
            yield "/front", time, picture(time, step)


def arm_replayer(folder, actions=ACTIONS, dry_run=False, **settings):
    robot = robot_with(actions=actions, state={"tool": TOOL}, max_age=0.15)
    (folder / "robot.yaml").write_text(yaml.safe_dump(robot, sort_keys=False))
    values = {"robot": folder / "robot.yaml", "instruction": "wave", "backend": "torch", "command_rate": 30}
    return Replayer([], ros_args=arguments(**values, dry_run=dry_run), nodes=["policy"], **settings)


def arguments(**values):
    return [word for name, value in values.items() for word in ("-p", f"{name}:={value}")]


@pytest.fixture(scope="module")
def scripted():
    """A policy with a group for every route. The right gripper's server takes ParallelGripperCommand."""
    keys = {name: key(6, pose_format="xyz_rotvec") if name == "tool" else key(1, 0, 1) for name in [*ACTIONS][1:]}

    def script(seconds, call):
        ramp = 0.1 + 0.5 * seconds[:, None]
        return {**wave(seconds), **{name: ramp.repeat(each.width, axis=1) for name, each in keys.items()}}

    policy = ScriptedPolicy(embodiment({"tool": key(6)}, keys), script, lambda: 0.2 * len(policy.calls))
    policy.reset = lambda seed: policy.calls.clear()
    parallel = [Endpoint("control_msgs/action/ParallelGripperCommand_FeedbackMessage", Qos())]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(policy_node, "_load_policy", lambda *_: policy)
        offered = LockstepHost.publishers_of
        patch.setattr(
            LockstepHost, "publishers_of", lambda host, it: parallel if "/right/" in it else offered(host, it)
        )
        yield


@pytest.fixture(scope="module")
def arm(scripted, tmp_path_factory):
    folder = tmp_path_factory.mktemp("arm")
    with arm_replayer(folder) as replayer:
        return run_and_keep(replayer, write_bag(folder / "bag", arm_inputs()))


@pytest.fixture(scope="module")
def planner(demo_files):
    with Replayer(demo_files / "parameters.yaml", ros_args=arguments(**PLANNER), nodes=["planner"]) as replayer:
        yield replayer


@pytest.fixture(scope="module")
def car(planner, tmp_path_factory):
    return run_and_keep(planner, write_bag(tmp_path_factory.mktemp("car") / "bag", simulated(0.21, (16, 16))))


def judged(run, topic, records, tolerances=None):
    """The verdict on one topic, against a bag that has these records there."""
    theirs = copy.copy(run.ours)
    theirs.by_topic = {**run.ours.by_topic, topic: records}
    others = {each.setting for each in run.signals} - {each.setting for each in run.signals if each.topic == topic}
    limits = tolerances_for(tolerances, run.signals) | dict.fromkeys(others, math.inf)
    signals = [each for each in run.signals if each.topic == topic or each is run.signals[0]]
    result, named = Result("bag"), tolerances if isinstance(tolerances, dict) else ()
    Judge(run.ours, theirs, limits, math.inf, START, run.ours.end, False, True, named).judge(signals, result)
    return result


def command_topics(run):
    return [topic for topic in run.ours.topics if not FOR_THE_EYE.search(topic)]


def test_every_route_has_commands_and_the_arm_is_held(arm):
    output = read_bag(arm.good)
    goals = {name: output[f"/{name}/_action/goal"][0][1] for name in ("left", "right")}
    assert {"/arm", "/hand", "/cmd_vel", "/head", "/target", "/groot_policy/state"} <= output.keys()
    assert [(goal.name, goal.effort.tolist()) for goal in goals.values()] == [([], [20]), (["right"], [20])]
    assert [len(message.points) == 1 for _, message in output["/arm"]].count(True) >= 2  # midway, and at the end


@pytest.mark.parametrize("node", ["arm", "car"])
def test_a_change_to_any_field_of_any_command_topic_fails(node, request):
    run, unseen, tried = request.getfixturevalue(node), [], 0
    for topic in command_topics(run):
        records = run.ours.by_topic[topic]
        assert judged(run, topic, records).verdict == "PASS", topic
        holds = [
            index for index, record in enumerate(records) if len(getattr(record.message.decode(), "points", "")) == 1
        ]
        for index in {len(records) // 2, *holds[:1]}:
            for field, message in changes(records[index].message.decode()):
                changed = [*records[:index], record_of(topic, records[index].time, message), *records[index + 1 :]]
                tried += 1
                if not COMMAND_NOTHING.match(field) and judged(run, topic, changed):
                    unseen.append(f"{topic}[{index}] {field}")
    assert not unseen and tried > 100


@pytest.mark.parametrize("node", ["arm", "car"])
def test_a_message_too_few_or_too_many_fails(node, request):
    run = request.getfixturevalue(node)
    for topic in command_topics(run):
        records = run.ours.by_topic[topic]
        assert not judged(run, topic, records[:-1]), topic
        assert not judged(run, topic, [*records, records[-1]]), topic


def test_a_goal_or_a_hold_that_comes_later_fails(arm):
    for topic in ("/left/_action/goal", "/arm", "/groot_policy/state"):
        *earlier, last = arm.ours.by_topic[topic]
        assert not judged(arm, topic, [*earlier, last._replace(time=last.time + 10**7)]), topic


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"base": {**ACTIONS["base"], "twist_topic": "/other"}}, "has commands on /cmd_vel"),
        ({"base": {**ACTIONS["base"], "stamped": True}}, "/cmd_vel carries geometry_msgs/msg/TwistStamped"),
        ({"left": {**ACTIONS["left"], "max_effort": 5}}, "the effort is [5.0] in place of [20.0]"),
    ],
)
def test_a_changed_route_fails(arm, tmp_path, changed, cause):
    with arm_replayer(tmp_path, ACTIONS | changed) as replayer:
        result = replayer.run(arm.bag, expect=arm.good)
    assert not result and cause in str(result)


def test_commands_fail_against_a_replay_that_sent_none(arm, tmp_path):
    with arm_replayer(tmp_path, dry_run=True) as replayer:
        assert replayer.run(arm.bag, tmp_path / "dry")
    with arm_replayer(tmp_path) as replayer:
        assert "FAIL arm commands: " in str(replayer.run(arm.bag, expect=tmp_path / "dry"))


def test_the_start_of_a_run_passes_against_all_of_it(arm, tmp_path):
    with arm_replayer(tmp_path, end=0.25) as replayer:
        assert replayer.run(arm.bag, expect=arm.good).verdict == "PASS"


def test_units_come_from_the_urdf_and_the_kind_of_group(arm):
    units = {signal.name: signal.unit for signal in arm.signals}
    wanted = {"arm": "rad", "arm.velocity commands": "rad/s", "base": "m/s", "head": "rad/s", "finger": "rad or m"}
    assert wanted.items() <= units.items()


@pytest.mark.parametrize(
    ("values", "failing"),
    [
        ({"velocity_smoothing_window": 4}, {"speed", "acceleration", "candidates.speed", "candidates.acceleration"}),
        ({"temperature": [0.0, 1.0]}, {"candidates"}),
        ({"batch_size": 1}, {"candidates"}),
    ],
)
def test_a_setting_that_leaves_the_first_path_as_it_was_still_fails(demo_files, car, values, failing):
    settings = {"ros_args": arguments(**PLANNER | values), "nodes": ["planner"]}
    result = replay(car.bag, demo_files / "parameters.yaml", expect=car.good, **settings)
    failed = {check.name for check in result.checks if not check.passed}
    assert failed >= failing and "trajectory" not in failed


def test_a_bare_tolerance_loosens_neither_counts_nor_ids(car):
    for name, field, words in [
        ("trajectories", "candidate_trajectories shorter", "the number of candidates is 2 in place of 1"),
        ("predicted_objects", "objects[0].object_id.uuid[0]", "the list of objects"),
    ]:
        (topic,) = (topic for topic in car.ours.topics if topic.endswith(f"/output/{name}"))
        records = [record_of(*it[:2], dict(changes(it.message.decode()))[field]) for it in car.ours.by_topic[topic]]
        assert words in str(result := judged(car, topic, records, 1e6)) and not result


@pytest.mark.parametrize(
    ("aside", "tolerances", "passes"),
    [
        (0.1, {"trajectory": 0.5}, True),
        (0, {"trajectory": 0.5}, False),
        (0.1, {"trajectory": 0.5, "speed": 0.1}, False),
    ],
)
def test_a_speed_may_differ_by_what_an_allowed_change_of_path_explains(car, aside, tolerances, passes):
    first, *rest = car.ours.by_topic[topic := car.signals[0].topic]
    point = (message := first.message.decode()).points[5]
    point.pose.position.y += aside
    point.longitudinal_velocity_mps += 0.5
    assert bool(judged(car, topic, [record_of(topic, first.time, message), *rest], tolerances)) == passes


def test_a_newer_candidates_turn_command_is_compared(car):
    (signal,) = (each for each in car.signals if each.name == "candidates")
    message = car.ours.by_topic[signal.topic][0].message.decode()

    def with_turn(command):
        turn = SimpleNamespace(stamp=stamp(START), command=command)
        newer = [SimpleNamespace(**vars(each), turn_indicators_command=turn) for each in message.candidate_trajectories]
        return signal.layout(replace(message, candidate_trajectories=newer))

    assert with_turn(2) == with_turn(2) != with_turn(3)


def test_candidates_alone_will_do_and_what_is_lacking_is_named(planner, car, tmp_path):
    (topic,) = (topic for topic in car.ours.topics if topic.endswith("/trajectories"))
    elsewhere = [("/planning/generator/trajectories", *each) for each in read_bag(car.good)[topic]]
    result = planner.run(car.bag, expect=write_bag(tmp_path / "expected", elsewhere))
    assert result.verdict == "PASS" and {check.name.split(".")[0] for check in result.checks} == {"candidates"}
    assert topic.replace("trajectories", "trajectory") in result.not_compared
    assert "not compared" in str(result) and "<skipped" in as_junit([result])


def test_a_tolerance_reaches_what_follows_from_it(arm, car):
    limits = tolerances_for({"arm": 0.1, "left": 0.2, "trajectory": 0.5, "speed": 2}, arm.signals + car.signals)
    wanted = {"arm.velocity": 3, "left.goals": 0.2, "candidates": 0.5, "candidates.speed": 2, "heading": 1e-3}
    assert {name: limits[name] for name in wanted} == pytest.approx(wanted)
    left = tolerances_for({"trajectory": math.inf}, car.signals)
    assert [name for name, limit in left.items() if limit < math.inf] == ["turn_indicators"]
