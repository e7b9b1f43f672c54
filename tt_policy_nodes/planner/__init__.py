"""Autoware's Diffusion Planner: its files, its network, and the way from maps and objects to trajectories."""

import tt_policy_nodes.moved  # noqa: F401
from tt_policy_nodes.planner.planner import DiffusionPlanner, Plan
from tt_policy_nodes.planner.settings import Bucket, Guidance

__all__ = ["Bucket", "DiffusionPlanner", "Guidance", "Plan"]
