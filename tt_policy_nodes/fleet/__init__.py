"""Spreading jobs over workers that each own a device: retried if a worker is lost, and resumed by a second run."""

from tt_policy_nodes.fleet.jobs import Job, Outcome, Placement, Seat, Worker
from tt_policy_nodes.fleet.journal import Journal
from tt_policy_nodes.fleet.progress import report_progress
from tt_policy_nodes.fleet.runner import Finished, run_jobs

__all__ = ["Finished", "Job", "Journal", "Outcome", "Placement", "Seat", "Worker", "report_progress", "run_jobs"]
