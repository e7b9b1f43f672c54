/tt_policy_demo/groot_policy:
  ros__parameters:
    backend: torch
    seed: 0
    checkpoint: tt_policy_nodes/demo/models/arm
    robot: robot.yaml
    autostart: true
/tt_policy_demo/diffusion_planner_node:
  ros__parameters:
    backend: torch
    seed: 0
    model.base_model_directory: tt_policy_nodes/demo/models/car
    map_path: map.osm
    debug_params.publish_debug_map: true
    wheel_base: 2.79
    wheel_tread: 1.64
    front_overhang: 1.0
    rear_overhang: 1.1
    left_overhang: 0.128
    right_overhang: 0.128
