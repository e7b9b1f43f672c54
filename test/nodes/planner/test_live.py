"""The node in a process of its own, over DDS."""

import numpy as np
import pytest

from support import autoware as aw
from support.autoware import NODE
from support.host import values_of
from support.paths import shared
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.planner import readers
from tt_policy_nodes.planner import DiffusionPlanner
from tt_policy_nodes.planner.maps.osm import read_osm
from tt_policy_nodes.planner.scene.builder import Ego, SceneBuilder, Vehicle
from tt_policy_nodes.planner.scene.road import Road
from tt_policy_nodes.planner.trajectory import ego_trajectory

PLANNING, PERCEPTION, DEBUG = "autoware_planning_msgs", "autoware_perception_msgs", "autoware_internal_debug_msgs"
SUBSCRIBED = {
    "odometry": "nav_msgs/msg/Odometry",
    "acceleration": "geometry_msgs/msg/AccelWithCovarianceStamped",
    "tracked_objects": f"{PERCEPTION}/msg/TrackedObjects",
    "traffic_signals": f"{PERCEPTION}/msg/TrafficLightGroupArray",
    "turn_indicators": "autoware_vehicle_msgs/msg/TurnIndicatorsReport",
    "route": f"{PLANNING}/msg/LaneletRoute",
    "vector_map": "autoware_map_msgs/msg/LaneletMapBin",
}
PUBLISHED = {
    f"{NODE}/output/trajectory": f"{PLANNING}/msg/Trajectory",
    f"{NODE}/output/trajectories": "autoware_internal_planning_msgs/msg/CandidateTrajectories",
    f"{NODE}/output/predicted_objects": f"{PERCEPTION}/msg/PredictedObjects",
    f"{NODE}/output/turn_indicators": "autoware_vehicle_msgs/msg/TurnIndicatorsCommand",
    f"{NODE}/output/debug/traffic_signal": f"{PERCEPTION}/msg/TrafficLightGroup",
    **{f"{NODE}/debug/{name}_marker": "visualization_msgs/msg/MarkerArray" for name in ("route", "lane", "linestring")},
    f"{NODE}/debug/processing_time_ms": f"{DEBUG}/msg/Float64Stamped",
    f"{NODE}/debug/processing_time_detail_ms": f"{DEBUG}/msg/ProcessingTimeTree",
    f"{NODE}/debug/inference_time_ms": "std_msgs/msg/Float64",
    f"{NODE}/debug/denoising_steps": "std_msgs/msg/Float32MultiArray",
    f"{NODE}/debug/guidance_status": f"{DEBUG}/msg/StringStamped",
    "/planning/planning_factors/diffusion_planner": "autoware_internal_planning_msgs/msg/PlanningFactorArray",
    "/diagnostics": "diagnostic_msgs/msg/DiagnosticArray",
}
# On a loaded machine a message can be late, which is not what these tests are about.
PATIENT = {"odometry_timeout_seconds": 0, "objects_timeout_seconds": 0, "traffic_light_group_msg_timeout_seconds": 1e3}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return aw.write_small_model(tmp_path_factory.mktemp("model"))


def every_parameter(model):
    graphs = [f"multi_step_model.{part}_onnx_model" for part in ("encoder", "decoder", "turn_indicator")]
    unnamed = {f"model.{file}_{form}": "" for file in graphs for form in ("path", "filename")}
    return {
        **unnamed,
        "model.type": "multi_step",
        "model.backend": "tensorrt",
        "model.precision": "fp32",
        "model.use_cuda_graph": False,
        "model.multi_step_model.dpm_solver_steps": 10,
        "model.base_model_directory": model,
        "model.args_path": model / "args.json",
        "model.args_filename": "args.json",
        "model.single_step_model.onnx_model_path": model / "diffusion_planner.onnx",
        "model.single_step_model.onnx_model_filename": "diffusion_planner.onnx",
        "plugins_path": "/plugins.so",
        "build_only": False,
        "planning_frequency_hz": 10.0,
        "batch_size": 1,
        "temperature": [0.0],
        "delay_step": 0,
        "ignore_neighbors": False,
        "ignore_unknown_neighbors": True,
        "traffic_light_group_msg_timeout_seconds": 0.2,
        "line_string_max_step_m": 5.0,
        "use_time_interpolation": False,
        "shift_x": False,
        "object_motion_resampling.enable": True,
        "object_motion_resampling.max_extrapolation_time": 0.5,
        "velocity_smoothing_window": 8,
        "stopping_threshold": 0.3,
        "turn_indicator_keep_offset": -1.25,
        "turn_indicator_hold_duration": 1.0,
        "guidance.start_guidance.reference_distance_m": 10.0,
        "guidance.start_guidance.max_scale": 30.0,
        "guidance.stop_guidance.stop_acceleration_mps2": 1.0,
        "guidance.centerline_guidance.start_time_s": 2.0,
        "planning_factor.enable_stop": True,
        "planning_factor.enable_slowdown": False,
        "planning_factor.stop_velocity_threshold": 0.1,
        "planning_factor.stop_keep_duration_threshold": 1.0,
        "planning_factor.slowdown_accel_threshold": -0.3,
        "debug_params.publish_debug_route": True,
        "debug_params.publish_debug_map": False,
        "debug_params.publish_debug_linestrings": True,
        "wheel_base": 2.7,
        "wheel_tread": 1.6,
        **dict.fromkeys((f"{side}_overhang" for side in ("front", "rear", "left", "right")), 0.5),
    }


