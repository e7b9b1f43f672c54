"""Which back end runs. torch and ttnn are imported only once one is opened."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Literal, NamedTuple

from tt_policy_nodes.backends.card import access
from tt_policy_nodes.errors import ConfigError

if TYPE_CHECKING:
    from tt_policy_nodes.backends.graph import Backend


class Traits(NamedTuple):
    """What is known of a back end before it is opened. An open one's `Ops` state the rest."""

    processor: Literal["card", "gpu", "cpu"] | None  # what it computes on
    has_float32: bool = True
    accurate_is_float32: bool = False
    has_values: bool = True  # else every result is zeros


TRAITS = {
    "ttnn": Traits("card", has_float32=False),
    "torch": Traits("cpu", accurate_is_float32=True),
    "cuda": Traits("gpu"),
    "mock": Traits(None, has_float32=False, has_values=False),
}
BACKENDS = ("auto", *TRAITS)
PRECISIONS = ("accurate", "fast", "float32")

log = logging.getLogger(__name__)


def has_card() -> bool:
    """Also one that is busy, broken or without its driver: that is an error, and no reason to run elsewhere."""
    return bool(access.card_ids()) or access.card_on_bus()


def resolve_backend(name: str, device_id: int = 0, precision: str = "accurate") -> str:
    """`auto` takes a card, then a GPU, then the CPU. A card cannot compute in float32."""
    if name != "auto":
        return name
    if precision != "float32" and has_card():
        return "ttnn"

    from tt_policy_nodes.backends.cuda.gpu import gpu_count, gpu_problem

    if gpu_count():
        if not (problem := gpu_problem(device_id, precision == "float32")):
            return "cuda"
        log.warning("The GPU is not used. %s", problem)
    return "torch"


def start_backend(name: str, device_id: int, float32: bool = False) -> None:
    """The part of `open_backend` that belongs on the main thread, for a caller that opens it on another."""
    if float32 and not TRAITS[name].has_float32:
        raise ConfigError(f"A card cannot compute in float32. Use backend:=cuda or torch in place of {name}.")
    if name in ("ttnn", "mock"):
        access.start_driver(device_id, mock=name == "mock")


def open_backend(
    name: str,
    device_id: int,
    fast: bool,
    threads: int | None,
    float32: bool = False,
    *,
    stock_operations: bool = False,
    timed: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> Backend:
    """The last two are those of `CardBackend`."""
    start_backend(name, device_id, float32)
    if name == "torch":
        from tt_policy_nodes.backends.torch_backend import TorchBackend

        return TorchBackend(threads, None, fast)
    if name == "cuda":
        from tt_policy_nodes.backends.cuda.backend import open_gpu

        return open_gpu(device_id, float32, threads)

    claim = access.claim(device_id, mock=name == "mock")
    try:
        from tt_policy_nodes.backends.card.backend import CardBackend

        return CardBackend(claim, fast, stock_operations, timed)
    except BaseException:
        claim.release()
        raise
