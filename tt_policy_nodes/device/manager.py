"""`DeviceManager`: opens the back end once, holds the models, and runs their calls in turn."""

from __future__ import annotations

import atexit
import gc
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import partial
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeVar

from tt_policy_nodes.backends.card.access import with_log
from tt_policy_nodes.backends.choice import (
    BACKENDS,
    PRECISIONS,
    TRAITS,
    has_card,
    open_backend,
    resolve_backend,
    start_backend,
)
from tt_policy_nodes.device.allocator import return_freed_memory, reuse_freed_memory
from tt_policy_nodes.device.kinds import Network, Plain, find_kind
from tt_policy_nodes.device.scheduler import Scheduler
from tt_policy_nodes.errors import ConfigError, DeviceError, PolicyNodesError, choices

if TYPE_CHECKING:
    import torch

    from tt_policy_nodes.backends.graph import Backend, Call, Stage
    from tt_policy_nodes.backends.ops import Ops

_CLOSE_TIMEOUT = 30.0  # seconds; longer than any one stage or kernel compilation
_CLOSE_TIMEOUT_AFTER_HANG = 1.0

log = logging.getLogger(__name__)

N = TypeVar("N", bound=Network)


class DeviceManager:
    """Load the models, call `start`, and then use them from any thread.

    `backend` is "ttnn", "cuda", "torch" (the CPU), "mock" (ttnn with no card and no values) or "auto", which takes a
    card, then a GPU, then the CPU. `precision` is "accurate", "fast" or "float32", and `effective_precision` is what
    the back end makes of it. `threads` limits torch's CPU threads. Once a stage of a model has taken `device_timeout`
    seconds, every call raises DeviceError. `stock_operations` keeps a card to ttnn's own kernels.

    With a card, make the first one on the main thread, where the driver must start.

    It also tunes the process's allocator, and closes the device on SIGTERM unless the program handles that itself.
    A program that wants its process left alone says `tunes_process=False`.
    """

    def __init__(
        self,
        backend: str = "auto",
        device_id: int = 0,
        precision: str = "accurate",
        threads: int | None = None,
        device_timeout: float | None = None,
        *,
        stock_operations: bool = False,
        tunes_process: bool = True,
    ) -> None:
        if backend not in BACKENDS:
            raise ConfigError(f"Unknown backend '{backend}'. {choices(backend, BACKENDS)}")
        if precision not in PRECISIONS:
            raise ConfigError(f"Unknown precision '{precision}'. {choices(precision, PRECISIONS)}")
        if device_id < 0:
            raise ConfigError(f"device_id must not be negative, but is {device_id}.")
        if threads is not None and threads < 1:
            raise ConfigError(f"threads must be at least 1, but is {threads}.")
        if device_timeout is not None and not device_timeout > 0:
            raise ConfigError(f"device_timeout must be above 0, but is {device_timeout}.")
        self.backend = resolve_backend(backend, device_id, precision)
        self.device_id, self.precision, self.device_timeout = device_id, precision, device_timeout
        self.stock_operations = stock_operations
        self.is_abandoned = False  # `close` had to leave it open
        self.last_run: dict[str, tuple[float, float]] = {}  # by model: `time.perf_counter` before and after
        self._networks: dict[str, Network] = {}
        self._last_stages: dict[str, Sequence[Stage]] = {}
        self._frozen: set[str] = set()
        self._started = False
        self._fault: str | None = None
        self._backend: Backend | None = None
        self._scheduler = Scheduler(device_timeout)
        atexit.register(self.close)
        self._tunes_process, self._catches_sigterm = tunes_process, tunes_process and _catch_sigterm()
        try:
            start_backend(self.backend, device_id, precision == "float32")
            self.description = self._scheduler.exclusive(lambda: self._open(threads))
        except BaseException:
            self.close()
            raise
        self.effective_precision = self._opened.precision
        passed_over = ""
        if backend == "auto" and self.backend != "ttnn":
            card = "the card has no float32" if has_card() else "no card found"
            passed_over = f" ({card}, and no GPU to use)" if self.backend == "torch" else f" ({card})"
        log.info("Back end: %s%s", self.description, passed_over)

    @property
    def has_values(self) -> bool:
        """False on the mock card, where every result is zeros."""
        return TRAITS[self.backend].has_values

    def __enter__(self) -> DeviceManager:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start(self) -> None:
        """Warm up every loaded model and capture its traces. Models loaded later cause a new capture of all."""

        def prepare() -> None:
            if not self._started:
                self._prepare(self._networks)
                self._started = True

        self._scheduler.exclusive(prepare)

    def close(self) -> None:
        """End the stage in flight, fail waiting calls and release the device. A second call does nothing."""
        if self._backend is not None:
            self._backend.ops.cancelled.set()
        if not self._scheduler.stop(self._shut, _CLOSE_TIMEOUT_AFTER_HANG if self._scheduler.hang else _CLOSE_TIMEOUT):
            self.is_abandoned = True
            advice = with_log(" Reset the card with tt-smi -r.") if self.backend == "ttnn" else ""
            log.error("The device does not answer, and was left open.%s", advice)
        atexit.unregister(self.close)
        if self._catches_sigterm and threading.current_thread() is threading.main_thread():
            if signal.getsignal(signal.SIGTERM) is _exit_on_signal:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
            self._catches_sigterm = False

    def costs(self) -> dict[str, dict[str, Any]]:
        """What each model's last call dispatched: totals, and each stage under "stages". Off the card, only "flops"."""

        def count() -> dict[str, dict[str, Any]]:
            counted = {name: self._opened.costs(stages) for name, stages in self._last_stages.items()}
            return {name: {**_totals(list(each.values())), "stages": each} for name, each in counted.items() if each}

        return self._scheduler.exclusive(count)

    def stage_seconds(self, name: str) -> dict[str, float]:
        """On a card, replay each stage of a model's last call alone, and give its least time. Empty elsewhere."""
        return self._scheduler.exclusive(lambda: self._opened.stage_seconds(self._last_stages.get(name, ())))

    def memory(self) -> dict[str, int]:
        """The card's DRAM outside its trace region, that region, and the programs in all traces. Empty elsewhere."""
        return self._scheduler.exclusive(self._opened.memory)

    def freeze(self, reason: str) -> None:
        """Refuse changes of shape or model, which stop the device for a long time, until `thaw(reason)`."""
        self._frozen.add(reason)

    def thaw(self, reason: str) -> None:
        self._frozen.discard(reason)

    def load(self, name: str, build: Callable[[Ops], N], replaces: Network | None = None) -> N:
        """Build a model's network on the device thread. If that or the new capture fails, the old set-up stays."""
        return self._scheduler.exclusive(lambda: self._load(name, build, replaces))

    def unload(self, name: str) -> None:
        """Forget a model. The next load frees its traces."""

        def forget() -> None:
            self._networks.pop(name, None)
            self._last_stages.pop(name, None)
            gc.collect()

        self._scheduler.exclusive(forget)

    def run(
        self, name: str, network: Network, call: Call, urgent: bool = False, is_wanted: Callable[[], bool] | None = None
    ) -> dict[str, torch.Tensor]:
        """Run a loaded network and wait for its outputs. An urgent call overtakes others at their next stage border."""
        began = time.perf_counter()
        outputs = self._scheduler.result(self._scheduler.submit(self._stages(name, network, call, is_wanted), urgent))
        self.last_run[name] = began, time.perf_counter()
        return outputs

    def attach(self, kind: str, settings: Plain, files: Iterable[Path] = (), replaces: Any = None) -> Any:
        """`load` for a model of `device.kinds`. A `DeviceClient` has this method and the next two as well."""
        return self.load(kind, find_kind(kind).read(settings), replaces)

    def facts(self, kind: str, network: Any) -> Plain:
        return find_kind(kind).facts(network)

    def infer(self, kind: str, network: Any, request: Plain) -> Plain:
        served = find_kind(kind)
        return served.infer(network, request, partial(self.run, kind, network, urgent=served.IS_URGENT))

    @property
    def _opened(self) -> Backend:
        assert self._backend is not None
        return self._backend

    def _open(self, threads: int | None) -> str:
        fast, float32 = self.precision == "fast", self.precision == "float32"
        self._backend = open_backend(
            self.backend,
            self.device_id,
            fast,
            threads,
            float32,
            stock_operations=self.stock_operations,
            timed=self._scheduler.timed,
        )
        return self._backend.description

    def _shut(self) -> None:
        self._networks.clear()
        self._last_stages.clear()
        if self._backend is not None:
            self._backend.close()

    def _load(self, name: str, build: Callable[[Ops], N], replaces: Network | None) -> N:
        if self._networks.get(name) is not replaces:
            raise ConfigError(
                f"This device manager already holds another {name} model, and has room for one of each kind."
            )
        if self._started and (reasons := self._frozen.copy()):
            raise ConfigError(f"Models and shapes cannot change now: {', '.join(sorted(reasons))}.")
        self._opened.release()
        try:
            network = self._build(name, build)
            if self._started:
                self._prepare({**self._networks, name: network})
        except Exception as error:
            if self._started:
                self._restore(error)
            raise
        self._networks[name] = network
        self._last_stages.pop(name, None)
        return network

    def _build(self, name: str, build: Callable[[Ops], N]) -> N:
        if self._tunes_process:
            return_freed_memory()
        try:
            return build(self._opened.ops)
        except PolicyNodesError:
            raise
        except RuntimeError as error:
            cause = self._opened.explain(error)
            raise DeviceError(f"Loading the {name} model onto {self.backend} failed: {cause}") from error

    def _prepare(self, networks: dict[str, Network]) -> None:
        if self._tunes_process:
            reuse_freed_memory()
        try:
            self._opened.prepare([graph for network in networks.values() for graph in network.graphs])
        except PolicyNodesError:
            raise
        except RuntimeError as error:
            raise DeviceError(
                f"Warming up and capturing on {self.backend} failed: {self._opened.explain(error)}"
            ) from error

    def _restore(self, cause: Exception) -> None:
        gc.collect()  # frees what the failed model had put on the card
        try:
            self._prepare(self._networks)
        except DeviceError as error:
            self._fault = f"{error} (after a failed change of model: {cause})"

    def _stages(
        self, name: str, network: Network, call: Call, is_wanted: Callable[[], bool] | None
    ) -> Generator[None, None, dict[str, torch.Tensor]]:
        if is_wanted and not is_wanted():
            raise ConfigError("The call was withdrawn while it was queued.")
        if fault := self._fault or self._scheduler.hang:
            raise DeviceError(fault)
        if not self._started:
            raise ConfigError("Call start() on the device manager after loading the models and before using them.")
        if self._networks.get(name) is not network:
            raise ConfigError(f"This {name} model has been replaced by another.")
        try:
            outputs = yield from self._opened.run(call)
        except Exception as error:  # C++ errors also arrive as ValueError, IndexError and MemoryError
            raise DeviceError(f"The {name} model failed on {self.backend}: {self._opened.explain(error)}") from error
        self._last_stages[name] = call.stages
        return outputs


def _totals(stages: Sequence[dict[str, int]]) -> dict[str, int]:
    return {key: (max if key.startswith("peak_") else sum)([stage[key] for stage in stages]) for key in stages[0]}


def _exit_on_signal(number: int, frame: FrameType | None) -> None:
    sys.exit(128 + number)


def _catch_sigterm() -> bool:
    """By default SIGTERM ends Python with the card open, which can leave it hung. A program's own handler stays."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        return False
    signal.signal(signal.SIGTERM, _exit_on_signal)
    return True
