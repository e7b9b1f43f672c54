"""Which node and which device each worker gets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain, cycle, islice, zip_longest
from typing import Any, NamedTuple

import psutil

from tt_policy_nodes.backends.card.access import card_ids
from tt_policy_nodes.backends.choice import TRAITS
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.fleet.jobs import Placement, Seat


class Machine(NamedTuple):
    id: str  # Ray's
    name: str
    cpus: int
    gpus: int
    cards: Sequence[int]


class Place(NamedTuple):
    machine: Machine
    seat: Seat
    is_card: bool = False
    gpus: int = 0  # that Ray sets aside. The worker sees no other, so its own is number 0

    def __str__(self) -> str:
        device = f" (card {self.seat.device_id})" if self.is_card else " (a GPU)" if self.gpus else ""
        return f"{self.machine.name}{device}"


def this_machine(node: Mapping[str, Any], threads: str) -> Machine:
    """Runs on the node that Ray describes so. `threads` is the user's OMP_NUM_THREADS: Ray sets a worker's own to 1."""
    cpus, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
    # As many as torch takes by itself, so that a lone worker computes as the command's own process would.
    cores = int(threads) if threads.isdecimal() else psutil.cpu_count(logical=False) or cpus
    return Machine(node["NodeID"], node["NodeManagerAddress"], max(min(cpus, cores), 1), gpus, card_ids())


def places(machines: Sequence[Machine], placement: Placement) -> list[Place]:
    """As `auto` chooses: cards, else GPUs, else CPUs. Never a mix, whose roundings would differ from bag to bag."""
    if not machines:
        raise ConfigError("The Ray cluster has no node with a CPU.")
    is_auto = placement.backend == "auto"
    processor = None if is_auto else TRAITS[placement.backend].processor
    found: list[Place] = []
    if processor == "card" or (is_auto and placement.precision != "float32"):
        found = _in_turns([_cards(each, placement.device_id) for each in machines])
    if not found and (processor == "gpu" or is_auto):
        found = _in_turns([_gpus(each, placement.device_id) for each in machines])
    if found and (placement.workers or 0) > len(found):
        raise ConfigError(f"Each of {placement.workers} workers needs a card or a GPU, and there are {len(found)}.")
    # Without the device that is asked for, the worker says what is wrong.
    plain = [Place(each, Seat()) for each in machines]
    chosen = list(islice(cycle(found or plain), placement.workers or len(found or plain)))
    sharing = Counter(place.machine.id for place in chosen)
    return [
        place._replace(seat=place.seat._replace(threads=max(place.machine.cpus // sharing[place.machine.id], 1)))
        for place in chosen
    ]


def _cards(machine: Machine, device_id: int) -> list[Place]:
    return [Place(machine, Seat(card), is_card=True) for card in machine.cards if device_id in (0, card)]


def _gpus(machine: Machine, device_id: int) -> list[Place]:
    if device_id:
        return [Place(machine, Seat(device_id))] * (device_id < machine.gpus)
    return [Place(machine, Seat(0), gpus=1)] * machine.gpus


def _in_turns(by_machine: Sequence[Sequence[Place]]) -> list[Place]:
    """So that fewer workers than devices still use every node."""
    return [place for place in chain(*zip_longest(*by_machine)) if place]
