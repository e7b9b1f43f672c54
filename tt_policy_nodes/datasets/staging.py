"""Adding an episode's files to a dataset, so that it is whole wherever the writer is killed.

All are first written to a hidden folder in the dataset. Then they are moved, each before any file that refers to it.
A mark says that the moving may begin, and the next writer completes it.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
from pathlib import Path

from tt_policy_nodes.datasets import layout
from tt_policy_nodes.datasets.folder import DatasetError

_FOLDER = ".recording"
_ORDER = ("videos/", "meta/tasks", "data/", layout.MODALITY, "meta/episodes_stats", "meta/episodes", layout.STATS, "")


class Staging:
    def __init__(self, root: Path) -> None:
        self._root, self._folder = root, root / _FOLDER
        self._files, self._mark = self._folder / "files", self._folder / "complete"
        root.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            raise DatasetError(f"Another process is recording into {root}. Give each its own folder.") from None

    def close(self) -> None:
        os.close(self._lock)

    def revision(self) -> str:
        """It changes with each episode, whoever adds it."""
        info = self._root / layout.INFO
        return hashlib.sha256(info.read_bytes() if info.is_file() else b"").hexdigest()

    def path(self, name: str) -> Path:
        """Where to write the file that is to become `name`."""
        self._inside(name)
        path = self._files / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def commit(self) -> None:
        for name in self._names():
            _sync(self._files / name)
            _sync((self._files / name).parent)
            self._inside(name).parent.mkdir(parents=True, exist_ok=True)  # this needs space, and a move does not
        self._mark.write_text(self.revision())
        _sync(self._mark)
        _sync(self._folder)
        self.settle()

    def settle(self) -> None:
        """Move a complete episode into the dataset, and remove any other."""
        if not os.path.lexists(self._inside(_FOLDER)):
            return
        # With another revision, the last file has been moved, or another program has changed the dataset since.
        if self._mark.is_file() and self._mark.read_bytes() == self.revision().encode():
            for name in self._names():
                self._inside(f"{_FOLDER}/files/{name}").replace(self._inside(name))
                _sync((self._root / name).parent)
        shutil.rmtree(self._folder)

    def _names(self) -> list[str]:
        names = [path.relative_to(self._files).as_posix() for path in self._files.rglob("*") if path.is_file()]
        return sorted(names, key=lambda name: next(rank for rank, it in enumerate(_ORDER) if name.startswith(it)))

    def _inside(self, name: str) -> Path:
        path = self._root / name
        if not path.resolve().is_relative_to(self._root.resolve()):
            raise DatasetError(f"{path} leads out of the dataset, so nothing is written there.")
        return path


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
