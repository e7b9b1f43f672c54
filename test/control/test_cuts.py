from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support.paths import ROOT
from support.policy import STREAM, TRAJECTORY, Rig, robot_with
from tt_policy_nodes.control.cuts import cut_embodiment, cut_policy
from tt_policy_nodes.control.groups import action_groups
from tt_policy_nodes.control.robot_file import load_robot, parse_robot
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.policy.embodiment import ActionKey, Embodiment, StateKey
from tt_policy_nodes.policy.scales import Range

ARM = {"topic": "/joint_states", "joints": ["a", "b", "c", "d", "e"]}
JAW = {"topic": "/joint_states", "joints": ["jaw"]}
ARRAY = {"topic": "/values", "array": "float64"}


def vectors(state, actions, relative=(), is_vector=True):
    """Column n of each vector has the range n to n + 10."""

    def keys(kind, widths, more):
        made, start = {}, 0
        for name, width in widths.items():
            low = np.arange(start, start := start + width, dtype=float)
            made[name] = kind(width, low, low + 10, scale=Range(low, low + 10, low < 0, True), **more(name))
        return made

    state = keys(StateKey, state, lambda name: {})
    actions = keys(ActionKey, actions, lambda name: {"relative": name in relative, "reference": name})
    return Embodiment("new_embodiment", ("front", "wrist"), (0,), (0,), 4, state, actions, is_vector=is_vector)


FLAT = vectors({"state": 6}, {"action": 6})
SPANNING = vectors({"single_arm": 6}, {"single_arm": 6}, ["single_arm"])
GROUPED = vectors({"single_arm": 5, "gripper": 1}, {"single_arm": 5, "gripper": 1}, ["single_arm"])


def robot(state, actions):
    cameras = {name: {"topic": name, "size": [64, 48]} for name in ("front", "wrist")}
    return parse_robot(
        {"embodiment": "new_embodiment", "fps": 30, "cameras": cameras, "state": state, "actions": actions}
    )


def widths(keys):
    return [(name, key.width) for name, key in keys.items()]


@pytest.mark.parametrize("whole", [FLAT, SPANNING, GROUPED])
def test_the_shipped_file_fits_every_form(whole):
    so101 = load_robot(ROOT / "config/robots/so101.yaml")
    cut = cut_embodiment(so101, whole)
    assert widths(cut.state) == widths(cut.actions) == [("single_arm", 5), ("gripper", 1)]
    assert (cut.state["gripper"].low, cut.actions["gripper"].high) == ([5], [15])
    assert cut_embodiment(so101, cut) is cut
    routes = [(group.name, group.action.route[0]) for group in action_groups(so101, whole)]
    assert routes == [("single_arm", "trajectory_topic"), ("gripper", "command_topic")]


@pytest.mark.parametrize("whole", [FLAT, SPANNING])
def test_the_parts_decode_as_the_whole(whole):
    cut = cut_embodiment(robot({"arm": ARM, "jaw": JAW}, {"arm": None, "jaw": None}), whole)
    now, normalized = np.arange(3.0, 9)[None], np.random.default_rng(0).uniform(-1, 1, (4, 6))
    state, parts = dict.fromkeys(whole.state, now), {"arm": now[:, :5], "jaw": now[:, 5:]}
    assert_array_equal(cut.normalize_state(parts), whole.normalize_state(state))
    assert_array_equal(np.hstack([*cut.decode(normalized, parts).values()]), *whole.decode(normalized, state).values())


def test_a_policy_gets_the_joined_state_and_its_answer_is_cut():
    def act(video, state, instruction, overlap):
        return {"action": np.repeat(state["state"] + overlap, 4, axis=0)}

    file = robot({"jaw": JAW, "arm": ARM}, {"jaw": None, "arm": None})
    policy = cut_policy(file, SimpleNamespace(embodiment=FLAT, act=act))
    actions = policy.act({}, {"arm": np.arange(5)[None], "jaw": np.array([[9]])}, "", overlap=100)
    assert {name: rows[3].tolist() for name, rows in actions.items()} == {
        "jaw": [109],
        "arm": [100, 101, 102, 103, 104],
    }


