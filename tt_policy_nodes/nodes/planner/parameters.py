"""The planner node's own parameters. After a change, run scripts/write_parameters.py.

Autoware's keep their names, and the defaults of its 0.52 code rather than of its YAML. Every name in its files
from 0.51 to 0.53 is here: implemented, in UNUSED with the reason, or in UNSUPPORTED.
"""

from dataclasses import fields

from tt_policy_nodes.nodes.parameters import Parameter, Parameters, Settings, setting
from tt_policy_nodes.planner.scene.builder import Vehicle
from tt_policy_nodes.planner.settings import LARGEST_BATCH, MOST_STEPS

# Each ends in `_path` in Autoware 0.52, and in `_filename` later.
ARGS_FILE = "model.args"
SINGLE_GRAPH = "model.single_step_model.onnx_model"
SPLIT_GRAPHS = tuple(f"model.multi_step_model.{part}_onnx_model" for part in ("encoder", "decoder", "turn_indicator"))
STEPS = "model.multi_step_model.dpm_solver_steps"
NAMES_IN_051 = {ARGS_FILE: "args_path", SINGLE_GRAPH: "onnx_model_path"}

_FILES = {
    ARGS_FILE: "the JSON file",
    SINGLE_GRAPH: "the single ONNX graph, or a .pth file",
    **dict(zip(SPLIT_GRAPHS, ("the encoder's graph", "the decoder's graph", "the turn head's graph"), strict=True)),
}


class ModelSettings(Settings, changeable=True):
    type = setting(
        "auto",
        "Which files are read. single_step has 10 solver steps and no guidance. "
        "auto is single_step if a single-step file is named, else multi_step.",
        choices=("auto", "single_step", "multi_step"),
        name="model.type",
    )
    folder = setting("", "The folder or hub name with the files that are not named.", name="model.base_model_directory")
    steps = setting(10, "Solver steps of a multi_step model.", 2, MOST_STEPS, name=STEPS)
    later_revision = setting(False, "A .pth file is from upstream's later revision.", name="model.later_revision")
    batch_size = setting(1, "Candidate trajectories in each plan.", 1, LARGEST_BATCH)


class PlanSettings(Settings, changeable=True):
    planning_frequency_hz = setting(10.0, "Ticks a second. The model was trained at 10.", 0.01, 1000, changeable=False)
    temperature: tuple[float, ...] = setting((0.0,), "Each candidate's starting noise. 0 is deterministic.", -100, 100)
    delay_step = setting(0, "Points of the previous plan from which the solver starts; at most 40 are used.")
    velocity_smoothing_window = setting(8, "Points over which speeds are averaged.", 1, 79)
    stopping_threshold = setting(0.3, "A moving vehicle's trajectory ends where its speed falls below this, in m/s.")
    turn_indicator_keep_offset = setting(-1.25, "Added to the logit for leaving the indicators as they are.")
    turn_indicator_hold_duration = setting(0.0, "Seconds for which a turn decision is repeated.", 0, 1e6)


class InputSettings(Settings, changeable=True):
    map_path = setting("", "A Lanelet2 .osm file, or a folder of them, to use in place of the map topic.")
    map_use_waypoints = setting(
        True, "As use_waypoints of Autoware's map loader: true replaces the centre lines that map_path has drawn."
    )
    odometry_timeout_seconds = setting(0.5, "No plan is made from older odometry. 0 sets no limit.", 0, 1e6)
    objects_timeout_seconds = setting(1.0, "No plan is made from older tracked objects. 0 sets no limit.", 0, 1e6)
    traffic_light_group_msg_timeout_seconds = setting(0.2, "An older traffic light counts as unknown.", low=0)
    ignore_neighbors = setting(False, "Neither wait for tracked objects nor use them.")
    ignore_unknown_neighbors = setting(
        False,
        "If set at all, objects are filtered as in Autoware 0.52, and true leaves out UNKNOWN ones. "
        "Otherwise only road users that are no polygons are used.",
    )
    remap_unsupported_objects_to_pedestrian = setting(False, "Take UNKNOWN and HAZARD objects for pedestrians.")
    use_time_interpolation = setting(False, "Take the ego's history by its stamps, not by ticks.")
    shift_x = setting(False, "Plan for the middle of the vehicle, and shift the result back to base_link.")
    line_string_max_step_m = setting(5.0, "The longest step between the points of a stop line or road border.", 0.01)


