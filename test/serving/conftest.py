import numpy as np
import pytest

from support.devices import torch_device
from support.policy_client import loaded, serving


@pytest.fixture(scope="package")
def model(demo_files):
    """With its modality configs, loaded for small frames."""
    with torch_device() as device:
        yield loaded(demo_files / "groot", device, sizes=dict.fromkeys(("front", "wrist"), (32, 32)))


@pytest.fixture(scope="package")
def client(model):
    with serving(*model) as client:
        yield client


@pytest.fixture
def inputs():
    """The frames, states and instructions of a batch."""

    def draw(size=1, width=32, height=32):
        random = np.random.default_rng(0)
        video = {name: random.integers(0, 256, (size, 1, height, width, 3), np.uint8) for name in ("front", "wrist")}
        widths = {"single_arm": 5, "gripper": 1}
        state = {name: random.uniform(0, 90, (size, 1, it)).astype(np.float32) for name, it in widths.items()}
        return video, state, [f"pick up cube {row}" for row in range(size)]

    return draw
