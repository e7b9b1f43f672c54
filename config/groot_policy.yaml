# Every parameter of the policy node, at its default. docs/policy.md explains them.
/**/groot_policy:
  ros__parameters:
    checkpoint: ""  # a folder or a hub name
    tokenizer: ""
    robot: ""  # the robot file's path; config/robots/ has examples
    instruction: ""

    backend: auto
    device_id: 0
    precision: accurate
    threads: 0  # of the torch back end; 0 is torch's default
    device_timeout: 30.0
    device_socket: ""
    seed: -1
    build_only: false

    autostart: false
    dry_run: false
    auto_resume: true
    check_state_range: true
    ease_in_speed: 1.0
    inference_timeout: 20.0

    join: rtc  # or blend, or stop_and_go
    replan_interval: 0.2
    rtc_ramp_rate: 6.0
    blend_time: 1.0
    command_rate: 100.0
