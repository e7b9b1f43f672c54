"""`diffusion_planner_node`, which stands in for Autoware's node of that name."""

from tt_policy_nodes.nodes.planner.node import PlannerNode

__all__ = ["PlannerNode"]
