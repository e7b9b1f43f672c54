"""Which jobs are left, how often each is tried, and how its products get into place."""

from __future__ import annotations

import logging
import shutil
import uuid
from collections import Counter, deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from tt_policy_nodes.errors import ConfigError, DeviceError, how_to_install
from tt_policy_nodes.fleet.fingerprints import fingerprint
from tt_policy_nodes.fleet.jobs import Attempt, Job, Lost, Outcome, Placement, Seat, Start
from tt_policy_nodes.fleet.journal import Journal
from tt_policy_nodes.fleet.progress import Progress, progress_to

_MOST_ATTEMPTS = 3

log = logging.getLogger(__name__)

Pool = Generator[tuple[Attempt, Outcome | Lost], None, None]  # takes attempts from a queue, until none is left


class Finished(NamedTuple):
    place: int  # of the job in the list
    value: Any  # None if it has a failure
    failure: str = ""


def run_jobs(
    jobs: Sequence[Job], start: Start, journal: Journal, placement: Placement, noun: str = "jobs"
) -> Generator[Finished, None, None]:
    """Each job once, as it ends. Closing the generator ends the workers.

    A product appears whole or not at all. A file in its place is replaced, and a folder only if the job made it.
    """
    inputs = [fingerprint(job.inputs) for job in jobs]  # before any is read, so that a later change shows
    left = []
    for place, job in enumerate(jobs):  # one at a time, since an outcome may be large
        if earlier := journal.earlier(job, inputs[place]):
            yield Finished(place, earlier.value)
        else:
            left.append(place)
    if reused := len(jobs) - len(left):
        log.info("%d of %d %s are unchanged since an earlier run, and are taken from it.", reused, len(jobs), noun)
    if not left:
        return

    queue, losses = deque(_attempt(place, jobs[place]) for place in left), Counter[int]()
    with ExitStack() as cleanup:
        for place in left:
            cleanup.callback(_clear_drafts, jobs[place])
        progress = cleanup.enter_context(closing(Progress(len(jobs), reused, noun)))
        pool = cleanup.enter_context(closing(_pool(queue, start, placement, progress, len(jobs), noun)))
        for attempt, outcome in pool:
            place, job = attempt.place, jobs[attempt.place]
            if isinstance(outcome, Outcome):
                _publish(job, attempt, outcome, inputs[place], journal)
                yield Finished(place, outcome.value)
            else:
                losses[place] += 1
                if losses[place] < _MOST_ATTEMPTS:
                    log.warning("A worker was lost on %s, which is run again. %s", job.name, outcome.cause)
                    queue.append(_attempt(place, job))
                    continue
                yield Finished(place, None, f"{_MOST_ATTEMPTS} workers were lost on it. {outcome.cause}")
            progress.finish(place)


def _pool(queue: deque[Attempt], start: Start, placement: Placement, progress: Progress, jobs: int, noun: str) -> Pool:
    if placement.workers == 0 or (jobs == 1 and not placement.address):
        return _in_this_process(queue, start, progress)
    if find_spec("ray") is None:
        if placement.address or placement.workers:
            raise ConfigError(f"Workers need Ray. {how_to_install('ray')}")
        log.info("The %s run one by one, since Ray is missing. %s", noun, how_to_install("ray"))
        return _in_this_process(queue, start, progress)

    from tt_policy_nodes.fleet.ray_pool import on_ray

    return on_ray(queue, start, placement, progress)


def _in_this_process(queue: deque[Attempt], start: Start, progress: Progress) -> Pool:
    while queue:
        with closing(start(Seat())) as worker:
            outcome: Outcome | Lost | None = None
            while queue and not isinstance(outcome, Lost):
                attempt = queue.popleft()
                try:
                    with progress_to(partial(progress.advance, attempt.place)):
                        outcome = worker.run(attempt.task, attempt.products)
                except DeviceError as error:
                    outcome = Lost(str(error))
                yield attempt, outcome


def _attempt(place: int, job: Job) -> Attempt:
    """Each has a folder of its own, since a worker that counts as lost may still be writing."""
    own = uuid.uuid4().hex
    return Attempt(place, job.task, {role: _drafts(path) / own / path.name for role, path in job.products.items()})


def _drafts(product: Path) -> Path:
    return product.with_name(f".partial-{product.name}")


def _publish(job: Job, attempt: Attempt, outcome: Outcome, inputs: str, journal: Journal) -> None:
    """In this order, whatever a crash leaves in a product's place is known to the journal."""
    try:
        for role, path in job.products.items():
            if path.is_dir() and journal.has_made(job, role):
                shutil.rmtree(path)
        journal.record(job, inputs, outcome, attempt.products)
        for role, draft in attempt.products.items():
            if draft.exists():
                draft.replace(job.products[role])
    except OSError as error:
        raise ConfigError(f"{error.filename2 or error.filename} cannot be written: {error.strerror}.") from error
    _clear_drafts(job)


def _clear_drafts(job: Job) -> None:
    for path in job.products.values():
        shutil.rmtree(_drafts(path), ignore_errors=True)
