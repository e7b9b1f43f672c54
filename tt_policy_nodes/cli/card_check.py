"""The doctor's run on a card: each kernel against torch, then the demo's two models, and a file with the results."""

from __future__ import annotations

import json
import os
import platform
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from importlib import metadata, util
from pathlib import Path
from typing import Any

from tt_policy_nodes.backends.card import access
from tt_policy_nodes.backends.card.cases import CASES, STOCK_LIMITS
from tt_policy_nodes.backends.graph import Graph
from tt_policy_nodes.backends.ops import Ops
from tt_policy_nodes.bench.card_model import modelled_milliseconds
from tt_policy_nodes.bench.measure import measure
from tt_policy_nodes.bench.workloads import Workload, planner_workloads, policy_workload
from tt_policy_nodes.cli.installation import SYSTEM_SFPI
from tt_policy_nodes.control.findings import Finding
from tt_policy_nodes.demo.world import MODELS
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.errors import DeviceError
from tt_policy_nodes.files import write_text

_RUNS = 20
_LIMITS = {"Planner": 0.12, "GR00T": 2.0}  # the largest difference from torch: metres, and the arm's degrees
_DRIVER_VERSION = Path("/sys/module/tenstorrent/version")
_LOG_LINES = 200


@dataclass
class _Compared:
    """A network without graphs, since only a load may upload tensors, and a case brings its own."""

    error: float
    graphs: tuple[Graph, ...] = ()


class _Report:
    """Written again before each step, so that it names the step in which the process hung or died."""

    def __init__(self, path: Path, device_id: int, findings: list[Finding]) -> None:
        self._path = path
        self.findings = findings
        self.results: dict[str, Any] = {"versions": _versions(device_id), "operations": {}}

    def write(self, running: str | None) -> None:
        lines = []
        if path := access.log_file():
            with suppress(OSError):
                lines = path.read_text(errors="replace").splitlines()[-_LOG_LINES:]
        whole = {"unfinished": running, "findings": list(map(asdict, self.findings)), **self.results, "log": lines}
        write_text(self._path, json.dumps(whole, indent=1) + "\n")
        self.running = running


def run_on_card(mock: bool, device_id: int, path: Path, earlier: list[Finding]) -> Iterator[Finding]:
    """`earlier` are the findings so far, which go into the file too."""
    if not mock and device_id in access.card_ids() and (reason := access.why_unavailable(device_id)):
        yield Finding("warning", f"Nothing was run. {reason}")
        return
    report = _Report(path, device_id, earlier)
    for finding in _checks(mock, device_id, report):
        report.findings.append(finding)
        yield finding
    report.write(None)
    yield Finding("ok", f"The results are in {path}. Please send us that file.")


def _checks(mock: bool, device_id: int, report: _Report) -> Iterator[Finding]:
    report.write("opening the card")
    # The simulator is too slow for any limit.
    timeout = None if os.environ.get("TT_METAL_SIMULATOR") else access.HANG_SECONDS / 2
    try:
        with DeviceManager("mock" if mock else "ttnn", device_id, device_timeout=timeout) as device:
            yield Finding("ok", f"Opened {device.description}.")
            yield from _operations(device, report)
            yield from _models(device, report)
            report.write("closing the card")
    except DeviceError as error:
        yield Finding("error", f"Stopped at {report.running}: {error}")


def _operations(device: DeviceManager, report: _Report) -> Iterator[Finding]:
    from tt_policy_nodes.backends.card.comparison import case_error, patches_error  # imports ttnn

    def compared(check: Callable[[Ops], float], ops: Ops) -> _Compared:
        return _Compared(check(ops))

    checks: dict[str, tuple[Callable[[Ops], float], float]] = {
        **{name: (partial(case_error, case), limit) for name, (case, limit) in CASES.items()},
        "patches": (patches_error, 0.0),
    }
    limits = STOCK_LIMITS if "stock operations" in device.description else {}
    for name, (check, own_limit) in checks.items():
        if (limit := limits.get(name, own_limit)) is None:
            continue
        report.write(name)
        error = device.load("operation", partial(compared, check)).error
        device.unload("operation")
        report.results["operations"][name] = {"error": error if device.has_values else None, "limit": limit}
        yield _judged(name, error if device.has_values else None, limit)


def _models(device: DeviceManager, report: _Report) -> Iterator[Finding]:
    def load(device: DeviceManager) -> list[Workload]:
        plans = planner_workloads(device, str(MODELS / "car"), ["typical"])
        return [*plans, policy_workload(device, str(MODELS / "arm"), None, (252, 168))]

    report.write("the demo's models")
    report.results["models"] = measure(device, load, _RUNS, None, check=True, peers=False)
    for (title, entry), limit in zip(report.results["models"]["workloads"].items(), _LIMITS.values(), strict=True):
        errors = {name: error["max"] for name, error in entry.get("difference_from_torch", {}).items()}
        yield from (_judged(f"{title}, {name}", error, limit) for name, error in errors.items())
        measured = sum(stage.get("measured_ms", 0) for stage in entry["stages"].values())
        took = f"took {measured:.1f} ms" if measured else "were not timed"
        modelled = "{:.1f} ms ({:.1f} to {:.1f})".format(*modelled_milliseconds(entry))
        yield Finding("ok", f"{title}: its stages {took}, and the model of a P150 says {modelled}.")


def _judged(name: str, error: float | None, limit: float) -> Finding:
    if error is None:
        return Finding("ok", f"{name}: accepted. The mock card computes no values.")
    return Finding("ok" if error <= limit else "error", f"{name}: {error:.2g} from torch, with a limit of {limit:g}.")


def _versions(device_id: int) -> dict[str, str]:
    """What is missing is left out."""
    versions = {"python": platform.python_version(), "system": platform.platform()}
    for name in ("tt_policy_nodes", "ttnn", "torch", "numpy"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    with suppress(OSError):
        versions["driver"] = _DRIVER_VERSION.read_text().strip()
    for name, file in {"card": "tt_card_type", "firmware": "tt_fw_bundle_ver"}.items():
        if fact := access.card_fact(device_id, file):
            versions[name] = fact
    package = util.find_spec("ttnn")
    root = os.environ.get("TT_METAL_RUNTIME_ROOT") or Path(package.origin or "" if package else "").parent
    for folder in (SYSTEM_SFPI, Path(root, "runtime/sfpi")):  # ttnn prefers the last
        with suppress(OSError, subprocess.SubprocessError):
            answer = subprocess.check_output([folder / "compiler/bin/riscv-tt-elf-g++", "--version"], text=True)
            versions["sfpi"] = answer.partition("\n")[0]
    return versions
