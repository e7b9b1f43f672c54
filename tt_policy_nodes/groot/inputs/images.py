"""Camera frames resized and cropped exactly as in training. One level of difference already moves the actions."""

from __future__ import annotations

import math

import cv2
import numpy as np
from PIL import Image

from tt_policy_nodes.backends.cpu.resize import resize_antialiased, resize_by_area
from tt_policy_nodes.groot.checkpoint.image_settings import ImageSettings
from tt_policy_nodes.groot.checkpoint.releases import RELEASES, Version

_N15_EDGE, _N15_CROP = 224, 0.95
_N17_LEAST_PIXELS = 65536


class ImagePipeline:
    """RGB uint8 `[height, width, 3]` in, the same at the network's size out."""

    def __init__(self, version: Version, settings: ImageSettings, letterbox: bool | None) -> None:
        self._release, self._settings = RELEASES[version], settings
        always_pads = self._release.torchvision_letterboxes and not settings.use_albumentations
        self.letterbox = (settings.letter_box_transform or always_pads) if letterbox is None else letterbox

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        if self.letterbox:
            frame = _square(frame)
        if not self._release.has_processor:
            if self._settings.IS_LEROBOTS:  # which does not crop
                return resize_antialiased(frame, (_N15_EDGE, _N15_EDGE), "bicubic")
            return _n15(frame)
        if self._settings.use_albumentations:
            frame = self._as_albumentations(frame)
        else:
            frame = self._as_lerobot(frame) if self._settings.IS_LEROBOTS else self._as_torchvision(frame)
        return _to_qwen_patches(frame) if self._release.qwen3_vl else _to_eagle_patches(frame)

    def _edge_and_fraction(self) -> tuple[int, float]:
        settings = self._settings
        target, crop = settings.image_target_size or (0, 0), settings.image_crop_size or (0, 0)
        return settings.shortest_image_edge or target[0], settings.crop_fraction or crop[0] / target[0]

    def _as_albumentations(self, frame: np.ndarray) -> np.ndarray:
        edge, fraction = self._edge_and_fraction()
        frame = _shortest_edge(frame, edge)
        height, width = (int(fraction * side) for side in frame.shape[:2])
        top, left = (frame.shape[0] - height) // 2, (frame.shape[1] - width) // 2
        return _shortest_edge(frame[top : top + height, left : left + width], edge)

    def _as_lerobot(self, frame: np.ndarray) -> np.ndarray:
        (edge, fraction), target = self._edge_and_fraction(), self._settings.image_target_size
        assert target
        side = round(edge * fraction)
        crop = slice((edge - side) // 2, (edge - side) // 2 + side)
        return resize_antialiased(resize_antialiased(frame, (edge, edge), "bicubic")[crop, crop], target, "bicubic")

    def _as_torchvision(self, frame: np.ndarray) -> np.ndarray:
        target, crop = self._settings.image_target_size, self._settings.image_crop_size
        assert target and crop
        return resize_antialiased(_centre(resize_antialiased(frame, target, "bilinear"), *crop), target, "bilinear")


def _square(frame: np.ndarray) -> np.ndarray:
    rows, columns = (max(frame.shape[:2]) - side for side in frame.shape[:2])
    return cv2.copyMakeBorder(
        frame, rows // 2, rows - rows // 2, columns // 2, columns - columns // 2, cv2.BORDER_CONSTANT
    )


def _shortest_edge(frame: np.ndarray, edge: int) -> np.ndarray:
    height, width = frame.shape[:2]
    factor = edge / min(height, width)
    if factor == 1:
        return frame
    return resize_by_area(frame, round(height * factor), round(width * factor))


def _centre(frame: np.ndarray, height: int, width: int) -> np.ndarray:
    """torchvision's centre crop, which rounds where albumentations floors."""
    top, left = round((frame.shape[0] - height) / 2), round((frame.shape[1] - width) / 2)
    return frame[top : top + height, left : left + width]


def _n15(frame: np.ndarray) -> np.ndarray:
    cropped = _centre(frame, int(_N15_CROP * frame.shape[0]), int(_N15_CROP * frame.shape[1]))
    return resize_antialiased(cropped, (_N15_EDGE, _N15_EDGE), "bilinear", in_float=True)


def _to_eagle_patches(frame: np.ndarray) -> np.ndarray:
    height, width = (max(1, round(side / 28)) * 28 for side in frame.shape[:2])
    return np.asarray(Image.fromarray(frame).resize((width, height), Image.Resampling.BICUBIC))


def _to_qwen_patches(frame: np.ndarray) -> np.ndarray:
    sides = frame.shape[:2]
    height, width = (round(side / 32) * 32 for side in sides)
    if height * width < _N17_LEAST_PIXELS:
        height, width = (math.ceil(side * math.sqrt(_N17_LEAST_PIXELS / math.prod(sides)) / 32) * 32 for side in sides)
    return resize_antialiased(frame, (height, width), "bicubic")
