"""The back end and precision that made an expected bag, and those that a replay takes to match it."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

from tt_policy_nodes.backends.choice import BACKENDS, PRECISIONS, TRAITS, has_card
from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.autoware import CANDIDATE_TRAJECTORIES, TRAJECTORY
from tt_policy_nodes.nodes.diagnostics import DIAGNOSTICS_TYPE
from tt_policy_nodes.nodes.policy.chunks import ACTION_CHUNK

BACKEND_KEY, PRECISION_KEY = "tt_policy_nodes.backend", "tt_policy_nodes.precision"  # of a bag's custom data


class Origin(NamedTuple):
    """Each is None where the bag does not tell."""

    backend: str | None
    precision: str | None


def origin_of(bag: Bag) -> Origin | None:
    """None for a bag without chunks or trajectories, which no model made."""
    predictions = ACTION_CHUNK, TRAJECTORY, CANDIDATE_TRAJECTORIES
    if not any(topic.count and topic.type in predictions for topic in bag.topics.values()):
        return None
    recorded = bag.custom_data()
    backend, precision = recorded.get(BACKEND_KEY) or _backend_in_diagnostics(bag), recorded.get(PRECISION_KEY)
    return Origin(backend if backend in BACKENDS else None, precision if precision in PRECISIONS else None)


def following(
    origin: Origin, backend: str, device_id: int, precision: str, precision_is_given: bool
) -> tuple[str, str]:
    """The back end and precision for a replay whose parameters are these."""
    # Parameter files spell out the default, so it counts as a choice only beside a chosen back end.
    is_chosen = precision != "accurate" or (precision_is_given and backend != "auto")
    if backend == "auto":
        if origin.backend == "cuda" and _has_gpu(device_id, float32=origin.precision != "accurate"):
            backend = "cuda"
        else:
            backend = "ttnn" if origin.backend != "torch" and precision != "float32" and has_card() else "torch"
    has_float32 = TRAITS[backend].has_float32
    if origin.precision is None:
        # The first release recorded none. Off the card it computed in float32, whatever `precision` said.
        return backend, "float32" if has_float32 else precision
    applies = origin.backend == backend or (origin.precision == "float32" and has_float32)
    return backend, origin.precision if applies and not is_chosen else precision


def _has_gpu(device_id: int, float32: bool) -> bool:
    from tt_policy_nodes.backends.cuda.gpu import gpu_problem, is_interpreted  # imports torch

    return is_interpreted() or not gpu_problem(device_id, float32)


def _backend_in_diagnostics(bag: Bag) -> str | None:
    topics = [name for name, topic in bag.topics.items() if topic.type == DIAGNOSTICS_TYPE]
    for record in bag.records(topics) if topics else ():
        with suppress(InputError):
            for pair in (pair for status in record.message.decode().status for pair in status.values):
                if pair.key == "backend" and pair.value in BACKENDS:
                    return str(pair.value)
    return None
