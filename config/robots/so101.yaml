# An SO-101 arm with two cameras, fine-tuned on LeRobot data. Its controllers: ../controllers/so101.yaml.
# It fits data in degrees, which LeRobot records by default from 0.4.4 on, and before that with use_degrees.
# It does not fit -100..100, the default from June 2025 up to 0.4.3, nor older data, whose degrees have another zero.
# `tt-policy init` writes this file for your own dataset and calibration: see docs/setup.md.
version: 1
embodiment: new_embodiment
fps: 30
# data_config: so100_dualcam  # for an N1.5 checkpoint

cameras:
  front: {topic: /front/image_raw, size: [640, 480]}
  wrist: {topic: /wrist/image_raw, size: [640, 480]}

state:
  single_arm:
    topic: /joint_states
    joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll]
    unit: degrees  # for a driver whose 0 rad is the middle of each joint's travel
  gripper:
    topic: /joint_states
    joints: [gripper]
    # The data's 0..100, for a jaw that moves from -0.175 to 1.745 rad. Use your own calibration's ends.
    scale: 52.083
    offset: 9.115

# Position limits come from the URDF on /robot_description.
actions:
  single_arm: {trajectory_topic: /arm_controller/joint_trajectory, max_speed: 3.0}
  gripper: {command_topic: /gripper_controller/commands, min: -0.175, max: 1.745, max_speed: 4.0}
