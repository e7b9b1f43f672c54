"""NVIDIA GR00T N1.5, N1.6 and N1.7: their files, their network, and the way from observations to actions."""

import tt_policy_nodes.moved  # noqa: F401
from tt_policy_nodes.groot.policy import GrootPolicy
from tt_policy_nodes.policy.chunking import Overlap

__all__ = ["GrootPolicy", "Overlap"]
