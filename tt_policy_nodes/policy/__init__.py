"""What every kind of policy shares: its interface, the registry of kinds, and a robot's keys and scales."""

from tt_policy_nodes.policy.interface import Checkpoint, Policy
from tt_policy_nodes.policy.registry import load_policy, open_checkpoint, read_embodiment, register

__all__ = ["Checkpoint", "Policy", "load_policy", "open_checkpoint", "read_embodiment", "register"]
