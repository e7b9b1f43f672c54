"""From a policy's numbers to a robot's motion: the robot file, input histories, limits and the chunk timeline."""

import tt_policy_nodes.moved  # noqa: F401
