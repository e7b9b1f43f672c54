"""ros2_control's message types, for machines that lack control_msgs. The fields are Jazzy's, in wire order."""

CONTROLLER_STATE = "control_msgs/msg/JointTrajectoryControllerState"
CONTROLLER_STATE_HEAD = f"{CONTROLLER_STATE}Head"  # our name for its first bytes, which every release shares
ACTIVITY = "controller_manager_msgs/msg/ControllerManagerActivity"  # from Jazzy on

_PARTS = ("reference", "feedback", "error", "output")
_FIELDS = (
    "std_msgs/Header header",
    "string[] joint_names",
    *(f"trajectory_msgs/JointTrajectoryPoint {part}" for part in _PARTS),
    "string[] multi_dof_joint_names",
    *(f"trajectory_msgs/MultiDOFJointTrajectoryPoint multi_dof_{part}" for part in _PARTS),
    "float64 speed_scaling_factor",
)
DEFINITIONS = {
    CONTROLLER_STATE: "\n".join(_FIELDS),
    CONTROLLER_STATE_HEAD: "\n".join([*_FIELDS[:2], "float64[] positions", "float64[] velocities"]),
    ACTIVITY: "std_msgs/Header header\nNamedLifecycleState[] controllers\nNamedLifecycleState[] hardware_components",
    "controller_manager_msgs/msg/NamedLifecycleState": "string name\nlifecycle_msgs/State state",
}
