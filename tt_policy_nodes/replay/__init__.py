"""Running the nodes' own logic on a bag, in lockstep and without ROS, to a verdict. See docs/replay.md."""

import tt_policy_nodes.moved  # noqa: F401
from tt_policy_nodes.replay.replayer import Replayer, replay
from tt_policy_nodes.replay.result import Check, Result

__all__ = ["Check", "Replayer", "Result", "replay"]
