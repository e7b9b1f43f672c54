# The planner node's settings for Autoware's v5.0 model. docs/autoware.md describes each, and the vehicle's measures,
# which Autoware gives to all of its nodes.
/**:
  ros__parameters:
    model:
      type: multi_step
      # diffusion_planner.launch.xml sets this from its data_path. Elsewhere, name the folder here or with -p.
      # base_model_directory: ~/autoware_data/ml_models/diffusion_planner/v5.0
      multi_step_model:
        dpm_solver_steps: 10

    threads: 0  # of the torch back end; 0 is torch's default

    planning_frequency_hz: 10.0
    batch_size: 1
    temperature: [0.0]  # one for each batch entry
    delay_step: 0

    odometry_timeout_seconds: 0.5
    objects_timeout_seconds: 1.0
    traffic_light_group_msg_timeout_seconds: 0.2
    ignore_neighbors: false
    ignore_unknown_neighbors: true
    object_motion_resampling:
      enable: true  # objects come late and unevenly, and the network expects rows 0.1 s apart
      max_extrapolation_time: 0.5
    use_time_interpolation: false
    shift_x: false
    line_string_max_step_m: 5.0

    velocity_smoothing_window: 8
    stopping_threshold: 0.3
    turn_indicator_keep_offset: -1.25
    turn_indicator_hold_duration: 1.0

    guidance:  # each term is off until its service is called
      start_guidance: {reference_distance_m: 10.0, max_scale: 30.0}
      stop_guidance: {stop_acceleration_mps2: 1.0}
      centerline_guidance: {start_time_s: 2.0}

    planning_factor:
      enable_stop: true
      enable_slowdown: false
      stop_velocity_threshold: 0.1
      stop_keep_duration_threshold: 1.0
      slowdown_accel_threshold: -0.3

    debug_params:
      publish_debug_route: true
      publish_debug_map: false
      publish_debug_linestrings: true
