# ros2_control's controllers for ../robots/franka_droid.yaml.
# If your Franka driver takes efforts, keep its own command_interfaces and gains for the arm.
controller_manager:
  ros__parameters:
    update_rate: 1000
    joint_state_broadcaster:
      type: joint_state_broadcaster/JointStateBroadcaster
    gripper_controller:
      # From Kilted on: parallel_gripper_action_controller/GripperActionController. The node speaks to either.
      type: position_controllers/GripperActionController
    arm_controller:
      type: joint_trajectory_controller/JointTrajectoryController

gripper_controller:
  ros__parameters:
    joint: robotiq_85_left_knuckle_joint
    allow_stalling: true  # closing on an object is no failure

arm_controller:
  ros__parameters:
    joints: [panda_joint1, panda_joint2, panda_joint3, panda_joint4, panda_joint5, panda_joint6, panda_joint7]
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    # A new trajectory starts from the last command, not from a joint that trails it.
    interpolate_from_desired_state: true  # Jazzy and later
    open_loop_control: true  # Humble's name for it; remove it on Jazzy, which warns of it
    # Further than this from its reference, the controller refuses a trajectory and holds. It backs up the node's own
    # max_following_error, so it must be larger than what a healthy joint lags at full speed.
    constraints:
      panda_joint1: {trajectory: 0.2}
      panda_joint2: {trajectory: 0.2}
      panda_joint3: {trajectory: 0.2}
      panda_joint4: {trajectory: 0.2}
      panda_joint5: {trajectory: 0.2}
      panda_joint6: {trajectory: 0.2}
      panda_joint7: {trajectory: 0.2}
