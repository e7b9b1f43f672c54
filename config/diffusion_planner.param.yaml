# The planner node's settings for Autoware's v5.0 model. docs/parameters.md has the rest. Autoware gives the vehicle's
# measures to all of its nodes, and diffusion_planner.launch.xml sets model.base_model_directory from its data_path.
# Elsewhere, name the model's folder in a copy of this file or with -p.
# Written by scripts/write_parameters.py from the declarations in tt_policy_nodes/nodes.
/**:
  ros__parameters:
    model:
      # Which files are read. single_step has 10 solver steps and no guidance. auto is single_step if a single-step file
      # is named, else multi_step. Allowed: auto, single_step, multi_step.
      type: "multi_step"
      multi_step_model:
        # Solver steps of a multi_step model. Allowed: 2 to 100.
        dpm_solver_steps: 10
    # Candidate trajectories in each plan. Allowed: 1 to 64.
    batch_size: 1
    # Ticks a second. The model was trained at 10. Allowed: 0.01 to 1000.
    planning_frequency_hz: 10.0
    # Each candidate's starting noise. 0 is deterministic. Allowed: -100 to 100.
    temperature: [0.0]
    # Points of the previous plan from which the solver starts; at most 40 are used.
    delay_step: 0
    # Points over which speeds are averaged. Allowed: 1 to 79.
    velocity_smoothing_window: 8
    # A moving vehicle's trajectory ends where its speed falls below this, in m/s.
    stopping_threshold: 0.3
    # Added to the logit for leaving the indicators as they are.
    turn_indicator_keep_offset: -1.25
    # Seconds for which a turn decision is repeated. Allowed: 0 to 1000000.
    turn_indicator_hold_duration: 1.0
    # As use_waypoints of Autoware's map loader: true replaces the centre lines that map_path has drawn.
    map_use_waypoints: true
    # No plan is made from older odometry. 0 sets no limit. Allowed: 0 to 1000000.
    odometry_timeout_seconds: 0.5
    # No plan is made from older tracked objects. 0 sets no limit. Allowed: 0 to 1000000.
    objects_timeout_seconds: 1.0
    # An older traffic light counts as unknown. Allowed: at least 0.
    traffic_light_group_msg_timeout_seconds: 0.2
    # Neither wait for tracked objects nor use them.
    ignore_neighbors: false
    # Take UNKNOWN and HAZARD objects for pedestrians.
    remap_unsupported_objects_to_pedestrian: false
    # Take the ego's history by its stamps, not by ticks.
    use_time_interpolation: false
    # Plan for the middle of the vehicle, and shift the result back to base_link.
    shift_x: false
    # The longest step between the points of a stop line or road border. Allowed: at least 0.01.
    line_string_max_step_m: 5.0
    object_motion_resampling:
      # Take the objects' histories by their stamps, not by ticks.
      enable: true
      # Seconds that a track is extended by. Allowed: 0 to 10.
      max_extrapolation_time: 0.5
    ego_snap_to_prev_trajectory:
      # Plan from the nearest pose on the previous plan, not from the measured one.
      enable: false
      # A vehicle farther from that pose is not snapped. Allowed: at least 0.
      max_position_error_m: 0.3
      # Nor is one whose heading differs by more. Allowed: at least 0.
      max_yaw_error_deg: 5.0
      # How many of the previous plan's first segments are searched. Allowed: at least 1.
      max_search_segment_count: 5
    guidance:
      start_guidance:
        # Start guidance is on until its service says otherwise.
        enable: false
        # Start guidance stretches to this length.
        reference_distance_m: 10.0
        # Start guidance stretches by at most this factor.
        max_scale: 30.0
      stop_guidance:
        # Likewise for stop guidance.
        enable: false
        # Stop guidance's deceleration. Allowed: at least 0.
        stop_acceleration_mps2: 1.0
      centerline_guidance:
        # Likewise for centre-line guidance.
        enable: false
        # Centre-line guidance starts here. Allowed: at most 1000000.
        start_time_s: 2.0
    planning_factor:
      # Report a stop in the trajectory.
      enable_stop: true
      # Report a slowdown in the trajectory.
      enable_slowdown: false
      # A point no faster than this is a stop, in m/s.
      stop_velocity_threshold: 0.1
      # Seconds that a stop must last.
      stop_keep_duration_threshold: 1.0
      # A lower acceleration is a slowdown, in m/s^2.
      slowdown_accel_threshold: -0.3
    debug_params:
      # Publish ~/debug/route_marker.
      publish_debug_route: true
      # Publish ~/debug/lane_marker.
      publish_debug_map: false
      # Publish ~/debug/linestring_marker.
      publish_debug_linestrings: true
    # CPU threads of the torch back end. 0 is all cores; fewer leave a core to ROS. Allowed: 0 to 1024.
    threads: 0
