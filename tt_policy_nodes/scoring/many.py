"""Scoring a fleet of bags, on the workers that replay has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from tt_policy_nodes.fleet import Outcome, Placement, Seat
from tt_policy_nodes.planner.maps.osm import projector_file
from tt_policy_nodes.replay.many import Fleet
from tt_policy_nodes.replay.result import Verdict
from tt_policy_nodes.scoring.report import write_report
from tt_policy_nodes.scoring.scorer import Scorer


def score_fleet(fleet: Fleet, bags: Mapping[str, Path], show: Callable[[Verdict], None]) -> list[Verdict]:
    """The fleet's settings are Scorer's."""
    scorer = Scorer(**fleet.settings)
    if scorer.makes_plans:
        placement, journal = fleet.with_nodes([scorer.setup])
    else:
        map_path = Path(scorer.map_path).expanduser()
        read = [map_path, projector_file(map_path)] if scorer.map_path else []
        placement = Placement(fleet.address, fleet.workers, backend="torch")  # so that no card or GPU is taken
        journal = fleet.journal([scorer.setup], read)
    jobs = [fleet.job(name, bag, [bag], {}) for name, bag in bags.items()]
    return fleet.judge(jobs, partial(_Worker, fleet.settings), journal, placement, show)


class _Worker:
    def __init__(self, settings: Mapping[str, Any], seat: Seat) -> None:
        self._scorer = Scorer(**settings, seat=seat)
        self._scorer.load()

    def run(self, bag: Path, products: Mapping[str, Path]) -> Outcome:
        score = self._scorer.run(bag)
        if "page" in products:
            write_report(products["page"], [score])
        return Outcome(score.to_json(), is_final=not score.problems)

    def close(self) -> None:
        self._scorer.close()
