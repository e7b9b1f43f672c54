import platform
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from support.paths import ROOT
from tt_policy_nodes.backends.cpu import resize
from tt_policy_nodes.errors import InputError


@pytest.fixture(autouse=True)
def _nothing_kept():
    resize._area_resizer.cache_clear()
    resize._antialiasing_resizer.cache_clear()
    yield
    resize._area_resizer.cache_clear()
    resize._antialiasing_resizer.cache_clear()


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
            assert isinstance(resize._area_resizer(noise.shape, height, width), resize._Kernel)


def test_opencv_resizes_where_the_kernel_cannot_be_built_or_disagrees(monkeypatch):
    noise = np.random.default_rng(1).integers(0, 256, (48, 64, 3), np.uint8)
    monkeypatch.setattr(resize, "_SLIVER", 0.4)
    assert_equals_opencv(noise, 25, 34)
    monkeypatch.setenv("CC", "false")
    assert_equals_opencv(noise, 26, 35)


ANTIALIASED = [("bicubic", False), ("bilinear", False), ("bilinear", True)]


def assert_equals_torch(frame, size, mode, in_float):
    values = frame.astype(np.float32) / np.float32(255) if in_float else frame.copy()
    image = torch.from_numpy(values).permute(2, 0, 1)[None]
    wanted = torch.nn.functional.interpolate(image, size, mode=mode, antialias=True)[0].permute(1, 2, 0).numpy()
    wanted = (wanted * np.float32(255)).astype(np.uint8) if in_float else wanted
    assert_array_equal(resize.resize_antialiased(frame, size, mode, in_float), wanted, f"{frame.shape} to {size}")


@pytest.mark.parametrize(("mode", "in_float"), ANTIALIASED)
def test_the_kernel_gives_torchs_pixels_at_cameras_sizes_and_at_odd_ones(mode, in_float):
    random = np.random.default_rng(2)
    sizes = [(256, 341, 256, 352), (256, 455, 256, 448), (341, 256, 352, 256), (224, 224, 224, 224), (16, 16, 256, 256)]
    sizes += [
        (456, 608, 224, 224),
        (684, 1216, 224, 224),
        (1026, 1824, 224, 224),
        (8192, 20, 16, 99),
        (9, 8192, 99, 16),
    ]
    for rows, columns, *size in [*sizes, *random.integers(15, 300, (60, 4)).tolist()]:
        noise = random.integers(0, 256, (rows, columns, 3), np.uint8)
        # Edges overshoot, and in a flat area the last bit of a float decides the level.
        flat = noise[np.arange(rows) // 32][:, np.arange(columns) // 32]
        for frame in (noise, noise // 128 * 255, flat, np.full_like(noise, 255)):
            assert_equals_torch(frame, tuple(size), mode, in_float)
        assert isinstance(resize._antialiasing_resizer(noise.shape, tuple(size), mode, in_float), resize._Kernel)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other CPUs always run this form")
def test_the_kernel_gives_the_same_pixels_without_avx2(monkeypatch):
    monkeypatch.setenv("CC", "gcc -mno-avx2")
    noise = np.random.default_rng(3).integers(0, 256, (100, 300, 3), np.uint8)
    for size in ((128, 320), (100, 200), (33, 50), (16, 16)):
        assert_equals_torch(noise, size, "bicubic", False)
        assert isinstance(resize._antialiasing_resizer(noise.shape, size, "bicubic", False), resize._Kernel)


@pytest.mark.parametrize(("mode", "in_float"), ANTIALIASED)
def test_torch_resizes_where_the_kernel_cannot_be_built(monkeypatch, mode, in_float):
    monkeypatch.setenv("CC", "false")
    noise = np.random.default_rng(1).integers(0, 256, (48, 64, 3), np.uint8)
    assert_equals_torch(noise[::-1, 3:], (25, 70), mode, in_float)


def test_a_frame_without_three_channels_is_refused():
    with pytest.raises(InputError, match=r"not \[48, 64\]"):
        resize.resize_antialiased(np.zeros((48, 64), np.uint8), (32, 32), "bicubic")


WITHOUT_TORCH = """
import sys
from pathlib import Path
import numpy as np
from tt_policy_nodes.groot.checkpoint.description import Description
from tt_policy_nodes.groot.checkpoint.image_settings import ImageSettings
from tt_policy_nodes.groot.inputs.images import ImagePipeline
from tt_policy_nodes.groot.inputs.prompt import PromptForm
from tt_policy_nodes.groot.inputs.resizing import Resizer
from tt_policy_nodes.groot.inputs.tokenizer import find_tokenizer

frames = [np.full((480, 640, 3), level, np.uint8) for level in (1, 2)]
for version in ("N1.5", "N1.6", "N1.7"):
    for opencv in (True, False):
        settings = ImageSettings(use_albumentations=opencv, image_target_size=(250, 250), image_crop_size=(230, 230))
        assert Resizer(ImagePipeline(version, settings, None), 2)(frames)[1].max() == 2
folder = Path("tt_policy_nodes/demo/models/arm")
config = Description(folder).config
assert PromptForm(config, find_tokenizer(None, folder, config), [4], True, 64)("pick it up")
assert "torch" not in sys.modules
"""


def test_frames_and_the_instruction_are_prepared_without_importing_torch():
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH], cwd=ROOT, check=True)
