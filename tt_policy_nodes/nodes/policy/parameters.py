"""The policy node's own parameters."""

from tt_policy_nodes.nodes.parameters import Parameter

PARAMETERS = (
    Parameter("checkpoint", "", "The GR00T checkpoint: a folder or a hub name."),
    Parameter(
        "tokenizer", "", "The tokenizer's folder or hub name. Empty takes the checkpoint's own or the stock one."
    ),
    Parameter("robot", "", "The path of the robot file."),
    Parameter("instruction", "", "The task in words. ~/instruction replaces it.", changeable=True),
    Parameter("autostart", False, "Enable the policy as soon as its checks pass, without a call to ~/enable."),
    Parameter("dry_run", False, "Publish chunks and markers, but never a command."),
    Parameter(
        "join",
        "rtc",
        "How a chunk follows the last. rtc: the model continues it (real-time chunking). "
        "blend: the difference is faded out. stop_and_go: the robot waits for each chunk.",
        choices=("rtc", "blend", "stop_and_go"),
    ),
    Parameter(
        "replan_interval",
        0.2,
        "Seconds between observations. Shortened where the running chunk would otherwise end too soon.",
        low=0.0,
        high=60.0,
    ),
    Parameter("command_rate", 100.0, "Streamed commands, and checks of input ages, a second.", low=10.0, high=1000.0),
    Parameter("blend_time", 1.0, "The most seconds in which the offset at a seam fades.", low=0.05, high=10.0),
    Parameter(
        "rtc_ramp_rate",
        6.0,
        "How soon after its frozen rows a new chunk may depart from the last. Higher is sooner.",
        low=0.1,
        high=100.0,
    ),
    Parameter(
        "ease_in_speed",
        1.0,
        "The top speed from rest towards the policy's first action, in rad/s. Poses travel at a quarter of it in m/s.",
        low=0.01,
        high=10.0,
    ),
    Parameter(
        "inference_timeout", 20.0, "Seconds after which a chunk is too old to start from.", low=0.01, high=3600.0
    ),
    Parameter("auto_resume", True, "Carry on once the cause of a hold is gone. False disables the policy instead."),
    Parameter("check_state_range", True, "Refuse to enable if the state is in other units or far outside training."),
)
