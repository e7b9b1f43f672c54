# A Franka Panda with a Robotiq 2F-85 in the DROID set-up, for N1.7. Its controllers: ../controllers/franka_droid.yaml.
version: 1
embodiment: oxe_droid_relative_eef_relative_joint
fps: 15
urdf_topic: /robot_description  # nothing moves before its limits are known

cameras:  # the left lens of each stereo camera
  exterior_image_1_left: {topic: /exterior/left/image_rect_color, size: [320, 180]}
  wrist_image_left: {topic: /wrist/left/image_rect_color, size: [320, 180]}

state:
  eef_9d: {topic: /tf, pose: xyz_rot6d_droid, frame: panda_link0, child_frame: panda_link8}
  gripper_position:
    topic: /joint_states
    joints: [robotiq_85_left_knuckle_joint]
    scale: 1.261  # 0 is open, and 1 is closed, at 0.793 rad
  joint_position:
    topic: /joint_states
    joints: [panda_joint1, panda_joint2, panda_joint3, panda_joint4, panda_joint5, panda_joint6, panda_joint7]

actions:
  eef_9d: {}  # the same motion as joint_position; send one of the two. A Cartesian controller takes pose_topic.
  gripper_position: {gripper_action: /gripper_controller/gripper_cmd, max_effort: 50.0, min: 0.0, max: 0.793}
  joint_position: {trajectory_topic: /arm_controller/joint_trajectory, max_speed: 1.0}
