import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tt_policy_nodes.backends.cpu import resize


@pytest.fixture(autouse=True)
def _nothing_kept():
    resize._resizer.cache_clear()
    yield
    resize._resizer.cache_clear()


def assert_equals_opencv(frame, height, width):
    wanted = cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)
    assert_array_equal(resize.resize_by_area(frame, height, width), wanted)


def test_the_kernel_gives_opencvs_pixels_at_cameras_sizes_and_at_odd_ones():
    random = np.random.default_rng(1)
    sizes = [(480, 640, 256), (360, 640, 256), (720, 1280, 256), (1080, 1920, 256), (640, 480, 224), (1001, 1003, 1000)]
    for rows, columns, edge in [*sizes, *random.integers((50, 50, 16), (400, 400, 50), (40, 3)).tolist()]:
        height, width = (round(side * edge / min(rows, columns)) for side in (rows, columns))
        noise = random.integers(0, 256, (rows, columns, 3), np.uint8)
        for frame in (noise, noise[::-1] // 128, np.full_like(noise, 255)):  # two levels give many ties
            assert_equals_opencv(frame, height, width)
        if rows % height or columns % width:
            assert isinstance(resize._resizer(noise.shape, height, width), resize._Shrink)


def test_opencv_resizes_where_the_kernel_cannot_be_built_or_disagrees(monkeypatch):
    noise = np.random.default_rng(1).integers(0, 256, (48, 64, 3), np.uint8)
    monkeypatch.setattr(resize, "_SLIVER", 0.4)
    assert_equals_opencv(noise, 25, 34)
    monkeypatch.setenv("CC", "false")
    assert_equals_opencv(noise, 26, 35)
