"""The policy node's own parameters. After a change, run scripts/write_parameters.py."""

from tt_policy_nodes.nodes.parameters import Settings, setting


class PolicySettings(Settings):
    checkpoint = setting("", "The policy's checkpoint: a folder or a hub name.")
    tokenizer = setting("", "The tokenizer's folder or hub name. Empty takes the checkpoint's own or the stock one.")
    robot = setting("", "The path of the robot file. config/robots/ has examples.")
    instruction = setting("", "The task in words. The node waits for one. ~/instruction replaces it.", changeable=True)

    autostart = setting(False, "Enable once, as soon as the checks pass. Ignored after a run that ended in a fault.")
    dry_run = setting(False, "Send no command. While enabled, limit hits and seams are still counted.")
    open_loop = setting(False, "The robot is a recording, which does not follow. That is then only reported.")
    auto_resume = setting(True, "Carry on once the cause of a hold is gone. False disables the policy instead.")
    check_state_range = setting(
        True, "Refuse to enable on a state or action in other units or far from training. False warns."
    )
    ease_in_speed = setting(1.0, "Top speed from rest, in rad/s. Poses travel at a quarter of it in m/s.", 0.01, 10.0)
    inference_timeout = setting(20.0, "Seconds after which a chunk is too old to start from.", 0.01, 3600.0)

    max_run_time = setting(0.0, "Seconds after which any run ends, be it a task or enabled. 0 sets no limit.", 0.0)
    max_hold_time = setting(3.0, "Seconds of holding after which a task ends with a fault.", 0.0)
    client_timeout = setting(2.0, "Seconds after which a task ends if its client gives no sign of life.", 0.5, 3600.0)
    rest_tolerance = setting(
        0.05, "How far a robot at rest may move, in rad or rad/s. Lengths get a quarter of it in m.", 1e-4, 10.0
    )

    join = setting(
        "rtc",
        "How a chunk follows the last. rtc: the model continues it (real-time chunking). "
        "blend: the difference is faded out. stop_and_go: the robot waits for each chunk.",
        choices=("rtc", "blend", "stop_and_go"),
    )
    replan_interval = setting(0.2, "Seconds between observations, or less if the chunk would end too soon.", 0.0, 60.0)
    rtc_ramp_rate = setting(6.0, "Higher lets a chunk leave the last sooner after its frozen rows.", 0.1, 100.0)
    blend_time = setting(1.0, "The most seconds in which the offset at a seam fades.", 0.05, 10.0)
    command_delay = setting(0.05, "The most seconds that a trajectory takes to reach its controller.", 0.001, 1.0)
    command_rate = setting(100.0, "Streamed commands, and checks of input ages, a second.", 10.0, 1000.0)

    record = setting("", "The folder of a LeRobot dataset, new or not, that gets each run as an episode.")
    record_format = setting(
        "auto",
        "v3.0 is LeRobot's, and NVIDIA's training reads v2.1. auto keeps the dataset's, and begins a new one as v3.0.",
        choices=("auto", "v3.0", "v2.1"),
    )
    record_codec = setting(
        "auto",
        "av1 makes smaller videos, and takes more CPU. auto keeps the dataset's, and begins a new one as h264.",
        choices=("auto", "h264", "av1"),
    )


PARAMETERS = PolicySettings.PARAMETERS
