# ros2_control's controllers for ../robots/so101.yaml.
controller_manager:
  ros__parameters:
    update_rate: 100
    joint_state_broadcaster:
      type: joint_state_broadcaster/JointStateBroadcaster
    arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    gripper_controller:
      type: forward_command_controller/ForwardCommandController

arm_controller:
  ros__parameters:
    joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll]
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    # A new trajectory starts from the last command, not from a joint that trails it.
    interpolate_from_desired_state: true  # Jazzy and later
    open_loop_control: true  # Humble's name for it; remove it on Jazzy, which warns of it
    # Further than this from its reference, the controller refuses a trajectory and holds. It backs up the node's own
    # max_following_error, so it must be larger than what a healthy joint lags at full speed.
    constraints:
      shoulder_pan: {trajectory: 0.5}
      shoulder_lift: {trajectory: 0.5}
      elbow_flex: {trajectory: 0.5}
      wrist_flex: {trajectory: 0.5}
      wrist_roll: {trajectory: 0.5}

gripper_controller:
  ros__parameters:
    joints: [gripper]
    interface_name: position
