"""What earlier runs have finished, kept in the cache, with all that must be unchanged for it to count."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.files import cache_folder, write_text
from tt_policy_nodes.fleet.fingerprints import digest, fingerprint, program
from tt_policy_nodes.fleet.jobs import Job, Outcome

log = logging.getLogger(__name__)


class Journal:
    def __init__(self, settings: object, files: Iterable[Path], reuses: bool = True) -> None:
        """`settings`, by their `repr`, and `files` are all that decides an outcome beside the job itself."""
        self._files, self._reuses = [path.expanduser().absolute() for path in files], reuses
        self._shared = fingerprint(self._files)
        self._run = digest([settings, self._files, self._shared, program()])
        self._is_recording = True

    def earlier(self, job: Job, inputs: str) -> Outcome | None:
        """The job's outcome, if its inputs have this fingerprint still, and its products are as it left them."""
        entry = self._entry(job)
        if self._reuses and entry.get("is_final") and entry["inputs"] == inputs:
            return Outcome(entry["value"]) if entry["products"] == _fingerprints(job.products) else None
        return None

    def has_made(self, job: Job, role: str) -> bool:
        """Whether what lies at a product's path is this job's own, from these settings, and untouched."""
        made = self._entry(job).get("products", {})
        return role in made and made[role] == fingerprint([job.products[role]])

    def record(self, job: Job, inputs: str, outcome: Outcome, products: Mapping[str, Path]) -> None:
        """`products` are where they lie now, which need not be their place yet."""
        if self._is_recording and fingerprint(self._files) != self._shared:
            self._stop("A model's or a robot's files have changed during the run.")
        if self._is_recording:
            entry = {"inputs": inputs, "products": _fingerprints(products), **outcome._asdict()}
            try:
                write_text(self._path(job), json.dumps(entry))
            except ConfigError as error:
                self._stop(str(error))

    def _stop(self, cause: str) -> None:
        self._is_recording = False
        log.warning("Warning: %s A second run will do the jobs from here on again.", cause)

    def _entry(self, job: Job) -> dict[str, Any]:
        try:
            return json.loads(self._path(job).read_bytes())
        except (OSError, ValueError):
            return {}

    def _path(self, job: Job) -> Path:
        places = [path.absolute() for path in (*job.inputs, *job.products.values())]
        return cache_folder() / "fleet" / self._run / f"{digest([job.task, places])}.json"


def _fingerprints(products: Mapping[str, Path]) -> dict[str, str]:
    return {role: fingerprint([path]) for role, path in products.items()}
