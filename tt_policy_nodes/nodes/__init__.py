"""What the nodes do, apart from how messages reach them. Nothing here imports rclpy."""

import tt_policy_nodes.moved  # noqa: F401
