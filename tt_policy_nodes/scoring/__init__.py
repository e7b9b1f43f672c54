"""Judging plans against a recorded drive, and the measures that closed loops share. See docs/scoring.md."""

from tt_policy_nodes.scoring.result import Measure, Score
from tt_policy_nodes.scoring.scorer import Scorer, score

__all__ = ["Measure", "Score", "Scorer", "score"]
