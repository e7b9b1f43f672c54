# The demo's arm, for its toy checkpoint and scene.xml.
version: 1
embodiment: new_embodiment
fps: 30
urdf_topic: /robot_description

cameras:
  front: {topic: /front/image_raw/compressed, size: [252, 168]}

state:
  single_arm:
    topic: /joint_states
    joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll]
    unit: degrees
  gripper: {topic: /joint_states, joints: [gripper], scale: 100.0}

actions:
  single_arm: {trajectory_topic: /arm_controller/joint_trajectory, max_speed: 3.0}
  gripper: {command_topic: /gripper_controller/commands, max_speed: 3.0}
