"""`meta/info.json`: the version, the rate, the features and the templates of the paths."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from tt_policy_nodes.datasets import layout
from tt_policy_nodes.datasets.folder import DatasetError, check_template, read_json
from tt_policy_nodes.files import validated
from tt_policy_nodes.schema import Positive

MOST_PIXELS = 8192  # on a side of a frame
_MOST_CHANNELS = 4


class Feature(BaseModel):
    """A column of the rows, or a camera."""

    model_config = ConfigDict(frozen=True)

    dtype: str
    shape: tuple[Annotated[int, Field(ge=0)] | None, ...] = (1,)  # None for an axis whose length varies
    written_names: Any = Field(default=None, alias="names")
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None  # NVIDIA's name for `info`

    @property
    def width(self) -> int:
        return math.prod(side or 0 for side in self.shape)

    @property
    def names(self) -> tuple[str, ...] | None:
        """Of a vector's columns. They are written as a list, or as a list or a map that holds one list."""
        names = self.written_names
        if isinstance(names, dict):
            names = list(names.values())
        if isinstance(names, list) and len(names) == 1 and isinstance(names[0], list):
            names = names[0]
        fits = isinstance(names, list) and len(names) == self.width and all(isinstance(name, str) for name in names)
        return tuple(names) if fits else None

    @property
    def is_camera(self) -> bool:
        """Whether it has colour frames, in videos or inside the rows."""
        is_depth = self._details.get("is_depth_map") or self._details.get("video.is_depth_map")
        return self.dtype in ("video", "image") and not is_depth and len(self.shape) == 3

    @property
    def size(self) -> tuple[int, int]:
        """A camera's height and width."""
        height, width = self._details.get("video.height"), self._details.get("video.width")
        if isinstance(height, int) and isinstance(width, int):  # measured on the video, while the shape is declared
            return height, width
        # The names of the axes are often in another order than the shape, and only channels can be this few.
        first, second, third = (side or 0 for side in self.shape)
        return (second, third) if first <= _MOST_CHANNELS < third else (first, second)

    @property
    def _details(self) -> dict[str, Any]:
        return self.info or self.video_info or {}


class Info(BaseModel):
    """The totals and the splits are left out, because real datasets have wrong ones."""

    codebase_version: str
    fps: Positive
    robot_type: str | None = None
    chunks_size: Annotated[int, Field(gt=0)] = layout.CHUNKS_SIZE
    data_path: str
    video_path: str | None = None
    features: dict[str, Feature]


def read_info(path: Path) -> Info:
    content = read_json(path)
    if isinstance(content, dict) and (version := content.get("codebase_version")) not in layout.VERSIONS:
        raise DatasetError(f"{path}: codebase_version is {version!r:.40}, not one of {', '.join(layout.VERSIONS)}.")
    info = validated(Info, content, path, DatasetError)
    is_v3 = info.codebase_version == layout.V3_0
    fields = ("chunk_index", "file_index") if is_v3 else ("episode_chunk", "episode_index")
    check_template(info.data_path, fields, "data_path", path)
    if info.video_path is not None:
        check_template(info.video_path, (*fields, "video_key"), "video_path", path)
    for name, feature in info.features.items():
        if feature.is_camera and not all(0 < side <= MOST_PIXELS for side in feature.size):
            raise DatasetError(f"{path}: {name} is {list(feature.size)} pixels. A side may have 1 to {MOST_PIXELS}.")
    return info
