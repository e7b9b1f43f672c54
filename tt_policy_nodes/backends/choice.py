"""Which back end runs. torch and ttnn are imported only once one is opened."""

from __future__ import annotations

from typing import TYPE_CHECKING

from tt_policy_nodes.backends.card import host

if TYPE_CHECKING:
    from tt_policy_nodes.backends.graph import Backend

BACKENDS = ("auto", "ttnn", "torch", "cuda", "mock")


def resolve_backend(name: str) -> str:
    """A card that is busy, broken or without its driver is an error, and no reason to take torch."""
    if name != "auto":
        return name
    return "ttnn" if host.card_ids() or host.card_on_bus() else "torch"


def open_backend(name: str, device_id: int, fast: bool, threads: int | None) -> Backend:
    if name in ("torch", "cuda"):
        from tt_policy_nodes.backends.torch_backend import TorchBackend

        return TorchBackend(threads, gpu=device_id if name == "cuda" else None)

    claim = host.claim(device_id, mock=name == "mock")
    try:
        from tt_policy_nodes.backends.card.backend import CardBackend

        return CardBackend(claim, fast)
    except BaseException:
        claim.release()
        raise
