"""NVIDIA GR00T N1.5, N1.6 and N1.7: their files, their network, and the way from observations to actions."""

from tt_policy_nodes.groot.chunking import Overlap
from tt_policy_nodes.groot.policy import GrootPolicy

__all__ = ["GrootPolicy", "Overlap"]
