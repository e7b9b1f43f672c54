"""diffusion_planner.launch.xml, included as Autoware includes it."""

import sys
from xml.etree import ElementTree

import pytest
import yaml

from support import autoware as aw
from support.host import values_of
from support.paths import ROOT, oracle
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.planner.topics import AUTOWARE_TOPICS

NAMESPACE = "/planning/trajectory_generator/neural_network_based_planner"
INPUTS = ("odometry", "acceleration", "tracked_objects", "traffic_signals", "turn_indicators", "route", "vector_map")
TOPICS = (
    *(f"input_{name}" for name in INPUTS),
    "output_trajectories",
    "output_turn_indicators",
    "debug/output_traffic_signal",
)
PARAMETERS = """
/**:
  ros__parameters:
    plugins_path: $(find-pkg-share autoware_tensorrt_plugins)/plugins/libautoware_tensorrt_plugins.so
    model:
      type: multi_step
      backend: tensorrt
      base_model_directory: $(var data_path)/diffusion_planner/mine
      args_filename: args.json
    backend: torch
    odometry_timeout_seconds: 0.0
    objects_timeout_seconds: 0.0
"""


def including(folder, **arguments):
    arguments = {
        **{name: f"/car/{name}" for name in TOPICS},
        "data_path": folder,
        "python": sys.executable,
        **arguments,
    }
    given = "".join(f'<arg name="{name}" value="{value}"/>' for name, value in arguments.items())
    path = folder / "autoware.launch.xml"
    path.write_text(f"""<launch><group>
      <set_parameter name="wheel_base" value="3.5"/>
      <set_parameter name="wheel_radius" value="0.4"/>
      <push-ros-namespace namespace="{NAMESPACE[1:]}"/>
      <include file="$(find-pkg-share tt_policy_nodes)/launch/diffusion_planner.launch.xml">{given}</include>
    </group></launch>""")
    return path


def parameter(ros, name):
    from rcl_interfaces.srv import GetParameters

    service = f"{NAMESPACE}{aw.NODE}/get_parameters"
    return ros.request(GetParameters, service, GetParameters.Request(names=[name])).values[0].double_value


def test_the_file_takes_autowares_arguments_and_remaps_each_topic():
    launch = ElementTree.parse(ROOT / "launch/diffusion_planner.launch.xml")
    topics = {*TOPICS, "output_trajectory", "output_predicted_objects"}
    others = {"data_path", "diffusion_planner_param_path", "vehicle_info_param_path", "build_only", "policy_params"}
    assert topics | others <= {argument.get("name") for argument in launch.iter("arg")}
    assert {remap.get("to") for remap in launch.iter("remap")} == {f"$(var {name})" for name in topics}
    defaults = {f"$(var {argument.get('name')})": argument.get("default") for argument in launch.iter("arg")}
    inside = {it.get("from"): defaults[it.get("to")].replace("~", NAMESPACE + aw.NODE) for it in launch.iter("remap")}
    assert inside == AUTOWARE_TOPICS


@pytest.mark.ros2_launch
def test_included_under_a_namespace_it_plans_on_the_remapped_topics(ros, ros2_launch, tmp_path):
    aw.write_small_model(tmp_path / "diffusion_planner/mine")
    (tmp_path / "planner.yaml").write_text(PARAMETERS)
    child = ros2_launch(including(tmp_path, diffusion_planner_param_path=tmp_path / "planner.yaml"))
    candidates = ros.record("/car/output_trajectories", autoware.CANDIDATE_TRAJECTORIES)
    turns = ros.record("/car/output_turn_indicators", autoware.TURN_INDICATORS_COMMAND)
    lights = ros.record("/car/debug/output_traffic_signal", autoware.TRAFFIC_LIGHT_GROUP)
    objects = ros.record(f"{NAMESPACE}{aw.NODE}/output/predicted_objects", autoware.PREDICTED_OBJECTS)
    diagnostics = ros.record("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")

    place, latched = aw.at(81230, 49875, z=40), Qos(transient_local=True)
    ros.send("/car/input_vector_map", aw.map_message(oracle("planner/map.bin").read_bytes()), latched)
    ros.send("/car/input_route", aw.route([1073, 1092], place), latched)

    def send():
        ros.send("/car/input_odometry", aw.odometry(ros.now(), place))
        ros.send("/car/input_acceleration", aw.acceleration(ros.now()))
        ros.send("/car/input_tracked_objects", aw.objects(ros.now()))
        ros.send("/car/input_turn_indicators", aw.turn_report(ros.now()))

    def has_route():
        return diagnostics and values_of(diagnostics[-1].status[0]).get("valid_route_count", "0") != "0"

    ros.until(lambda: candidates and turns and lights and objects and has_route(), repeat=send)
    assert len(candidates[-1].candidate_trajectories[0].points) == 80
    assert parameter(ros, "wheel_base") == 3.5
    assert child.stop() == 0 and "finished cleanly" in child.output


@pytest.mark.ros2_launch
def test_policy_params_starts_the_policy_beside_the_planner(ros, ros2_launch, tmp_path, demo_files):
    aw.write_small_model(tmp_path / "diffusion_planner/v5.0")
    sections = yaml.safe_load((demo_files / "parameters.yaml").read_text())
    (policy,) = (section for name, section in sections.items() if name.endswith("groot_policy"))
    (tmp_path / "policy.yaml").write_text(yaml.safe_dump({"groot_policy": policy}))
    (tmp_path / "vehicle.yaml").write_text("/**:\n  ros__parameters:\n    wheel_tread: 1.25\n")
    files = {"policy_params": tmp_path / "policy.yaml", "vehicle_info_param_path": tmp_path / "vehicle.yaml"}
    child = ros2_launch(including(tmp_path, **files))

    ros.until(lambda: child.output.count("Ready on ") == 2)
    wanted = {("groot_policy", "/"), (aw.NODE[1:], NAMESPACE)}
    ros.until(lambda: wanted <= set(ros.peer.node.get_node_names_and_namespaces()))
    assert parameter(ros, "wheel_tread") == 1.25
    assert child.output.count("process started") == 1
    assert child.stop() == 0


@pytest.mark.ros2_launch
def test_build_only_loads_the_model_and_ends(ros2_launch, tmp_path):
    aw.write_small_model(tmp_path / "diffusion_planner/v5.0")
    child = ros2_launch(including(tmp_path, build_only="true"))
    assert child.wait() == 0
    assert "Reading the planner from" in child.output and "finished cleanly" in child.output
