"""The logic of `groot_policy`: cameras and robot state in, action chunks and controller commands out."""

from tt_policy_nodes.nodes.policy.node import PolicyNode

__all__ = ["PolicyNode"]
