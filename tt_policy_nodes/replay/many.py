"""A fleet of bags: what a job, a worker and the settings are for a replay. `fleet` does the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from tt_policy_nodes.bags.writer import require_new
from tt_policy_nodes.files import write_text
from tt_policy_nodes.fleet import Job, Journal, Outcome, Placement, Seat, run_jobs
from tt_policy_nodes.nodes.assembly import device_settings
from tt_policy_nodes.replay.arguments import node_setups
from tt_policy_nodes.replay.configuration import files_read, hosts_in
from tt_policy_nodes.replay.page import index_page
from tt_policy_nodes.replay.playback import Unheard
from tt_policy_nodes.replay.replayer import Replayer
from tt_policy_nodes.replay.result import Result
from tt_policy_nodes.replay.verdict_files import VerdictFiles, require_writable, unfinished


class Drive(NamedTuple):
    name: str  # of its page
    bag: Path
    output: Path | None
    expected: Path | None
    expect_motion: bool


@dataclass(frozen=True)
class Fleet:
    settings: Mapping[str, Any]  # Replayer's
    files: VerdictFiles
    address: str | None = None
    workers: int | None = None
    resumes: bool = True

    def replay(self, drives: Sequence[Drive], show: Callable[[Result], None]) -> list[Result]:
        """The verdict's files are written even if the run is cut short, with the bags that are left as failed."""
        setups = node_setups(self.settings["params_files"], self.settings["ros_args"], self.settings["nodes"])
        hosts = hosts_in(Unheard(0), setups)
        device = device_settings(hosts)
        placement = Placement(self.address, self.workers, device["backend"], device["precision"], device["device_id"])
        models = [path for host in hosts for path in files_read(host.parameters)]
        # Each worker reads the parameter files for itself, so they must not change during the run either.
        more = [path for flag, path in pairwise(self.settings["ros_args"]) if flag == "--params-file"]
        parameters = map(Path, [*self.settings["params_files"], *more])
        journal = Journal([self.settings, setups, self.address], [*models, *parameters], self.resumes)
        jobs = [self._job(drive) for drive in drives]
        for job in jobs:
            for path in job.products.values():
                require_writable(path)
            if "output" in job.products and not journal.has_made(job, "output"):
                require_new(job.products["output"])

        start = partial(_BagWorker, self.settings, None if drives[0].expect_motion else drives[0].expected)
        results, pages = [unfinished(drive.bag) for drive in drives], {}
        try:
            with closing(run_jobs(jobs, start, journal, placement, "bags")) as finished:
                for place, value, failure in finished:
                    results[place] = replace(results[place], problems=[failure]) if failure else Result.from_json(value)
                    if self.files.report and not failure:
                        pages[place] = jobs[place].products["page"].relative_to(self.files.report.parent)
                    show(results[place])
        finally:
            self.files.write(results)
            if self.files.report:
                write_text(self.files.report, index_page(results, pages))
        return results

    def _job(self, drive: Drive) -> Job:
        products = {"output": drive.output} if drive.output else {}
        if report := self.files.report:
            products["page"] = report.with_name(f"{report.stem}_bags") / f"{drive.name}.html"
        bags = [path.parent if path.name == "metadata.yaml" else path for path in (drive.bag, drive.expected) if path]
        logs = [Path(f"{path}-wal") for path in bags if path.suffix == ".db3"]  # SQLite's last messages
        return Job(str(drive.bag), drive, (*bags, *logs), products)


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
