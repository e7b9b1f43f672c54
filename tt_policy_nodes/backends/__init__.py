"""The operation set that networks are written against, and the back ends that implement it."""

import tt_policy_nodes.moved  # noqa: F401
