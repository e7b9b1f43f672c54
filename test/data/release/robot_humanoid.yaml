# A two-armed humanoid (Unitree G1 with three-fingered hands), for N1.7. Its controllers: ../controllers/humanoid.yaml.
# A checkpoint records neither the order of its joints, nor its frames, nor its rate. Check all three against the
# dataset's meta/info.json before you enable the policy. Balance and walking are the robot's own controller's job.
version: 1
embodiment: real_g1_relative_eef_relative_joints
fps: 20
urdf_topic: /robot_description  # nothing moves before its limits are known

cameras:
  ego_view: {topic: /head_camera/color/image_raw, size: [640, 480]}

state:
  left_wrist_eef_9d: {topic: /tf, pose: xyz_rot6d, frame: pelvis, child_frame: left_wrist_yaw_link}
  right_wrist_eef_9d: {topic: /tf, pose: xyz_rot6d, frame: pelvis, child_frame: right_wrist_yaw_link}
  left_hand:
    topic: /joint_states
    joints: [left_hand_index_0_joint, left_hand_index_1_joint, left_hand_middle_0_joint, left_hand_middle_1_joint,
             left_hand_thumb_0_joint, left_hand_thumb_1_joint, left_hand_thumb_2_joint]
  right_hand:
    topic: /joint_states
    joints: [right_hand_index_0_joint, right_hand_index_1_joint, right_hand_middle_0_joint, right_hand_middle_1_joint,
             right_hand_thumb_0_joint, right_hand_thumb_1_joint, right_hand_thumb_2_joint]
  left_arm:
    topic: /joint_states
    joints: [left_shoulder_pitch_joint, left_shoulder_roll_joint, left_shoulder_yaw_joint, left_elbow_joint,
             left_wrist_roll_joint, left_wrist_pitch_joint, left_wrist_yaw_joint]
  right_arm:
    topic: /joint_states
    joints: [right_shoulder_pitch_joint, right_shoulder_roll_joint, right_shoulder_yaw_joint, right_elbow_joint,
             right_wrist_roll_joint, right_wrist_pitch_joint, right_wrist_yaw_joint]
  waist:
    topic: /joint_states
    joints: [waist_yaw_joint, waist_roll_joint, waist_pitch_joint]

actions:  # the wrists' poses repeat the arms' motion, so they go to no controller
  left_arm: {trajectory_topic: /left_arm_controller/joint_trajectory, max_speed: 2.0}
  right_arm: {trajectory_topic: /right_arm_controller/joint_trajectory, max_speed: 2.0}
  waist: {trajectory_topic: /waist_controller/joint_trajectory, max_speed: 0.5}
  left_hand: {command_topic: /left_hand_controller/commands, discrete: true}
  right_hand: {command_topic: /right_hand_controller/commands, discrete: true}
  navigate_command: {twist: [linear_x, linear_y, angular_z], twist_topic: /cmd_vel, max_speed: [0.4, 0.2, 0.5]}
  # Only in ~/action_chunk. To send it, add command_topic, min, max and max_speed.
  base_height_command: {kind: other}
