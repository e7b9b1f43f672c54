"""Where Autoware connects the planner. launch/diffusion_planner.launch.xml has the same defaults."""

_NODE = "/planning/trajectory_generator/neural_network_based_planner/diffusion_planner_node"

AUTOWARE_TOPICS = {
    "~/input/odometry": "/localization/kinematic_state",
    "~/input/acceleration": "/localization/acceleration",
    "~/input/tracked_objects": "/perception/object_recognition/tracking/objects",
    "~/input/traffic_signals": "/perception/traffic_light_recognition/traffic_signals",
    "~/input/turn_indicators": "/vehicle/status/turn_indicators_status",
    "~/input/route": "/planning/mission_planning/route",
    "~/input/vector_map": "/map/vector_map",
    "~/output/trajectory": f"{_NODE}/output/trajectory",
    "~/output/trajectories": "/planning/generator/diffusion_planner/candidate_trajectories",
    "~/output/predicted_objects": f"{_NODE}/output/predicted_objects",
    "~/output/turn_indicators": "/planning/turn_indicators_cmd",
    "~/output/debug/traffic_signal": "/planning/scenario_planning/lane_driving/behavior_planning/debug/traffic_signal",
}
