"""The planner node's own logic in closed loop with a simulated car, in scripted scenarios. See docs/scoring.md."""

from tt_policy_nodes.driving.driver import Driver, drive
from tt_policy_nodes.driving.scenario import Scenario, load_scenario

__all__ = ["Driver", "Scenario", "drive", "load_scenario"]
