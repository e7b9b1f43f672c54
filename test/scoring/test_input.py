"""Bags and limits as users bring them."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest

from support import autoware as aw
from support.bags import cut, write_bag
from support.paths import oracle
from support.recorded_drive import START, cruising, messages, record
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.codec import SECOND, header
from tt_policy_nodes.nodes.planner.topics import AUTOWARE_TOPICS
from tt_policy_nodes.scoring import score
from tt_policy_nodes.scoring.limits import read_limits
from tt_policy_nodes.scoring.measures import OPEN_LOOP

ODOMETRY, PLANS = AUTOWARE_TOPICS["~/input/odometry"], AUTOWARE_TOPICS["~/output/trajectory"]


def limits_in(folder, text):
    (folder / "limits.yaml").write_bytes(text.encode("utf-8-sig"))
    return read_limits(folder / "limits.yaml", OPEN_LOOP)


def test_a_limit_file_is_read_as_people_type_it(tmp_path):
    text = "ADE_3s: '0.5'\r\nMoving:\r\n  fde_8s_p95: 4\r\nyaw_rate: None\r\njerk: .inf\r\n"
    assert limits_in(tmp_path, text) == {"ade_3s": 0.5, "moving.fde_8s_p95": 4, "yaw_rate": None, "jerk": None}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("colisions: 0", "no measure 'colisions'. Did you mean 'collisions'"),
        ("ade_4s: 1", "no measure 'ade_4s'"),
        ("stuck: 5", "no measure 'stuck'"),
        ("clearance: 0,5", "clearance is '0,5'. It must be a number"),
        ("clearance: 50 cm", "clearance is '50 cm'.* in m without the unit"),
        ("clearance:", "clearance is empty"),
        ("clearance: true", "clearance is True"),
        ("jerk: -1", "jerk is -1"),
        ("jerk: .nan", "jerk is nan"),
        ("miss_rate_3s: 5", "miss_rate_3s is 5. It must be a share from 0 to 1"),
        ("jerk: 1\nJerk: 2", "'jerk' is given twice"),
        ("- jerk", "must hold names and limits"),
    ],
)
def test_a_wrong_limit_is_refused_by_its_key(tmp_path, text, words):
    with pytest.raises(ConfigError, match=words):
        limits_in(tmp_path, text)


def test_limits_are_set_lifted_and_never_passed_for_want_of_data(scored):
    limits = {"ade_3s": 1, "off_road": None, "road_border": 3}
    assert scored(plan=lambda now: cruising(y=1.5), settings={"limits": limits}).failures == ["road_border", "ade_3s"]
    result = scored(settings={"map_path": None, "limits": {"clearance": 1}})
    assert result.failures == ["clearance"] and "Give one with --map" in result.measures["off_road"].detail


def test_the_map_comes_from_the_bag_unless_one_is_named(tmp_path, road):
    vector_map = AUTOWARE_TOPICS["~/input/vector_map"], START, aw.map_message(oracle("planner/map.bin").read_bytes())
    bag = write_bag(tmp_path / "bag", [vector_map, *messages(seconds=4)])
    assert "off_road" in score(bag).failures and score(bag, map_path=road)


def test_topics_are_found_by_name_then_by_type_and_a_choice_is_never_guessed(tmp_path):
    def with_second(topic, first, second):
        rows = [(first if name == topic else name, *rest) for name, *rest in messages(seconds=4)]
        rows += [(second, *rest) for name, *rest in messages(cruising(y=1), seconds=4) if name == topic]
        return write_bag(tmp_path / f"bag{len(list(tmp_path.iterdir()))}", sorted(rows, key=lambda row: row[1]))

    assert score(with_second(ODOMETRY, ODOMETRY, "/gnss"))["fde_1s"] == 0
    assert score(with_second(PLANS, "/car/diffusion_planner_node/output/trajectory", "/other"))["fde_1s"] == 0
    bag = with_second(ODOMETRY, "/ekf", "/gnss")
    assert "on /ekf and /gnss. Choose one with --ros-args -r" in str(score(bag))
    assert score(bag, ros_args=["-r", "~/input/odometry:=/gnss"])["fde_1s"] == 1
    assert "is remapped to /gps" in str(score(bag, ros_args=["-r", "~/input/odometry:=/gps"]))
    bag = with_second(PLANS, "/a", "/b")
    assert "Choose one with --topic" in str(score(bag)) and score(bag, topic="b")["fde_1s"] == 1


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (lambda: (row for row in messages(seconds=4) if row[0] != PLANS), "name a model with --params-file"),
        (lambda: (row for row in messages(seconds=4) if row[0] != ODOMETRY), "has no odometry"),
        (lambda: messages(seconds=2), "after the warm-up of 3 s"),
        (lambda: messages(seconds=4, ahead=np.zeros(5)), "no points whose time_from_start rises"),
        (lambda: messages(seconds=5, plan=lambda now: cruising(math.nan if now == 4 else 5)), "1 messages .* finite"),
        (lambda: messages(seconds=4, objects=lambda now: [aw.tracked(1, aw.at(math.inf, 0))]), "object's pose is not"),
        (
            lambda: [*messages(seconds=4), *((a, b + 5 * SECOND, c) for a, b, c in messages(seconds=4))],
            "go back after 4",
        ),
        (
            lambda: (
                (a, b, replace(c, header=header(b, "odom")) if a == ODOMETRY else c) for a, b, c in messages(seconds=4)
            ),
            "the odometry in 'odom', the plans in 'map'",
        ),
    ],
)
def test_a_bag_that_cannot_be_judged_fails_with_the_cause(tmp_path, rows, words):
    result = score(write_bag(tmp_path / "bag", rows()))
    assert not result and re.search(words, " ".join(result.problems)), result


def test_a_bag_that_is_cut_off_is_scored_as_far_as_it_goes_and_fails(tmp_path):
    result = score(cut(record(tmp_path / "bag"), 0.7))
    assert not result and "cut off" in result.problems[0] and result["fde_3s"] == pytest.approx(0)


def test_a_stretch_without_recorded_objects_is_named(tmp_path):
    rows = messages(seconds=9.5, objects=lambda now: [])
    result = score(
        write_bag(tmp_path / "bag", (it for it in rows if "objects" not in it[0] or it[1] < START + 5 * SECOND))
    )
    assert "No objects were recorded for 50% of the drive" in str(result)
