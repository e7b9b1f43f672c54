# Every parameter of the policy node, at its default.
# Written by scripts/write_parameters.py from the declarations in tt_policy_nodes/nodes.
/**/groot_policy:
  ros__parameters:
    # The policy's checkpoint: a folder or a hub name.
    checkpoint: ""
    # The tokenizer's folder or hub name. Empty takes the checkpoint's own or the stock one.
    tokenizer: ""
    # The path of the robot file. config/robots/ has examples.
    robot: ""
    # The task in words. The node waits for one. ~/instruction replaces it.
    instruction: ""
    # Enable once, as soon as the checks pass. Ignored after a run that ended in a fault.
    autostart: false
    # Send no command. While enabled, limit hits and seams are still counted.
    dry_run: false
    # The robot is a recording, which does not follow. That is then only reported.
    open_loop: false
    # Carry on once the cause of a hold is gone. False disables the policy instead.
    auto_resume: true
    # Refuse to enable on a state or action in other units or far from training. False warns.
    check_state_range: true
    # Top speed from rest, in rad/s. Poses travel at a quarter of it in m/s. Allowed: 0.01 to 10.
    ease_in_speed: 1.0
    # Seconds after which a chunk is too old to start from. Allowed: 0.01 to 3600.
    inference_timeout: 20.0
    # Seconds after which any run ends, be it a task or enabled. 0 sets no limit. Allowed: at least 0.
    max_run_time: 0.0
    # Seconds of holding after which a task ends with a fault. Allowed: at least 0.
    max_hold_time: 3.0
    # Seconds after which a task ends if its client gives no sign of life. Allowed: 0.5 to 3600.
    client_timeout: 2.0
    # How far a robot at rest may move, in rad or rad/s. Lengths get a quarter of it in m. Allowed: 0.0001 to 10.
    rest_tolerance: 0.05
    # How a chunk follows the last. rtc: the model continues it (real-time chunking). blend: the difference is faded
    # out. stop_and_go: the robot waits for each chunk. Allowed: rtc, blend, stop_and_go.
    join: "rtc"
    # Seconds between observations, or less if the chunk would end too soon. Allowed: 0 to 60.
    replan_interval: 0.2
    # Higher lets a chunk leave the last sooner after its frozen rows. Allowed: 0.1 to 100.
    rtc_ramp_rate: 6.0
    # The most seconds in which the offset at a seam fades. Allowed: 0.05 to 10.
    blend_time: 1.0
    # The most seconds that a trajectory takes to reach its controller. Allowed: 0.001 to 1.
    command_delay: 0.05
    # Streamed commands, and checks of input ages, a second. Allowed: 10 to 1000.
    command_rate: 100.0
    # The folder of a LeRobot dataset, new or not, that gets each run as an episode.
    record: ""
    # v3.0 is LeRobot's, and NVIDIA's training reads v2.1. auto keeps the dataset's, and begins a new one as v3.0.
    # Allowed: auto, v3.0, v2.1.
    record_format: "auto"
    # av1 makes smaller videos, and takes more CPU. auto keeps the dataset's, and begins a new one as h264. Allowed:
    # auto, h264, av1.
    record_codec: "auto"
    # Where the network runs. auto takes a Tenstorrent card (ttnn), then an NVIDIA GPU (cuda), then the CPU (torch).
    # mock is ttnn with no card and no values. Allowed: auto, ttnn, torch, cuda, mock.
    backend: "auto"
    # Which card or GPU to open. Allowed: at least 0.
    device_id: 0
    # The number formats. float32 is for a GPU or a CPU. Allowed: accurate, fast, float32.
    precision: "accurate"
    # CPU threads of the torch back end. 0 is all cores; fewer leave a core to ROS. Allowed: 0 to 1024.
    threads: 0
    # Seconds after which a stage of a model counts as hung. 0 sets no limit. Allowed: 0 to 1000000.
    device_timeout: 30.0
    # On a card, run ttnn's own kernels alone. Slower, should one of ours fail.
    stock_operations: false
    # The path of the device server's socket. Empty chooses it automatically.
    device_socket: ""
    # Fixes the sampling noise, so that a run can be repeated. -1 draws a new seed. Allowed: at least -1.
    seed: -1
    # Load the model, build and cache its kernels, then exit.
    build_only: false
    # The state of ROS's lifecycle to which the node goes by itself. unconfigured loads no model, and inactive loads it
    # but computes nothing. Allowed: active, inactive, unconfigured.
    initial_state: "active"
