"""The whole town from above."""

from __future__ import annotations

from functools import cache

import numpy as np

from tt_policy_nodes.demo.world import PICTURE_SIZE
from tt_policy_nodes.driving import town
from tt_policy_nodes.planner.scene.lights import Lamp, light_for
from tt_policy_nodes.scoring.birds_eye import BirdsEye, Moment
from tt_policy_nodes.scoring.road import RoadRules

_VIEW = np.array([-23.0, -2.0]), 3.3  # its centre in metres; pixels a metre


def draw(course: town.Course, light: int, ego: np.ndarray, other: np.ndarray, plan: np.ndarray | None) -> np.ndarray:
    """`ego` and `other` are outlines, and `plan` is points in the map."""
    lights = {town.LIGHT: light_for([Lamp(light, 1, 1.0)], "")}
    return _town(course).draw(Moment(ego, [other], plan, lights), PICTURE_SIZE, _VIEW)


@cache
def _town(course: town.Course) -> BirdsEye:
    goal = course.poses([course.goal] * 2, [town.LANE_WIDTH / 2, -town.LANE_WIDTH / 2])[:, :2]
    return BirdsEye(RoadRules(town.lanelet_map()), [lane.id for lane in course.lanes], goal)
