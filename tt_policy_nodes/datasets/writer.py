"""`DatasetWriter`: adds episodes to a LeRobot dataset, v3.0 or v2.1. It needs the extra `datasets`."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow
from pyarrow import parquet

from tt_policy_nodes.datasets import layout, summaries
from tt_policy_nodes.datasets.catalogs import CATALOGS, Catalog, Entry
from tt_policy_nodes.datasets.contents import SCALARS, Contents, Row, feature_of, refuse
from tt_policy_nodes.datasets.encoding import CODECS, VideoEncoder, video_info
from tt_policy_nodes.datasets.folder import DatasetError, read_json, refuse_way_out
from tt_policy_nodes.datasets.reader import Dataset
from tt_policy_nodes.datasets.staging import Staging
from tt_policy_nodes.errors import PolicyNodesError, gist


class DatasetWriter:
    """After an error the open episode is gone, the dataset is as it was, and the next episode may be added."""

    def __init__(
        self, folder: str | os.PathLike[str], contents: Contents, version: str = "auto", codec: str = "auto"
    ) -> None:
        """`auto` takes the version and the codec of the dataset that is there, or else v3.0 and h264."""
        self.root = Path(folder).expanduser().absolute()
        self._contents, self._version, self._codec = contents, version, codec
        self._cameras = {camera: feature_of(camera) for camera in contents.cameras}
        self._encoders: dict[str, VideoEncoder] = {}
        self._rows: list[Row] = []  # of the open episode, without their frames
        self._revision: str | None = None  # of the dataset, when `_read` and `save` last knew it
        for feature in self._cameras.values():
            refuse_way_out(feature, Path("The robot file"))
        try:
            self._staging = Staging(self.root)
        except OSError as error:
            raise DatasetError(f"The dataset's folder {self.root} cannot be made: {error.strerror}.") from error
        try:
            with self._writing():
                self._prepare()
                self._staging.path(layout.INFO).touch()  # a folder that is not writable shows before the robot moves
                self._staging.settle()
        except BaseException:
            self._staging.close()
            raise

    def close(self) -> None:
        """An episode that is not saved is dropped."""
        self.discard()
        self._staging.close()

    def add(self, row: Row) -> None:
        with self._writing():
            if not self._rows:
                self._prepare()
                for camera, size in self._contents.cameras.items():
                    path = self._staging.path(self._catalog.video_name(self._cameras[camera]))
                    self._encoders[camera] = VideoEncoder(path, self._codecs[camera], size, self._contents.fps)
            for camera, encoder in self._encoders.items():
                encoder.add(row.frames[camera])
            self._rows.append(Row(row.state, row.action, {}, row.task, row.intervention))

    def save(self) -> int | None:
        """Ends the open episode, and gives its number. None if it has no row."""
        if not self._rows:
            return None
        with self._writing():
            self._revision = None
            for encoder in self._encoders.values():
                encoder.finish()
            own_tasks = list(dict.fromkeys(row.task for row in self._rows))
            self._tasks += [task for task in own_tasks if task not in self._tasks]
            index, first, columns = self._catalog.episodes, len(self._columns[layout.INDEX]), self._episode_columns()
            self._write_rows(columns)
            statistics = self._write_statistics(columns)
            rows = range(first, first + len(self._rows))
            entry = Entry(index, rows, len(rows) / self._contents.fps, own_tasks, statistics)
            totals = self._catalog.write_lists(self._staging, entry, self._tasks)
            totals |= {"total_episodes": index + 1, "total_frames": rows.stop, "total_tasks": len(self._tasks)}
            self._info |= {**totals, "splits": _extended(self._info.get("splits"), index)}
            self._write_json(layout.INFO, self._info)
            if not os.path.lexists(self.root / layout.MODALITY):
                self._write_json(layout.MODALITY, self._contents.modality())
            self._staging.commit()
            self._catalog.advance()
            self._revision, self._rows, self._encoders = self._staging.revision(), [], {}
        return index

    def discard(self) -> None:
        for encoder in self._encoders.values():
            encoder.abandon()
        self._rows, self._encoders = [], {}
        with suppress(OSError, DatasetError):  # the next episode tries again, and tells why it cannot
            self._staging.settle()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except PolicyNodesError:
            self.discard()
            raise
        except (OSError, ValueError, av.FFmpegError, pyarrow.ArrowException) as error:
            self.discard()
            reason = getattr(error, "strerror", None) or gist(error)
            raise DatasetError(f"{self.root} cannot be written: {reason.rstrip('.')}.") from error

    def _prepare(self) -> None:
        """Before each episode, since the user may have changed the dataset meanwhile."""
        self._staging.settle()
        if (revision := self._staging.revision()) != self._revision:
            self._revision = None
            if os.path.lexists(self.root / layout.INFO):
                self._read(Dataset(self.root))
            else:
                self._begin()
            self._revision = revision
        for name in (self._catalog.data_name(), *map(self._catalog.video_name, self._cameras.values())):
            if os.path.lexists(self.root / name):
                raise DatasetError(f"{self.root / name} belongs to no episode of the dataset. Move it away.")

    def _begin(self) -> None:
        if any(path.is_file() and not path.name.startswith(".") for path in self.root.glob("**/*")):
            raise DatasetError(f"{self.root} is not empty, and has no {layout.INFO}. Name a new folder, or a dataset.")
        version = layout.V3_0 if self._version == "auto" else self._version
        fps = int(self._contents.fps) if float(self._contents.fps).is_integer() else self._contents.fps
        self._codecs = dict.fromkeys(self._cameras, "h264" if self._codec == "auto" else self._codec)
        videos = {
            camera: video_info(self._codecs[camera], size, fps) for camera, size in self._contents.cameras.items()
        }
        self._info: dict[str, Any] = {
            "codebase_version": version,
            "robot_type": None,
            "fps": fps,
            "chunks_size": layout.CHUNKS_SIZE,
            **({"data_files_size_in_mb": 100, "video_files_size_in_mb": 200} if version == layout.V3_0 else {}),
            "data_path": CATALOGS[version].DATA,
            "video_path": CATALOGS[version].VIDEO,
            "features": self._contents.features(videos),
        }
        self._read_episodes(None)

    def _read(self, dataset: Dataset) -> None:
        if dataset.version not in CATALOGS or self._version not in ("auto", dataset.version):
            wanted = " or ".join(CATALOGS) if self._version == "auto" else self._version
            refuse(dataset, f"is of {dataset.version}, and a recording of {wanted}")
        self._contents.require_fit(dataset)
        self._info, catalog = read_json(dataset.info_path), CATALOGS[dataset.version]
        if (self._info["data_path"], self._info.get("video_path")) != (catalog.DATA, catalog.VIDEO):
            refuse(dataset, "has another data_path or video_path than LeRobot's")
        self._codecs = {}
        for camera, name in self._cameras.items():
            feature = dataset.features[name]
            codec = str((feature.info or feature.video_info or {}).get("video.codec", "h264"))
            if codec not in CODECS or self._codec not in ("auto", codec):
                wanted = " or ".join(CODECS) if self._codec == "auto" else self._codec
                refuse(dataset, f"has {name} in {codec}, and a recording in {wanted}")
            video_info(codec, self._contents.cameras[camera], dataset.fps)
            self._codecs[camera] = codec
        self._read_episodes(dataset if dataset.has_rows or self._info.get("total_episodes") else None)

    def _read_episodes(self, dataset: Dataset | None) -> None:
        """Every row is kept, because quantiles of the whole cannot be had from those of its episodes."""
        widths = {**{name: len(names) for name, names in self._contents.vectors.items()}, **dict.fromkeys(SCALARS, 1)}
        parts = {name: [np.empty((0, width))] for name, width in widths.items()}
        if dataset:
            for noun, numbers in (("episodes", dataset.episodes), ("tasks", dataset.tasks)):
                if list(numbers) != list(range(len(numbers))):
                    refuse(dataset, f"is that of a dataset whose {noun} are not numbered from 0 without a gap")
            for rows in map(dataset.rows, dataset.episodes):
                for name, part in parts.items():
                    part.append(rows.vector(name))
        self._columns = {name: np.concatenate(part) for name, part in parts.items()}
        catalog, size = CATALOGS[self._info["codebase_version"]], self._info.get("chunks_size", layout.CHUNKS_SIZE)
        self._catalog: Catalog = catalog(self.root, dataset, list(self._cameras.values()), int(size))
        self._tasks = list(dataset.tasks.values()) if dataset else []
        self._pixels = {name: dataset.statistics(name) if dataset else {} for name in self._cameras.values()}

    def _episode_columns(self) -> dict[str, np.ndarray]:
        rows, frames = self._rows, np.arange(len(self._rows))
        task_numbers = {task: number for number, task in enumerate(self._tasks)}
        scalars = {
            layout.INTERVENTION: [row.intervention for row in rows],
            layout.TIMESTAMP: frames / self._contents.fps,
            layout.FRAME_INDEX: frames,
            layout.EPISODE_INDEX: [self._catalog.episodes] * len(rows),
            layout.INDEX: len(self._columns[layout.INDEX]) + frames,
            layout.TASK_INDEX: [task_numbers[row.task] for row in rows],
        }
        columns = {layout.ACTION: [row.action for row in rows], layout.STATE: [row.state for row in rows], **scalars}
        with np.errstate(over="ignore"):
            arrays = {name: np.array(values, SCALARS.get(name, "float32")) for name, values in columns.items()}
        for name, names in self._contents.vectors.items():
            if arrays[name].shape != (len(rows), len(names)) or not np.isfinite(arrays[name]).all():
                raise ValueError(f"a row's {name} is not {len(names)} finite numbers")
        return arrays

    def _write_rows(self, columns: dict[str, np.ndarray]) -> None:
        arrays = {
            name: values
            if values.ndim == 1
            else pyarrow.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            for name, values in columns.items()
        }
        parquet.write_table(pyarrow.table(arrays), self._staging.path(self._catalog.data_name()))

    def _write_statistics(self, columns: dict[str, np.ndarray]) -> dict[str, dict[str, list]]:
        """Writes those of the dataset, and gives those of the episode."""
        before, own, whole = len(self._columns[layout.INDEX]), {}, {}
        for name, values in columns.items():
            values = values.reshape(len(values), -1)
            self._columns[name] = np.concatenate([self._columns[name], values])
            own[name], whole[name] = summaries.of_column(values), summaries.of_column(self._columns[name])
        for camera, name in self._cameras.items():
            own[name] = summaries.of_camera(self._encoders[camera].levels, len(self._rows))
            whole[name] = self._pixels[name] = summaries.pooled(self._pixels[name], before, own[name])
        if self._info["codebase_version"] == layout.V2_1:  # NVIDIA's N1.5 takes each entry for one value a column
            whole = {name: {key: it for key, it in found.items() if key != "count"} for name, found in whole.items()}
        self._write_json(layout.STATS, summaries.as_lists(whole))
        return summaries.as_lists(own)

    def _write_json(self, name: str, content: object) -> None:
        self._staging.path(name).write_text(json.dumps(content, indent=4) + "\n")


def _extended(splits: Any, episode: int) -> dict[str, Any]:
    """A new episode is for training, unless the user has split the dataset."""
    return splits if isinstance(splits, dict) and splits.keys() - {"train"} else {"train": f"0:{episode + 1}"}
