"""A fleet of bags: what a job, a worker and the settings are for a replay. `fleet` does the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from tt_policy_nodes.bags.writer import require_new
from tt_policy_nodes.files import write_text
from tt_policy_nodes.fleet import Job, Journal, Outcome, Placement, Seat, run_jobs
from tt_policy_nodes.fleet.jobs import Start
from tt_policy_nodes.nodes.assembly import device_settings
from tt_policy_nodes.replay.arguments import NodeSetup, node_setups
from tt_policy_nodes.replay.configuration import files_read, hosts_in
from tt_policy_nodes.replay.page import index_page
from tt_policy_nodes.replay.playback import Unheard
from tt_policy_nodes.replay.replayer import Replayer
from tt_policy_nodes.replay.result import Verdict
from tt_policy_nodes.replay.verdict_files import VerdictFiles, require_writable


class Drive(NamedTuple):
    name: str  # of its page
    bag: Path
    output: Path | None
    expected: Path | None
    expect_motion: bool


@dataclass(frozen=True)
class Fleet:
    settings: Mapping[str, Any]  # Replayer's, or those of what else judges each bag
    files: VerdictFiles
    address: str | None = None
    workers: int | None = None
    resumes: bool = True

    def replay(self, drives: Sequence[Drive], show: Callable[[Verdict], None]) -> list[Verdict]:
        setups = node_setups(self.settings["params_files"], self.settings["ros_args"], self.settings["nodes"])
        placement, journal = self.with_nodes(setups)
        jobs = [
            self.job(it.name, it, [it.bag, it.expected], {"output": it.output} if it.output else {}) for it in drives
        ]
        for job in jobs:
            if "output" in job.products and not journal.has_made(job, "output"):
                require_new(job.products["output"])
        start = partial(_BagWorker, self.settings, None if drives[0].expect_motion else drives[0].expected)
        return self.judge(jobs, start, journal, placement, show)

    def with_nodes(self, setups: Sequence[NodeSetup]) -> tuple[Placement, Journal]:
        """For workers that run these nodes."""
        hosts = hosts_in(Unheard(0), setups)
        device = device_settings(hosts)
        placement = Placement(self.address, self.workers, device["backend"], device["precision"], device["device_id"])
        models = [path for host in hosts for path in files_read(host.parameters)]
        return placement, self.journal(setups, models)

    def journal(self, setups: Sequence[NodeSetup], files: Sequence[Path]) -> Journal:
        # Each worker reads the parameter files for itself, so they must not change during the run either.
        more = [path for flag, path in pairwise(self.settings["ros_args"]) if flag == "--params-file"]
        parameters = map(Path, [*self.settings["params_files"], *more])
        return Journal([self.settings, setups, self.address], [*files, *parameters], self.resumes)

    def job(self, name: str, task: object, bags: Sequence[Path | None], products: dict[str, Path]) -> Job:
        """The first of the bags that it reads is the one that is judged. With a report, it makes a `page` too."""
        if report := self.files.report:
            products = products | {"page": report.with_name(f"{report.stem}_bags") / f"{name}.html"}
        for path in products.values():
            require_writable(path)
        read = [path.parent if path.name == "metadata.yaml" else path for path in bags if path]
        logs = [Path(f"{path}-wal") for path in read if path.suffix == ".db3"]  # SQLite's last messages
        return Job(str(bags[0]), task, (*read, *logs), products)

    def judge(
        self, jobs: Sequence[Job], start: Start, journal: Journal, placement: Placement, show: Callable[[Verdict], None]
    ) -> list[Verdict]:
        """The verdict's files are written even if the run is cut short, with the bags that are left as failed."""
        kind = self.files.kind
        results, pages = [kind.unfinished(job.name) for job in jobs], {}
        try:
            with closing(run_jobs(jobs, start, journal, placement, "bags")) as finished:
                for place, value, failure in finished:
                    results[place] = kind.unfinished(jobs[place].name, failure) if failure else kind.from_json(value)
                    if self.files.report and not failure:
                        pages[place] = jobs[place].products["page"].relative_to(self.files.report.parent)
                    show(results[place])
        finally:
            self.files.write(results)
            if self.files.report:
                write_text(self.files.report, index_page(results, pages))
        return results


class _BagWorker:
    def __init__(self, settings: Mapping[str, Any], first_expected: Path | None, seat: Seat) -> None:
        self._replayer = Replayer(**settings, expect=first_expected, device_id=seat.device_id, threads=seat.threads)

    def run(self, drive: Drive, products: Mapping[str, Path]) -> Outcome:
        report = None
        if "page" in products:
            from tt_policy_nodes.replay.report import Report  # matplotlib is slow to import

            report = Report(products["page"])
        result = self._replayer.run(
            drive.bag, products.get("output"), expect=drive.expected, expect_motion=drive.expect_motion, report=report
        )
        if self._replayer.device_error:  # or every later bag would fail with it
            raise self._replayer.device_error
        if report:
            report.write()
        result.output = result.output and str(drive.output)
        # A problem, such as a full disk, may be gone by the next run. A difference will not.
        return Outcome(result.to_json(), is_final=not result.problems)

    def close(self) -> None:
        self._replayer.close()
