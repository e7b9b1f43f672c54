import pytest

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.fleet import Placement
from tt_policy_nodes.fleet.seats import Machine, places

CPU, GPUS = Machine("1", "cpu", 8, 0, []), Machine("2", "gpus", 8, 2, [])
CARDS, CARD = Machine("3", "cards", 8, 1, [0, 2]), Machine("4", "card", 4, 0, [0])


@pytest.mark.parametrize(
    ("machines", "asked", "seats"),  # a seat is its machine, device_id, threads, and the GPUs that Ray sets aside
    [
        ([CPU], {}, [("cpu", None, 8, 0)]),
        ([CPU], {"workers": 3}, [("cpu", None, 2, 0)] * 3),
        ([CPU, GPUS], {}, [("gpus", 0, 4, 1)] * 2),
        ([CPU, GPUS], {"backend": "torch"}, [("cpu", None, 8, 0), ("gpus", None, 8, 0)]),
        ([GPUS], {"device_id": 1}, [("gpus", 1, 8, 0)]),
        ([GPUS, CARDS, CARD], {}, [("cards", 0, 4, 0), ("card", 0, 4, 0), ("cards", 2, 4, 0)]),
        ([CARDS, CARD], {"workers": 2}, [("cards", 0, 8, 0), ("card", 0, 4, 0)]),
        ([CARDS, CARD], {"device_id": 2}, [("cards", 2, 8, 0)]),
        ([CARDS], {"precision": "float32"}, [("cards", 0, 8, 1)]),
    ],
)
def test_each_worker_owns_one_device_of_one_kind(machines, asked, seats):
    assert [(it.machine.name, *it.seat, it.gpus) for it in places(machines, Placement(**asked))] == seats


def test_workers_never_share_a_device():
    with pytest.raises(ConfigError, match="Each of 3 workers needs a card or a GPU, and there are 2"):
        places([CARDS], Placement(workers=3))
