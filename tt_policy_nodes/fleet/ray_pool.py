"""Workers as Ray's actors: one on each seat, started again if it dies, and each with one attempt at a time."""

from __future__ import annotations

import logging
import os
import threading
from collections import deque
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tt_policy_nodes.errors import ConfigError, DeviceError, PolicyNodesError, gist
from tt_policy_nodes.fleet.cluster import connected
from tt_policy_nodes.fleet.fingerprints import own_code
from tt_policy_nodes.fleet.jobs import Attempt, Lost, Outcome, Placement, Seat, Start, Worker
from tt_policy_nodes.fleet.progress import Progress, progress_to
from tt_policy_nodes.fleet.seats import Machine, Place, places, this_machine

_MOST_STARTS = 3  # in a row that do not get as far as a job
_CLOSE_TIMEOUT = 35.0  # seconds; a device's own is 30
_PROGRESS_PERIOD = 1.0  # seconds

log = logging.getLogger(__name__)

Reply = tuple[Any, list[logging.LogRecord]]  # a value or an error, and what was logged meanwhile


class _Actor:
    """It has two threads, so that `share` answers, and `close` can release a card, while `run` is under way."""

    def __init__(self) -> None:
        self._worker: Worker | None = None
        self._share = 0.0
        self._loading = threading.Lock()
        self._records: SimpleQueue[logging.LogRecord] = SimpleQueue()
        logger = logging.getLogger("tt_policy_nodes")
        logger.addHandler(QueueHandler(self._records))
        logger.setLevel(logging.INFO)

    def start(self, start: Start, seat: Seat, folder: Path, code: str) -> Reply:
        def load() -> None:
            if own_code() != code:
                raise ConfigError("It has another version of tt_policy_nodes. Install the same one on every node.")
            if not folder.is_dir():
                raise ConfigError(f"It lacks {folder}. Every node needs the files under the same paths.")
            os.chdir(folder)
            with self._loading:
                self._worker = start(seat)

        return self._reply(load)

    def run(self, attempt: Attempt) -> Reply:
        self._share = 0.0
        with progress_to(lambda share: setattr(self, "_share", share)):
            return self._reply(lambda: self._worker and self._worker.run(attempt.task, attempt.products))

    def share(self) -> float:
        return self._share

    def close(self) -> None:
        with self._loading:
            if self._worker:
                self._worker.close()

    def _reply(self, work: Callable[[], Any]) -> Reply:
        try:
            value = work()
        except PolicyNodesError as error:
            value = error
        return value, [self._records.get() for _ in range(self._records.qsize())]


@dataclass
class _Slot:
    place: Place
    actor: Any = None
    call: Any = None  # that is under way
    attempt: Attempt | None = None  # of that call, or None while the models load
    failed_starts: int = 0


def on_ray(
    queue: deque[Attempt], start: Start, placement: Placement, progress: Progress
) -> Generator[tuple[Attempt, Outcome | Lost], None, None]:
    with ExitStack() as cleanup:
        cleanup.enter_context(connected(placement.address))
        actors = _Actors(start)
        slots = [_Slot(place) for place in places(actors.machines(), placement)[: len(queue)]]
        cleanup.callback(actors.end, slots)
        log.info("Starting %d worker(s) on Ray: %s.", len(slots), ", ".join(str(slot.place) for slot in slots))
        while queue or any(slot.attempt for slot in slots):
            for slot in slots:
                if queue and slot.actor is None:
                    actors.start(slot)
                elif queue and slot.call is None:
                    slot.attempt = queue.popleft()
                    slot.call = slot.actor.run.remote(slot.attempt)
            slot, value = actors.next_reply(slots, progress)
            attempt, slot.attempt = slot.attempt, None
            if isinstance(value, Exception):
                actors.end([slot])
            if attempt:
                slot.failed_starts = 0
                yield attempt, Lost(f"{slot.place}: {_cause(value)}") if isinstance(value, Exception) else value
            elif isinstance(value, Exception):
                _note_failed_start(slot, value, slots)


def _note_failed_start(slot: _Slot, error: Exception, slots: list[_Slot]) -> None:
    """An error of ours would only come again. The run goes on for as long as any seat is left."""
    slot.failed_starts += 1
    if isinstance(error, PolicyNodesError) or slot.failed_starts >= _MOST_STARTS:
        slots.remove(slot)
        text = f"The worker on {slot.place} cannot start. {_cause(error)}"
        if not slots:
            raise (type(error) if isinstance(error, PolicyNodesError) else DeviceError)(text) from error
        log.warning("Warning: %s", text)


def _cause(error: Exception) -> str:
    if isinstance(error, ray.exceptions.RayActorError):
        return "Its process or its node has ended. If it was not killed, it may have run out of memory."
    return str(error) if isinstance(error, PolicyNodesError) else gist(getattr(error, "cause", error))


class _Actors:
    """All the calls to Ray."""

    def __init__(self, start: Start) -> None:
        self._start, self._code = start, own_code()
        self._class = ray.remote(_Actor)

    def machines(self) -> list[Machine]:
        """A cluster's head is often given no CPUs, so that it gets no work."""
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        look, threads = ray.remote(this_machine), os.environ.get("OMP_NUM_THREADS", "")
        calls = [look.options(**_on(node["NodeID"])).remote(node, threads) for node in nodes]
        try:
            return ray.get(calls)
        except ray.exceptions.RayError as error:
            raise DeviceError(f"Every node needs tt_policy_nodes, and one cannot run it: {gist(error)}") from error

    def start(self, slot: _Slot) -> None:
        place = slot.place
        slot.actor = self._class.options(**_on(place.machine.id), num_gpus=place.gpus, max_concurrency=2).remote()
        slot.call = slot.actor.start.remote(self._start, place.seat, Path.cwd(), self._code)

    def next_reply(self, slots: list[_Slot], progress: Progress) -> tuple[_Slot, Any]:
        calls = {slot.call: slot for slot in slots if slot.call is not None}
        while not (ready := ray.wait(list(calls), timeout=_PROGRESS_PERIOD)[0]):
            asked = {slot.attempt.place: slot.actor.share.remote() for slot in slots if slot.attempt}
            with suppress(ray.exceptions.RayError):  # a worker is slow to answer, or is lost, as its own call will show
                for place, share in zip(asked, ray.get(list(asked.values()), timeout=_PROGRESS_PERIOD), strict=True):
                    progress.advance(place, share)
        (call,) = ready
        calls[call].call = None
        try:
            value, records = ray.get(call)
        except ray.exceptions.RayError as error:
            return calls[call], error
        for record in records:
            logging.getLogger(record.name).log(record.levelno, "%s", record.msg)
        return calls[call], value

    def end(self, slots: list[_Slot]) -> None:
        """A card that is left open can hang, so its worker gets the time to close it."""
        if closing := [slot.actor.close.remote() for slot in slots if slot.actor and slot.place.is_card]:
            ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_TIMEOUT)
        for slot in slots:
            if slot.actor:
                ray.kill(slot.actor)
                slot.actor = slot.call = None


def _on(node: str) -> dict[str, Any]:
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}
