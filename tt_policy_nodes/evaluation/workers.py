"""Episodes as jobs of `fleet`, which spreads them over workers and resumes an earlier run."""

from __future__ import annotations

import base64
import io
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tt_policy_nodes.datasets.folder import DatasetError
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.evaluation.plan import Plan, Settings
from tt_policy_nodes.evaluation.predictions import predict
from tt_policy_nodes.fleet import Job, Journal, Outcome, Placement, Seat, run_jobs


class Device(NamedTuple):
    """The one that really ran, which `auto` leaves open."""

    backend: str
    description: str
    precision: str


class Predicted(NamedTuple):
    episode: int
    problem: str = ""
    arrays: bytes = b""  # its `Predictions`, as an .npz file
    device: Device | None = None


def predict_episodes(
    plan: Plan, episodes: Sequence[int], placement: Placement, threads: int | None, resumes: bool, baselines: bool
) -> Generator[Predicted, None, None]:
    """Each episode as it ends. One that cannot be read fails alone."""
    dataset, jobs = plan.dataset, []
    videos = [name for name in plan.keys.cameras.values() if dataset.cameras[name].dtype == "video"]
    for episode in episodes:
        try:
            files = dataset.rows_path(episode), *(dataset.video_path(episode, name) for name in videos)
            jobs.append(Job(f"episode {episode}", episode, files))
        except DatasetError as error:
            yield Predicted(episode, str(error))
    settings = replace(plan.settings, dataset=str(dataset.root), baselines=baselines)
    tokenizer = [Path(name)] if (name := settings.loading.get("tokenizer")) else []
    shared = [*plan.checkpoint.paths(), *tokenizer, dataset.info_path.parent]
    journal = Journal([settings, replace(placement, workers=None), threads], shared, resumes)
    start = partial(_Worker, settings, placement, threads)
    with closing(run_jobs(jobs, start, journal, placement, "episodes")) as finished:
        for place, value, failure in finished:
            if problem := failure or value.get("problem"):
                yield Predicted(jobs[place].task, problem)
            else:
                yield Predicted(jobs[place].task, "", base64.b64decode(value["arrays"]), Device(*value["device"]))


class _Worker:
    def __init__(self, settings: Settings, placement: Placement, threads: int | None, seat: Seat) -> None:
        self._plan = plan = Plan(settings)
        device_id = placement.device_id if seat.device_id is None else seat.device_id
        options = {"data_config": settings.data_config} if settings.data_config else {}
        with ExitStack() as cleanup:
            self._device = DeviceManager(placement.backend, device_id, placement.precision, threads or seat.threads)
            cleanup.enter_context(self._device)
            self._policy = plan.checkpoint.load(
                self._device,
                embodiment=plan.embodiment.tag,
                camera_sizes=plan.camera_sizes,
                **options,
                **settings.loading,
            )
            if settings.baselines and settings.other_instruction is not None:
                self._policy.check_instruction(settings.other_instruction)
            self._device.start()
            cleanup.pop_all()

    def run(self, episode: int, products: Mapping[str, Path]) -> Outcome:
        try:
            predictions = predict(self._plan, self._policy, episode)
        except InputError as error:
            return Outcome({"problem": str(error)}, is_final=False)
        content, device = io.BytesIO(), self._device
        np.savez_compressed(content, **predictions)
        ran_on = Device(device.backend, device.description, device.effective_precision)
        return Outcome({"arrays": base64.b64encode(content.getvalue()).decode(), "device": list(ran_on)})

    def close(self) -> None:
        self._device.close()