class ResamplingSettings(Settings, prefix="object_motion_resampling.", changeable=True):
    enable = setting(False, "Take the objects' histories by their stamps, not by ticks.")
    max_extrapolation_time = setting(0.5, "Seconds that a track is extended by.", 0, 10)


class SnapSettings(Settings, prefix="ego_snap_to_prev_trajectory.", changeable=True):
    enable = setting(False, "Plan from the nearest pose on the previous plan, not from the measured one.")
    max_position_error_m = setting(0.3, "A vehicle farther from that pose is not snapped.", low=0)
    max_yaw_error_deg = setting(5.0, "Nor is one whose heading differs by more.", low=0)
    max_search_segment_count = setting(5, "How many of the previous plan's first segments are searched.", low=1)


class GuidanceSettings(Settings, prefix="guidance.", changeable=True):
    start = setting(False, "Start guidance is on until its service says otherwise.", name="start_guidance.enable")
    stop = setting(False, "Likewise for stop guidance.", name="stop_guidance.enable")
    centerline = setting(False, "Likewise for centre-line guidance.", name="centerline_guidance.enable")
    distance = setting(10.0, "Start guidance stretches to this length.", name="start_guidance.reference_distance_m")
    max_scale = setting(30.0, "Start guidance stretches by at most this factor.", name="start_guidance.max_scale")
    deceleration = setting(1.0, "Stop guidance's deceleration.", low=0, name="stop_guidance.stop_acceleration_mps2")
    start_time = setting(2.0, "Centre-line guidance starts here.", high=1e6, name="centerline_guidance.start_time_s")


class FactorSettings(Settings, prefix="planning_factor."):
    enable_stop = setting(False, "Report a stop in the trajectory.")
    enable_slowdown = setting(False, "Report a slowdown in the trajectory.")
    stop_velocity_threshold = setting(0.1, "A point no faster than this is a stop, in m/s.")
    stop_keep_duration_threshold = setting(1.0, "Seconds that a stop must last.")
    slowdown_accel_threshold = setting(-0.3, "A lower acceleration is a slowdown, in m/s^2.")


class DebugSettings(Settings, prefix="debug_params.", changeable=True):
    publish_debug_route = setting(True, "Publish ~/debug/route_marker.")
    publish_debug_map = setting(False, "Publish ~/debug/lane_marker.")
    publish_debug_linestrings = setting(True, "Publish ~/debug/linestring_marker.")


MODEL = (
    *ModelSettings.PARAMETERS,
    *(Parameter(f"{name}_path", "", f"The path of {what}.", changeable=True) for name, what in _FILES.items()),
    *(Parameter(f"{name}_filename", "", f"The name of {what}.", changeable=True) for name, what in _FILES.items()),
    *(
        Parameter(old, "", f"Autoware 0.51's name for `{new}_path`.", changeable=True)
        for new, old in NAMES_IN_051.items()
    ),
)
VEHICLE = tuple(
    Parameter(size.name, size.default, "The vehicle's measure of this name, in metres.", low=0, high=100)
    for size in fields(Vehicle)
)
UNUSED = (
    Parameter("model.backend", "tensorrt", "No effect: `backend` chooses where the network runs.", changeable=True),
    Parameter("model.precision", "fp32", "No effect: `precision` chooses the number formats.", changeable=True),
    Parameter(
        "model.use_cuda_graph", True, "No effect: a GPU always replays graphs, and a card traces.", changeable=True
    ),
    Parameter("plugins_path", "", "No effect: TensorRT is not used."),
    Parameter("camp.fixed_weight_model_path", "", "No effect without `camp.enabled`."),
)
UNSUPPORTED = (
    Parameter("camp.enabled", False, "Refused if true: candidates are not ranked, and the first is the trajectory."),
    Parameter("use_mppi_optimizer", False, "Refused if true: plans are published as the network gives them."),
)
_GROUPS = (
    PlanSettings,
    InputSettings,
    ResamplingSettings,
    SnapSettings,
    GuidanceSettings,
    FactorSettings,
    DebugSettings,
)
_IMPLEMENTED = (*MODEL, *(parameter for group in _GROUPS for parameter in group.PARAMETERS), *VEHICLE)
PARAMETERS = (*_IMPLEMENTED, *UNUSED, *UNSUPPORTED)


def vehicle_of(parameters: Parameters) -> Vehicle:
    return Vehicle(**{size.name: parameters[size.name] for size in VEHICLE})
