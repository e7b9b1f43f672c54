"""From messages to tensors, against the output of TIER IV's own converter."""

import json

import numpy as np
import pytest

from support import autoware as aw
from support.paths import oracle


@pytest.mark.parametrize("source", ["message", "file"])
def test_the_map_case_gives_upstreams_tensors(tmp_path, source):
    case = json.loads(oracle("planner/map_scene.json").read_text())
    path = str(oracle("planner/map.osm")) if source == "file" else None
    # The converter reads the file without Autoware's map loader, and so keeps its drawn centre lines.
    given = {"map_path": path, "map_use_waypoints": False, "ignore_unknown_neighbors": True}
    drive = aw.Drive(tmp_path, {**given, "wheel_base": case["wheel_base"]})
    if source == "message":
        drive.send("vector_map", aw.map_message(oracle("planner/map.bin").read_bytes()))
    drive.send("route", aw.route(case["route"], case["goal_pose"]))

    for frame in case["frames"]:
        time = drive.next_time
        drive.objects = [
            aw.tracked(item["id"], item["pose"], item["twist_linear"], item["classification"], item["dimensions"])
            for item in frame["objects"]
        ]
        drive.tick(
            odometry=aw.odometry(time, frame["ego_pose"], case["twist_linear"], case["yaw_rate"]),
            acceleration=aw.acceleration(time, *case["acceleration"]),
            traffic_signals=aw.lights(time, case["traffic_lights"]),
        )

    expected = np.load(oracle("planner/map_tensors.npz"))
    assert {"lanes", "route_lanes", "polygons", "line_strings", "neighbor_agents_past"} <= set(expected)
    for name in expected:
        np.testing.assert_allclose(drive.scene[name], expected[name][0], rtol=0, atol=1e-4, err_msg=name)
    assert drive.status.text == "OK"
