# ros2_control's controllers for ../robots/humanoid.yaml.
# /cmd_vel goes to the robot's own walking controller.
controller_manager:
  ros__parameters:
    update_rate: 250
    joint_state_broadcaster:
      type: joint_state_broadcaster/JointStateBroadcaster
    left_arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    right_arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    waist_controller:
      type: joint_trajectory_controller/JointTrajectoryController
    left_hand_controller:
      type: forward_command_controller/ForwardCommandController
    right_hand_controller:
      type: forward_command_controller/ForwardCommandController

left_arm_controller:
  ros__parameters:
    joints: [left_shoulder_pitch_joint, left_shoulder_roll_joint, left_shoulder_yaw_joint, left_elbow_joint,
             left_wrist_roll_joint, left_wrist_pitch_joint, left_wrist_yaw_joint]
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    # A new trajectory starts from the last command, not from a joint that trails it.
    interpolate_from_desired_state: true  # Jazzy and later
    open_loop_control: true  # Humble's name for it; remove it on Jazzy, which warns of it
    # Further than this from its reference, the controller refuses a trajectory and holds. It backs up the node's own
    # max_following_error, so it must be larger than what a healthy joint lags at full speed.
    constraints:
      left_shoulder_pitch_joint: {trajectory: 0.4}
      left_shoulder_roll_joint: {trajectory: 0.4}
      left_shoulder_yaw_joint: {trajectory: 0.4}
      left_elbow_joint: {trajectory: 0.4}
      left_wrist_roll_joint: {trajectory: 0.4}
      left_wrist_pitch_joint: {trajectory: 0.4}
      left_wrist_yaw_joint: {trajectory: 0.4}

right_arm_controller:
  ros__parameters:
    joints: [right_shoulder_pitch_joint, right_shoulder_roll_joint, right_shoulder_yaw_joint, right_elbow_joint,
             right_wrist_roll_joint, right_wrist_pitch_joint, right_wrist_yaw_joint]
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    interpolate_from_desired_state: true
    open_loop_control: true
    constraints:
      right_shoulder_pitch_joint: {trajectory: 0.4}
      right_shoulder_roll_joint: {trajectory: 0.4}
      right_shoulder_yaw_joint: {trajectory: 0.4}
      right_elbow_joint: {trajectory: 0.4}
      right_wrist_roll_joint: {trajectory: 0.4}
      right_wrist_pitch_joint: {trajectory: 0.4}
      right_wrist_yaw_joint: {trajectory: 0.4}

waist_controller:
  ros__parameters:
    joints: [waist_yaw_joint, waist_roll_joint, waist_pitch_joint]
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    interpolate_from_desired_state: true
    open_loop_control: true
    constraints:
      waist_yaw_joint: {trajectory: 0.2}
      waist_roll_joint: {trajectory: 0.2}
      waist_pitch_joint: {trajectory: 0.2}

left_hand_controller:
  ros__parameters:
    # Commands carry no names: keep the robot file's order.
    joints: [left_hand_index_0_joint, left_hand_index_1_joint, left_hand_middle_0_joint, left_hand_middle_1_joint,
             left_hand_thumb_0_joint, left_hand_thumb_1_joint, left_hand_thumb_2_joint]
    interface_name: position

right_hand_controller:
  ros__parameters:
    # Commands carry no names: keep the robot file's order.
    joints: [right_hand_index_0_joint, right_hand_index_1_joint, right_hand_middle_0_joint, right_hand_middle_1_joint,
             right_hand_thumb_0_joint, right_hand_thumb_1_joint, right_hand_thumb_2_joint]
    interface_name: position
