import itertools

import pytest

from support.autoware import straight_road
from support.recorded_drive import record
from tt_policy_nodes.scoring import score


@pytest.fixture
def road(tmp_path):
    """Along x from 0 to 300 m, 4 m wide, with a border at y = -2, 10 m/s, and the light 900 at x = 50."""
    (tmp_path / "road.osm").write_text(straight_road())
    return tmp_path / "road.osm"


@pytest.fixture
def scored(tmp_path, road):
    numbers = itertools.count()

    def scored(*arguments, settings=None, **contents):
        bag = record(tmp_path / f"bag{next(numbers)}", *arguments, **contents)
        return score(bag / f"{bag.name}.mcap", **{"map_path": road, **(settings or {})})

    return scored
