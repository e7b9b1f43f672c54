"""`Dataset`: a LeRobot dataset of any version. Each part is read when it is first asked for."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tt_policy_nodes.datasets import layout
from tt_policy_nodes.datasets.episodes import Clip, Episode, read_episodes, read_tasks
from tt_policy_nodes.datasets.folder import DatasetError, as_pattern, find_folder, reading
from tt_policy_nodes.datasets.info import Feature, read_info
from tt_policy_nodes.datasets.modality import Columns, Modality, read_modality
from tt_policy_nodes.datasets.rows import Rows
from tt_policy_nodes.datasets.statistics import read_statistics
from tt_policy_nodes.datasets.tables import Table
from tt_policy_nodes.datasets.video import open_video
from tt_policy_nodes.errors import choices

_FRAME_TOLERANCE = 0.25  # of a frame's time


class Dataset:
    def __init__(self, source: str | os.PathLike[str]) -> None:
        """`source` is a folder, or a hub name whose files are downloaded as they are needed."""
        self._folder = find_folder(source)
        self.root, self.info_path = self._folder.root, self._folder.fixed(layout.INFO)
        self._info = info = read_info(self.info_path)
        self.version, self.fps, self.robot_type = info.codebase_version, info.fps, info.robot_type
        self.features = info.features
        self.cameras = {name: feature for name, feature in info.features.items() if feature.is_camera}

    @cached_property
    def episodes(self) -> dict[int, Episode]:
        """By their numbers, ascending. A part of a dataset need not start at 0."""
        return read_episodes(self._folder, self._info)

    @cached_property
    def tasks(self) -> dict[int, str]:
        return read_tasks(self._folder, self._info)

    @cached_property
    def modality(self) -> Modality | None:
        if not os.path.lexists(self.root / layout.MODALITY):
            return None
        return read_modality(self._folder.fixed(layout.MODALITY), self.features)

    @property
    def has_rows(self) -> bool:
        """False for a copy of `meta/` alone."""
        return bool(self._folder.repository) or any(self.root.glob(as_pattern(self._info.data_path)))

    def feature(self, name: str) -> Feature:
        if name not in self.features:
            raise DatasetError(f"{self.info_path} has no feature '{name}'. {choices(name, self.features)}")
        return self.features[name]

    def names(self, columns: Columns) -> tuple[str, ...] | None:
        names = self.feature(columns.feature).names
        return names[columns.start : columns.end] if names else None

    def statistics(self, feature: str) -> dict[str, np.ndarray]:
        """`min`, `max`, `mean` and `std`, and any others that are recorded. Empty if there are none."""
        return read_statistics(self._folder, feature, self.features[feature]) if feature in self.features else {}

    def episode(self, index: int) -> Episode:
        if index not in self.episodes:
            known = (
                f"{len(self.episodes)}, from {min(self.episodes)} to {max(self.episodes)}" if self.episodes else "none"
            )
            raise DatasetError(f"{self.root} has no episode {index}. It has {known}.")
        return self.episodes[index]

    def rows(self, episode: int) -> Rows:
        table, shares_file = Table(self.rows_path(episode)), self.version == layout.V3_0
        return Rows(table, self.episode(episode), self.features, self._task, shares_file)

    def frame(self, episode: int, camera: str, row: int = 0) -> np.ndarray:
        (frame,) = self.frames(episode, camera, [row])
        return frame

    def frames(self, episode: int, camera: str, rows: Iterable[int]) -> Iterator[np.ndarray]:
        """RGB uint8 `[height, width, 3]` for each of `rows`, which ascend. Each is decoded when it is taken."""
        if camera not in self.cameras:
            raise DatasetError(f"{self.info_path} has no camera '{camera}'. {choices(camera, self.cameras)}")
        read = self._video_frames if self.cameras[camera].dtype == "video" else self._image_frames
        return read(episode, camera, self._checked_rows(self.episode(episode), rows))

    def rows_path(self, episode: int) -> Path:
        return self._folder.named(self._info.data_path.format(**self.episode(episode).fields), self.info_path)

    def video_path(self, episode: int, camera: str) -> Path:
        if self._info.video_path is None:
            raise DatasetError(f"{self.info_path} has no video_path, and {camera} is a video.")
        name = self._info.video_path.format(video_key=camera, **self._clip(episode, camera).fields)
        return self._folder.named(name, self.info_path)

    def _task(self, number: float, origin: Path) -> str:
        if number not in self.tasks:
            path = self.root / (layout.TASKS_V3 if self.version == layout.V3_0 else layout.TASKS_V2)
            raise DatasetError(f"{origin} has a row of task {number:g}, which {path} lacks.")
        return self.tasks[int(number)]

    def _clip(self, index: int, camera: str) -> Clip:
        episode = self.episode(index)
        if self.version != layout.V3_0:
            return Clip(episode.fields)
        if camera not in episode.clips:
            raise DatasetError(f"{self.root / as_pattern(layout.EPISODES_V3)} lacks videos/{camera}/file_index.")
        return episode.clips[camera]

    def _checked_rows(self, episode: Episode, rows: Iterable[int]) -> Iterator[int]:
        last = 0
        for row in rows:
            if not 0 <= row < episode.length:
                raise DatasetError(
                    f"Episode {episode.index} of {self.root} has {episode.length} rows, and no row {row}."
                )
            if row < last:
                raise ValueError(f"Rows must ascend, and {row} comes after {last}.")
            yield (last := row)

    def _video_frames(self, episode: int, camera: str, rows: Iterable[int]) -> Iterator[np.ndarray]:
        seconds, length = self._clip(episode, camera).seconds, self.episode(episode).length
        with open_video(self.video_path(episode, camera), seconds) as video:
            self._check_size(video.size, camera, video.path)
            if seconds is None:
                # Row i has frame i, because timestamps of v2 may start late. Spare frames at another rate belie that.
                if len(video) < length or (
                    len(video) > length and not math.isclose(video.rate, self.fps, rel_tol=0.01)
                ):
                    raise DatasetError(
                        f"{video.path} has {len(video)} frames at {video.rate:.4g} Hz, "
                        f"and episode {episode} has {length} rows at {self.fps:g} Hz."
                    )
                yield from map(video.frame, rows)
                return
            times, tolerance = self._timestamps(episode) + seconds[0], _FRAME_TOLERANCE / self.fps
            for row in rows:
                if not seconds[0] - tolerance <= times[row] <= seconds[1] - tolerance:  # else another episode's frame
                    raise DatasetError(
                        f"{video.path} has episode {episode} from {seconds[0]:.3f} to {seconds[1]:.3f} s, "
                        f"and its row {row} is at {times[row]:.3f} s."
                    )
                yield video.frame(video.number_at(times[row], tolerance))

    def _timestamps(self, episode: int) -> np.ndarray:
        rows = self.rows(episode)
        return rows.vector(layout.TIMESTAMP)[:, 0] if layout.TIMESTAMP in rows else np.arange(len(rows)) / self.fps

    def _image_frames(self, episode: int, camera: str, rows: Iterable[int]) -> Iterator[np.ndarray]:
        table = self.rows(episode)
        return (self._decode_image(cell, camera, table.path) for cell in table.cells(camera, rows))

    def _decode_image(self, cell: Any, camera: str, origin: Path) -> np.ndarray:
        content, name = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
        if not isinstance(content, bytes) and not isinstance(name, str):
            raise DatasetError(f"{origin}: a row of {camera} holds no image.")
        path = origin if isinstance(content, bytes) else self._folder.named(str(name), origin)
        source = io.BytesIO(content) if isinstance(content, bytes) else path
        with (
            reading(path, f"PNG or JPEG images of {camera}", SyntaxError, Image.DecompressionBombError),
            Image.open(source, formats=("PNG", "JPEG")) as image,
        ):
            self._check_size((image.height, image.width), camera, path)
            return np.array(image.convert("RGB"))

    def _check_size(self, size: tuple[int, int], camera: str, path: Path) -> None:
        if size != (listed := self.cameras[camera].size):
            raise DatasetError(
                f"{path} has frames of {size[1]}x{size[0]}, "
                f"and {self.info_path} gives {camera} {listed[1]}x{listed[0]}."
            )
