"""ROS messages as plain Python objects and CDR bytes. Nothing here needs a ROS installation."""

import tt_policy_nodes.moved  # noqa: F401