def test_every_parameter_topic_and_service_of_autowares_node_is_there(ros, model):
    from rclpy.qos import DurabilityPolicy, ReliabilityPolicy

    node = ros.run("planner", {"backend": "torch", **every_parameter(model)})
    graph = ros.peer.node
    for term in ("start", "stop", "centerline"):
        reply = ros.call(f"{NODE}/service/set_{term}_guidance_enabled", True)
        assert reply == (True, f"{term.capitalize()} guidance enabled")

    def endpoint(find, topic):
        def found():
            return [info for info in find(topic) if info.node_name == NODE[1:]]

        ros.until(found)
        (info,) = found()
        is_latched = info.qos_profile.durability == DurabilityPolicy.TRANSIENT_LOCAL
        return info.topic_type, info.qos_profile.reliability == ReliabilityPolicy.RELIABLE, is_latched

    for name, type_name in SUBSCRIBED.items():
        found = endpoint(graph.get_subscriptions_info_by_topic, f"{NODE}/input/{name}")
        assert found == (type_name, True, name in ("route", "vector_map"))
    for topic, type_name in PUBLISHED.items():
        assert endpoint(graph.get_publishers_info_by_topic, topic) == (type_name, True, False)

    assert ros.set_parameter(NODE, "model.multi_step_model.dpm_solver_steps", 4) == (True, "")
    accepted, reason = ros.set_parameter(NODE, "batch_size", 2)
    assert not accepted and "temperature" in reason
    assert node.stop() == 0
    assert "are unused" in node.output and "ignored" not in node.output


def test_queue_depths_are_autowares(tmp_path):
    """DDS does not tell other processes."""
    host = aw.Drive(tmp_path).world.host
    depths = {each.topic: each.qos.depth for each in (*host.subscriptions, *host.publishers)}
    for topic in (*PUBLISHED, *(f"{NODE}/input/{name}" for name in SUBSCRIBED)):
        assert depths[topic] == (10 if topic.endswith(("_marker", "/traffic_signals", "/diagnostics")) else 1)


def planned_in_python(model, map_path, messages):
    """The trajectory for an instant that has lasted as long as the histories."""
    stamp, pose, (vx, vy, yaw_rate) = readers.read_odometry(messages["odometry"])
    ego = Ego(stamp, pose, (vx, vy), readers.read_acceleration(messages["acceleration"]), yaw_rate)
    scenes = SceneBuilder(Vehicle())
    for _ in range(31):
        scenes.record(ego, readers.read_objects(messages["tracked_objects"], readers.ObjectFilter()).objects)
    groups = messages["traffic_signals"].traffic_light_groups
    lights = {group.traffic_light_group_id: readers.read_lamps(group) for group in groups}
    with DeviceManager("torch") as device:
        planner = DiffusionPlanner.load(model, device)
        device.start()
        scene = scenes.build(planner.config, Road(read_osm(map_path)), readers.read_route(messages["route"]), lights)
        prediction = planner.plan(scene.tensors).prediction
    return ego_trajectory(prediction[0], scene.frame, stop_below=0.3 if vx > 0 else None)


@pytest.mark.parametrize(("name", "neighbors"), [("intersection", "0"), ("latlon_only", "2")])
def test_real_autoware_input_gives_the_trajectory_of_the_python_api(ros, model, name, neighbors):
    map_path, messages_at = shared(f"data/maps/{name}.osm"), aw.snapshot(name)
    node = ros.run(
        "planner", {"backend": "torch", "model.base_model_directory": model, "map_path": map_path, **PATIENT}
    )
    expected = planned_in_python(model, map_path, messages_at(0))
    trajectories = ros.record(f"{NODE}/output/trajectory", autoware.TRAJECTORY)
    lights = ros.peer.publisher(f"{NODE}/input/traffic_signals", autoware.TRAFFIC_LIGHT_GROUP_ARRAY, Qos())
    diagnostics = ros.record("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")

    def send():
        messages = messages_at(ros.now())
        lights.publish(messages.pop("traffic_signals"))
        for topic, message in messages.items():
            ros.send(f"{NODE}/input/{topic}", message, Qos(transient_local=topic == "route"))

    def good():
        return [values_of(array.status[0]) for array in diagnostics if array.status[0].message == "OK"]

    ros.until(lambda: good() and lights.has_subscribers(), repeat=send)  # the node does not wait for the lights
    seen = len(trajectories)
    ros.until(lambda: len(trajectories) > seen + 2, repeat=send)

    counts, points = good()[-1], trajectories[-1].points
    assert int(counts["valid_lane_count"]) > 0 and int(counts["valid_route_count"]) > 0
    assert counts["valid_neighbor_count"] == neighbors
    np.testing.assert_allclose([aw.pose_values(point.pose) for point in points], expected.poses, rtol=0, atol=1e-6)
    np.testing.assert_allclose([point.longitudinal_velocity_mps for point in points], expected.speeds, rtol=1e-6)
    assert node.stop() == 0


def test_a_missing_graph_ends_the_process_with_its_name(ros, model):
    missing = model / "diffusion_planner.onnx"
    paths = {"model.args_path": model / "args.json", "model.single_step_model.onnx_model_path": missing}
    node = ros.run("planner", {"backend": "torch", **paths})
    assert node.wait() != 0
    assert f"{missing} is missing" in node.output and "Traceback" not in node.output
