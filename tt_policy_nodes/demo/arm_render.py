"""Pictures of the arm and its blocks: flat shapes through a pinhole, painted from far to near."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from tt_policy_nodes.demo.arm_body import BLOCK, COLOURS, LENGTHS, RADII, link_frames
from tt_policy_nodes.demo.world import PICTURE_SIZE

CAMERA_SIZE = (252, 168)
TABLE = np.array([[-0.07, -0.24], [0.37, 0.24]])  # two corners
TABLE_COLOUR = (134, 132, 128)
_WALL, _SHADOW, _SHELL, _DARK, _TRAIL = (236, 238, 241), (116, 114, 111), (235, 235, 230), (52, 56, 66), (255, 170, 40)
_SHIFT = 4  # OpenCV's bits of a pixel, without which a small block would move in steps
_NEAREST = 0.015

_CORNERS = np.array(list(itertools.product((-0.5, 0.5), (-0.5, 0.5), (0.0, 1.0)))) * BLOCK
# A block's top and sides: corners, outward axis and sign, and how bright each is.
_FACES = (
    ([1, 3, 7, 5], 2, 1, 1.0),
    ([4, 5, 7, 6], 0, 1, 0.8),
    ([0, 1, 3, 2], 0, -1, 0.8),
    ([2, 3, 7, 6], 1, 1, 0.65),
    ([0, 1, 5, 4], 1, -1, 0.65),
)
_Shapes = Iterator[tuple[float, Callable[[np.ndarray], object]]]  # how far each is, and what paints it


@dataclass(frozen=True)
class PinholeCamera:
    eye: np.ndarray
    axes: np.ndarray  # rows: right, down and forward
    focal: float  # in widths of the picture
    size: tuple[int, int]

    @classmethod
    def looking(cls, eye: Sequence[float], at: Sequence[float], focal: float, size: tuple[int, int]) -> PinholeCamera:
        forward = np.subtract(at, eye)
        right = np.cross(forward, [0, 0, 1])
        axes = np.array([right, np.cross(forward, right), forward])
        return cls(np.array(eye), axes / np.linalg.norm(axes, axis=1, keepdims=True), focal, size)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pixels in OpenCV's fixed point, and depths."""
        local = (points - self.eye) @ self.axes.T
        depths = local[..., 2]
        pixels = local[..., :2] * (self.focal * self.size[0] / np.maximum(depths, _NEAREST))[..., None]
        return ((pixels + np.divide(self.size, 2)) * (1 << _SHIFT)).astype(np.int32), depths


_FRONT = PinholeCamera.looking((0.62, 0.0, 0.5), (0.215, 0.0, 0.02), 1.5, CAMERA_SIZE)
_ONLOOKER = PinholeCamera.looking(
    (0.85, -0.55, 0.55), (0.15, 0.0, 0.1), 1.55, (2 * PICTURE_SIZE[0], 2 * PICTURE_SIZE[1])
)


def front_view(positions: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    return _paint(_filled(_FRONT, TABLE_COLOUR), _FRONT, link_frames(positions), blocks)


def wrist_view(positions: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    frames = link_frames(positions)
    hand = frames[4]
    camera = PinholeCamera((hand @ [0, -0.035, -0.01, 1])[:3], hand[:3, :3].T, 0.6, CAMERA_SIZE)
    return _paint(_filled(camera, TABLE_COLOUR), camera, frames, blocks)


def overview(positions: np.ndarray, blocks: np.ndarray, trail: np.ndarray, caption: str) -> np.ndarray:
    """For the eye. `trail` is where the fingertip has been."""
    camera, frames = _ONLOOKER, link_frames(positions)
    picture = _filled(camera, _WALL)
    (near, left), (far, right) = TABLE
    corners = np.array([[near, left, 0], [far, left, 0], [far, right, 0], [near, right, 0]])
    cv2.fillConvexPoly(picture, camera.project(corners)[0], TABLE_COLOUR, cv2.LINE_AA, _SHIFT)
    cv2.polylines(picture, [camera.project(frames[:, :3, 3] * [1, 1, 0])[0]], False, _SHADOW, 22, cv2.LINE_AA, _SHIFT)
    _paint(picture, camera, frames, blocks, outline=3)
    cv2.polylines(picture, [camera.project(trail)[0]], False, _TRAIL, 4, cv2.LINE_AA, _SHIFT)
    picture = cv2.resize(picture, PICTURE_SIZE, interpolation=cv2.INTER_AREA)
    cv2.putText(picture, caption, (10, 22), cv2.FONT_HERSHEY_SIMPLEX, 0.55, _DARK, 1, cv2.LINE_AA)
    return picture


def _filled(camera: PinholeCamera, colour: tuple[int, int, int]) -> np.ndarray:
    picture = np.empty((camera.size[1], camera.size[0], 3), np.uint8)
    return cv2.rectangle(picture, (0, 0), camera.size, colour, cv2.FILLED)


def _paint(
    picture: np.ndarray, camera: PinholeCamera, frames: np.ndarray, blocks: np.ndarray, outline: int = 0
) -> np.ndarray:
    shapes = [*_block_faces(camera, blocks), *_links(camera, frames, outline)]
    for _, paint in sorted(shapes, key=lambda shape: -shape[0]):
        paint(picture)
    return picture


def _block_faces(camera: PinholeCamera, blocks: np.ndarray) -> _Shapes:
    corners = np.column_stack([blocks, np.zeros(len(blocks))])[:, None] + _CORNERS
    for own, pixels, depths, colour in zip(corners, *camera.project(corners), COLOURS.values(), strict=True):
        if depths.min() < _NEAREST:
            continue
        for face, axis, sign, light in _FACES:
            if sign * (camera.eye[axis] - own[face[0], axis]) > 0:
                shade = [light * channel for channel in colour]
                paint = partial(
                    cv2.fillConvexPoly, points=pixels[face], color=shade, lineType=cv2.LINE_AA, shift=_SHIFT
                )
                yield float(depths[0] + depths[7]) / 2, paint


def _links(camera: PinholeCamera, frames: np.ndarray, outline: int) -> _Shapes:
    starts = frames[[0, 1, 2, 3, 4, 5, 5], :3, 3]  # the last is the fixed finger
    ends = starts + frames[[0, 1, 2, 3, 4, 5, 4], :3, 2] * np.array([*LENGTHS, LENGTHS[5]])[:, None]
    pixels, depths = camera.project(np.stack([starts, ends], axis=1))
    colours = (_DARK, _SHELL, _SHELL, _SHELL, _DARK, _DARK, _DARK)
    for line, own, radius, colour in zip(pixels, depths.tolist(), (*RADII, RADII[5]), colours, strict=True):
        if min(own) > _NEAREST:
            depth = sum(own) / 2
            width = max(1, round(2 * radius * camera.focal * camera.size[0] / depth))
            for paint, thickness in ((_DARK, width + outline), (colour, width))[not outline :]:
                style = {"color": paint, "thickness": thickness, "lineType": cv2.LINE_AA, "shift": _SHIFT}
                yield depth, partial(cv2.polylines, pts=[line], isClosed=False, **style)
