"""An evaluation from start to end. Predictions wait on disk, so memory does not grow with the episodes."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tt_policy_nodes.backends.choice import TRAITS
from tt_policy_nodes.datasets.folder import DatasetError
from tt_policy_nodes.errors import ConfigError, InputError, require_extra
from tt_policy_nodes.evaluation.limits import checks, refuse_unmeasured
from tt_policy_nodes.evaluation.measures import DIFFERENCE, Tally, deviations
from tt_policy_nodes.evaluation.plan import Plan
from tt_policy_nodes.evaluation.predictions import AGAINST, BLACK, MODEL, OTHER, STILL, Predictions
from tt_policy_nodes.evaluation.result import EpisodeErrors, Evaluation
from tt_policy_nodes.evaluation.workers import Device, predict_episodes
from tt_policy_nodes.files import written_whole
from tt_policy_nodes.fleet import Placement
from tt_policy_nodes.replay.verdict_files import VerdictFiles
from tt_policy_nodes.terminal import one_line

_ORDER = MODEL, STILL, BLACK, OTHER, AGAINST, DIFFERENCE

log = logging.getLogger(__name__)


def evaluate(
    plan: Plan,
    episodes: Iterable[int] | None = None,
    *,
    placement: Placement | None = None,
    against: Placement | None = None,
    limits: Mapping[str, float] | None = None,
    threads: int | None = None,
    resumes: bool = True,
    files: VerdictFiles | None = None,
    show: Callable[[str], None] = log.info,
) -> Evaluation:
    """All episodes by default. `files` are written even if the run is cut short, with what is left as a problem."""
    require_extra("datasets", "Evaluating on a dataset", "pyarrow", "av")
    refuse_unmeasured(plan, limits or {}, against is not None)
    placements = {MODEL: placement or Placement()} | ({AGAINST: against} if against else {})
    for each in placements.values():
        _refuse_unfit(each)
    chosen = sorted(
        {plan.dataset.episode(it).index for it in (plan.dataset.episodes if episodes is None else episodes)}
    )
    if not chosen:
        raise DatasetError(f"{plan.dataset.root} has no episodes.")
    if not plan.dataset.has_rows:
        plan.dataset.rows_path(chosen[0])  # one error for a copy of meta/ alone, and not one for each episode
    notes = list(plan.notes())
    calls = sum(len(plan.call_rows(it)) for it in chosen) * (len(placements) + 2 * plan.settings.baselines)
    log.info("%d episode(s) take %d calls of the model.", len(chosen), calls)

    with tempfile.TemporaryDirectory(prefix="tt-policy-") as folder:
        run = _Run(plan, chosen, Path(folder), list(placements))
        try:
            # One after the other, since a card opens only once, and two models may not fit in memory.
            for source, each in placements.items():
                run.predict(source, each, threads, resumes, show)
        finally:
            result = run.result(limits or {}, notes)
            if files:
                files.write([result])
            if files and files.report:
                from tt_policy_nodes.evaluation.report import write_report  # matplotlib is slow to import

                write_report(files.report, result, plan, run.predictions)
    if not result.episodes:
        raise InputError(f"No episode could be evaluated. {result.problems[0]}")
    return result


def _refuse_unfit(placement: Placement) -> None:
    if (traits := TRAITS.get(placement.backend)) is None:
        return
    if not traits.has_values:
        raise ConfigError("The mock card computes no values, so there is nothing to evaluate.")
    if placement.precision == "float32" and not traits.has_float32:
        raise ConfigError(f"A card cannot compute in float32. Use cuda or torch in place of {placement.backend}.")


@dataclass
class _Run:
    plan: Plan
    episodes: list[int]
    folder: Path
    passes: list[str]  # MODEL, and perhaps AGAINST
    problems: dict[int, str] = field(default_factory=dict)
    devices: dict[str, Device] = field(default_factory=dict)

    def predict(
        self, source: str, placement: Placement, threads: int | None, resumes: bool, show: Callable[[str], None]
    ) -> None:
        left = [episode for episode in self.episodes if episode not in self.problems]
        baselines = self.plan.settings.baselines and source == MODEL
        with closing(predict_episodes(self.plan, left, placement, threads, resumes, baselines)) as finished:
            for episode, problem, arrays, device in finished:
                if device is None:
                    self.problems[episode] = f"Episode {episode}: {problem}"
                    show(one_line(f"FAIL {self.problems[episode]}"))
                    continue
                self.devices[source] = device
                self._keep(source, episode, arrays)
                own = deviations(self.plan, episode, self._kept(source, episode))[MODEL]
                error, where = Tally(self.plan).add(episode, own), " on the second back end" * (source == AGAINST)
                show(f"Episode {episode}{where}: MSE {error.mse:.4g}, MAE {error.mae:.4g}")

    def predictions(self, episode: int) -> Predictions:
        second = {AGAINST: self._kept(AGAINST, episode)[MODEL]} if AGAINST in self.passes else {}
        return self._kept(MODEL, episode) | second

    def result(self, limits: Mapping[str, float], notes: list[str]) -> Evaluation:
        plan, settings = self.plan, self.plan.settings
        result = Evaluation(settings.dataset, [self.problems[it] for it in sorted(self.problems)], notes)
        tallies: dict[str, Tally] = {}
        for episode in self.episodes:  # in their order, so that the sums do not depend on the workers' pace
            if self._path(self.passes[-1], episode).exists():
                found = deviations(plan, episode, self.predictions(episode))
                tallies = tallies or {source: Tally(plan) for source in _ORDER if source in found}
                errors = {source: tally.add(episode, found[source]) for source, tally in tallies.items()}
                result.episodes.append(EpisodeErrors(episode, plan.length(episode), errors))
        if left := len(self.episodes) - len(result.episodes) - len(self.problems):
            result.problems.append(f"The run ended with {left} of {len(self.episodes)} episodes left.")
        if not result.episodes:
            return result

        result.errors = {source: tally.errors() for source, tally in tallies.items()}
        result.checks = list(checks(plan, limits, result.errors))
        result.duration = sum(each.rows for each in result.episodes) / plan.dataset.fps
        result.backend_name, result.backend, result.precision = first = self.devices[MODEL]
        if second := self.devices.get(AGAINST):
            result.against = f"{second.backend}, {second.precision}"
            if (second.backend, second.precision) == (first.backend, first.precision):
                result.notes.append(f"Both back ends turned out to be {result.against}, so they cannot differ.")
        result.setup = {
            "policy": {"checkpoint": settings.checkpoint, "embodiment": plan.embodiment.tag},
            "calls": {"seed": settings.seed, "stride": plan.stride, "steps": settings.steps or "all"},
            "camera": dict(plan.keys.cameras),
            "state": {key: str(columns) for key, columns in plan.keys.state.items()},
            "action": {key: str(plan.keys.actions[key]) for key in plan.actions},
        }
        return result

    def _path(self, source: str, episode: int) -> Path:
        return self.folder / f"{source}-{episode}.npz"

    def _keep(self, source: str, episode: int, arrays: bytes) -> None:
        try:
            with written_whole(self._path(source, episode)) as path:
                path.write_bytes(arrays)
        except OSError as error:
            raise ConfigError(f"{self.folder} cannot be written: {error.strerror}. Set TMPDIR to another.") from error

    def _kept(self, source: str, episode: int) -> Predictions:
        with np.load(self._path(source, episode)) as arrays:
            return dict(arrays)
