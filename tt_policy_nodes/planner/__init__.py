"""Autoware's Diffusion Planner: its files, its network, and the way from maps and objects to trajectories."""

from tt_policy_nodes.planner.buckets import Bucket
from tt_policy_nodes.planner.planner import DiffusionPlanner, Guidance, Plan

__all__ = ["Bucket", "DiffusionPlanner", "Guidance", "Plan"]
