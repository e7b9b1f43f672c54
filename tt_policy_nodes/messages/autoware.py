"""Autoware's message types, for machines that lack its compiled packages.

The names and types of the fields, in wire order, are those of autoware_msgs 1.12.0 and autoware_internal_msgs 1.12.1.
"""

TRAJECTORY = "autoware_planning_msgs/msg/Trajectory"
LANELET_ROUTE = "autoware_planning_msgs/msg/LaneletRoute"
LANELET_MAP_BIN = "autoware_map_msgs/msg/LaneletMapBin"
TRACKED_OBJECTS = "autoware_perception_msgs/msg/TrackedObjects"
PREDICTED_OBJECTS = "autoware_perception_msgs/msg/PredictedObjects"
TRAFFIC_LIGHT_GROUP = "autoware_perception_msgs/msg/TrafficLightGroup"
TRAFFIC_LIGHT_GROUP_ARRAY = "autoware_perception_msgs/msg/TrafficLightGroupArray"
TURN_INDICATORS_REPORT = "autoware_vehicle_msgs/msg/TurnIndicatorsReport"
TURN_INDICATORS_COMMAND = "autoware_vehicle_msgs/msg/TurnIndicatorsCommand"
CANDIDATE_TRAJECTORIES = "autoware_internal_planning_msgs/msg/CandidateTrajectories"
PLANNING_FACTOR_ARRAY = "autoware_internal_planning_msgs/msg/PlanningFactorArray"
FLOAT64_STAMPED = "autoware_internal_debug_msgs/msg/Float64Stamped"
STRING_STAMPED = "autoware_internal_debug_msgs/msg/StringStamped"
PROCESSING_TIME_TREE = "autoware_internal_debug_msgs/msg/ProcessingTimeTree"

_HEADER = "std_msgs/Header header"
_STAMP = "builtin_interfaces/Time stamp"
_UUID = "unique_identifier_msgs/UUID"

_FIELDS = {
    "autoware_planning_msgs": {
        "Trajectory": f"{_HEADER}, TrajectoryPoint[] points",
        "TrajectoryPoint": "builtin_interfaces/Duration time_from_start, geometry_msgs/Pose pose, "
        "float32 longitudinal_velocity_mps, float32 lateral_velocity_mps, float32 acceleration_mps2, "
        "float32 heading_rate_rps, float32 front_wheel_angle_rad, float32 rear_wheel_angle_rad",
        "LaneletRoute": f"{_HEADER}, geometry_msgs/Pose start_pose, geometry_msgs/Pose goal_pose, "
        f"LaneletSegment[] segments, {_UUID} uuid, bool allow_modification",
        "LaneletSegment": "LaneletPrimitive preferred_primitive, LaneletPrimitive[] primitives",
        "LaneletPrimitive": "int64 id, string primitive_type",
    },
    "autoware_map_msgs": {
        "LaneletMapBin": f"{_HEADER}, string version_map_format, string version_map, string name_map, uint8[] data",
    },
    "autoware_perception_msgs": {
        "TrackedObjects": f"{_HEADER}, TrackedObject[] objects",
        "TrackedObject": f"{_UUID} object_id, float32 existence_probability, ObjectClassification[] classification, "
        "TrackedObjectKinematics kinematics, Shape shape",
        "TrackedObjectKinematics": "geometry_msgs/PoseWithCovariance pose_with_covariance, "
        "geometry_msgs/TwistWithCovariance twist_with_covariance, "
        "geometry_msgs/AccelWithCovariance acceleration_with_covariance, "
        "uint8 orientation_availability, bool is_stationary",
        "PredictedObjects": f"{_HEADER}, PredictedObject[] objects",
        "PredictedObject": f"{_UUID} object_id, float32 existence_probability, ObjectClassification[] classification, "
        "PredictedObjectKinematics kinematics, Shape shape",
        "PredictedObjectKinematics": "geometry_msgs/PoseWithCovariance initial_pose_with_covariance, "
        "geometry_msgs/TwistWithCovariance initial_twist_with_covariance, "
        "geometry_msgs/AccelWithCovariance initial_acceleration_with_covariance, PredictedPath[] predicted_paths",
        "PredictedPath": "geometry_msgs/Pose[] path, builtin_interfaces/Duration time_step, float32 confidence",
        "ObjectClassification": "uint8 label, float32 probability",
        "Shape": "uint8 type, geometry_msgs/Polygon footprint, geometry_msgs/Vector3 dimensions",
        "TrafficLightGroupArray": f"{_STAMP}, TrafficLightGroup[] traffic_light_groups",
        "TrafficLightGroup": "int64 traffic_light_group_id, TrafficLightElement[] elements, "
        "PredictedTrafficLightState[] predictions",
        "PredictedTrafficLightState": "builtin_interfaces/Time predicted_stamp, "
        "TrafficLightElement[] simultaneous_elements, float32 reliability, string information_source",
        "TrafficLightElement": "uint8 color, uint8 shape, uint8 status, float32 confidence",
    },
    "autoware_vehicle_msgs": {
        "TurnIndicatorsReport": f"{_STAMP}, uint8 report",
        "TurnIndicatorsCommand": f"{_STAMP}, uint8 command",
    },
    "autoware_internal_planning_msgs": {
        "CandidateTrajectories": "CandidateTrajectory[] candidate_trajectories, GeneratorInfo[] generator_info",
        "CandidateTrajectory": f"{_HEADER}, {_UUID} generator_id, autoware_planning_msgs/TrajectoryPoint[] points",
        "GeneratorInfo": f"{_UUID} generator_id, std_msgs/String generator_name",
        "PlanningFactorArray": f"{_HEADER}, PlanningFactor[] factors",
        "PlanningFactor": "string module, bool is_driving_forward, ControlPoint[] control_points, uint16 behavior, "
        "string detail, SafetyFactorArray safety_factors",
        "ControlPoint": "geometry_msgs/Pose pose, float32 velocity, float32 shift_length, float32 distance",
        "SafetyFactorArray": f"{_HEADER}, SafetyFactor[] factors, bool is_safe, string detail",
        "SafetyFactor": f"uint16 type, {_UUID} object_id, autoware_perception_msgs/PredictedPath predicted_path, "
        "float32 ttc_begin, float32 ttc_end, geometry_msgs/Point[] points, bool is_safe",
    },
    "autoware_internal_debug_msgs": {
        "Float64Stamped": f"{_STAMP}, float64 data",
        "StringStamped": f"{_STAMP}, string data",
        "ProcessingTimeTree": "ProcessingTimeNode[] nodes",
        "ProcessingTimeNode": "int32 id, string name, float64 processing_time, int32 parent_id, string comment",
    },
}

DEFINITIONS: dict[str, str] = {
    f"{package}/msg/{name}": fields.replace(", ", "\n")
    for package, messages in _FIELDS.items()
    for name, fields in messages.items()
}
"""The text of each type's `.msg` file, by its full name."""
