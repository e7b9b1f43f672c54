"""The node's parameters. Autoware's keep their names, and the defaults of its 0.52 code rather than of its YAML."""

from dataclasses import fields
from functools import partial

from tt_policy_nodes.nodes.parameters import Parameter
from tt_policy_nodes.planner.scene.builder import Vehicle
from tt_policy_nodes.planner.settings import LARGEST_BATCH, MOST_STEPS

_live = partial(Parameter, changeable=True)

# Each ends in `_path` in Autoware 0.52, and in `_filename` later.
ARGS_FILE = "model.args"
SINGLE_GRAPH = "model.single_step_model.onnx_model"
SPLIT_GRAPHS = tuple(f"model.multi_step_model.{part}_onnx_model" for part in ("encoder", "decoder", "turn_indicator"))
STEPS = "model.multi_step_model.dpm_solver_steps"

_FILES = {
    ARGS_FILE: "the JSON file",
    SINGLE_GRAPH: "the single ONNX graph, or a .pth file",
    **dict(zip(SPLIT_GRAPHS, ("the encoder's graph", "the decoder's graph", "the turn head's graph"), strict=True)),
}

MODEL = (
    _live(
        "model.type",
        "auto",
        "Which files are read. single_step has 10 solver steps and no guidance. "
        "auto is single_step if a single-step file is named, else multi_step.",
        choices=("auto", "single_step", "multi_step"),
    ),
    _live(
        "model.base_model_directory", "", "The model's folder or hub name. Files that are not named are found in it."
    ),
    *(_live(f"{name}_path", "", f"The path of {what}.") for name, what in _FILES.items()),
    *(_live(f"{name}_filename", "", f"The name of {what}, in the model's folder.") for name, what in _FILES.items()),
    _live(STEPS, 10, "Solver steps of a multi_step model.", low=2, high=MOST_STEPS),
    _live(
        "model.later_revision", False, "A .pth file is from upstream's later revision. ONNX files tell by themselves."
    ),
    _live("batch_size", 1, "Candidate trajectories in each plan.", low=1, high=LARGEST_BATCH),
)

UNUSED = (
    _live("model.backend", "tensorrt", "Unused; see `backend`."),
    _live("model.precision", "fp32", "Unused; see `precision`."),
    _live("model.use_cuda_graph", True, "Unused."),
    Parameter("plugins_path", "", "Unused."),
)

VEHICLE = tuple(
    Parameter(size.name, size.default, "The vehicle's measure of this name, in metres.", low=0, high=100)
    for size in fields(Vehicle)
)

_RUN = (
    Parameter("planning_frequency_hz", 10.0, "Ticks a second. The model was trained at 10.", low=0.01, high=1000),
    _live("temperature", (0.0,), "The scale of the starting noise of each candidate. 0 is deterministic.", -100, 100),
    _live("delay_step", 0, "Points of the previous plan from which the solver starts; at most 40 are used."),
)

_INPUTS = (
    Parameter("map_path", "", "A Lanelet2 .osm file to use in place of the map topic.", changeable=True),
    _live("odometry_timeout_seconds", 0.5, "No plan is made from older odometry. 0 sets no limit.", 0, 1e6),
    _live("objects_timeout_seconds", 1.0, "No plan is made from older tracked objects. 0 sets no limit.", 0, 1e6),
    _live("traffic_light_group_msg_timeout_seconds", 0.2, "An older traffic light counts as unknown.", low=0),
    _live("ignore_neighbors", False, "Neither wait for tracked objects nor use them."),
    _live("ignore_unknown_neighbors", False, "Leave out objects whose most probable label is UNKNOWN."),
    _live("object_motion_resampling.enable", False, "Take the objects' histories by their stamps, not by ticks."),
    _live("object_motion_resampling.max_extrapolation_time", 0.5, "Seconds that a track is extended by.", 0, 10),
    _live("use_time_interpolation", False, "Take the ego's history by its stamps, not by ticks."),
    _live("shift_x", False, "Plan for the middle of the vehicle, and shift the result back to base_link."),
    _live("line_string_max_step_m", 5.0, "The longest step between the points of a stop line or road border.", 0.01),
)

_OUTPUTS = (
    _live("velocity_smoothing_window", 8, "Points over which speeds are averaged.", low=1, high=79),
    _live("stopping_threshold", 0.3, "A moving vehicle's trajectory ends where its speed falls below this, in m/s."),
    _live("turn_indicator_keep_offset", -1.25, "Added to the logit for leaving the indicators as they are."),
    _live("turn_indicator_hold_duration", 0.0, "Seconds for which a turn decision is repeated.", low=0, high=1e6),
    _live("guidance.start_guidance.reference_distance_m", 10.0, "Start guidance stretches a plan to this length."),
    _live("guidance.start_guidance.max_scale", 30.0, "Start guidance stretches a plan by at most this factor."),
    _live("guidance.stop_guidance.stop_acceleration_mps2", 1.0, "The deceleration of stop guidance.", low=0),
    _live("guidance.centerline_guidance.start_time_s", 2.0, "Centre-line guidance acts from this time on.", high=1e6),
    Parameter("planning_factor.enable_stop", False, "Report a stop in the trajectory."),
    Parameter("planning_factor.enable_slowdown", False, "Report a slowdown in the trajectory."),
    Parameter("planning_factor.stop_velocity_threshold", 0.1, "A point no faster than this is a stop, in m/s."),
    Parameter("planning_factor.stop_keep_duration_threshold", 1.0, "Seconds that a stop must last."),
    Parameter("planning_factor.slowdown_accel_threshold", -0.3, "A lower acceleration is a slowdown, in m/s²."),
    _live("debug_params.publish_debug_route", True, "Publish ~/debug/route_marker."),
    _live("debug_params.publish_debug_map", False, "Publish ~/debug/lane_marker."),
    _live("debug_params.publish_debug_linestrings", True, "Publish ~/debug/linestring_marker."),
)

PARAMETERS = (*MODEL, *_RUN, *_INPUTS, *_OUTPUTS, *VEHICLE, *UNUSED)