def test_the_node_sends_each_part_to_its_controller(tmp_path):
    file = robot_with()
    file["state"] = {name: {"topic": "/joint_states", "joints": [name]} for name in ("elbow", "shoulder")}
    file["state"]["elbow"]["scale"] = 2
    file["actions"] = {"elbow": {"command_topic": STREAM}, "shoulder": {"trajectory_topic": TRAJECTORY}}
    whole = replace(vectors({"state": 2}, {"action": 2}), cameras=("front",), rows=16)
    rig = Rig(tmp_path, file, whole, lambda seconds, call: {"action": np.tile([0.6, 1.1], (16, 1))})
    rig.positions.update(elbow=0.25, shoulder=1.0)
    rig.run(1)
    assert rig.policy.calls[0].state["state"].tolist() == [[0.5, 1.0]]
    trajectory = rig.world.output[TRAJECTORY][-1][1]
    assert rig.stream()[1][-1] == pytest.approx([0.3], abs=1e-3)  # both are still easing in
    assert list(trajectory.points[-1].positions) == pytest.approx([1.1], abs=1e-3)
    assert list(trajectory.joint_names) == ["shoulder"]


def test_a_checkpoints_own_keys_need_no_order():
    assert cut_embodiment(robot({"gripper": JAW, "single_arm": ARM}, {"gripper": None}), GROUPED) is GROUPED


def test_one_part_of_untold_width_takes_the_rest():
    file = robot(
        {"arm": ARM, "forces": ARRAY, "jaw": JAW}, {"arm": None, "base": None, "hand": {"gripper_action": "g"}}
    )
    cut = cut_embodiment(file, vectors({"state": 9}, {"action": 8}))
    assert widths(cut.state) == [("arm", 5), ("forces", 3), ("jaw", 1)]
    assert widths(cut.actions) == [("arm", 5), ("base", 2), ("hand", 1)]


def test_a_file_without_actions():
    file = robot({"single_arm": ARM, "gripper": JAW}, None)
    assert [(group.name, group.kind) for group in action_groups(file, FLAT)] == [("action", "other")]
    assert [group.columns[-1] for group in action_groups(file, SPANNING)] == ["e", "jaw"]


@pytest.mark.parametrize(
    ("whole", "state", "actions", "message"),
    [
        (FLAT, {"arm": ARM}, {}, r"state has 5 column\(s\) in arm \(5\), and the checkpoint has 6"),
        (FLAT, {"arm": ARM, "jaw": JAW}, {"arm": None}, "actions has 5 .* also one that has no controller"),
        (SPANNING, {"single_arm": ARM, "jaw": JAW}, {"single_arm": None}, "actions has 5"),
        (FLAT, {"arm": ARM, "jaw": JAW, "more": ARRAY}, {}, "state has 7"),
        (FLAT, {"one": ARRAY, "two": ARRAY}, {}, "does not tell how wide one and two are"),
        (FLAT, {"arm": ARM, "jaw": JAW}, {"jaw": None, "arm": None}, "order arm, jaw, and actions jaw, arm"),
        (
            SPANNING,
            {"arm": ARM, "jaw": JAW},
            {"hand": {"joints": ["jaw"]}, "body": {"joints": ARM["joints"]}},
            "has jaw where the checkpoint adds column 0",
        ),
        (GROUPED, {"gripper": JAW, "arm": ARM}, {}, "state.gripper takes the columns 0 to 0"),
        (GROUPED, {"jaw": JAW, "arm": ARM}, {}, "state.arm takes the columns 1 to 5"),
        (vectors({"all": 6}, {"all": 6}, is_vector=False), {"arm": ARM, "jaw": JAW}, {}, "state.arm is not a key"),
    ],
)
def test_a_cut_that_does_not_fit_is_refused(whole, state, actions, message):
    with pytest.raises(ConfigError, match=message):
        action_groups(robot(state, actions), whole)
