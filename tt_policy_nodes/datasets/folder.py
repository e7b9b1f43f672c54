"""Where a dataset's files are. A path that the dataset itself names never leaves its folder."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from tt_policy_nodes.datasets import layout
from tt_policy_nodes.errors import InputError, gist
from tt_policy_nodes.files import HUB_NAME, read_at_most, refuse_lfs_pointer, subfolders_with

MOST_JSON_KIB = 16 << 10  # of a JSON file, or of one line of a JSON Lines file

# A field of a template, with a width at most. `str.format` alone would also follow attributes and pad to any length.
_FIELD = re.compile(r"\{(?P<name>\w+)(:\d{0,2}d)?\}")


class DatasetError(InputError):
    """A dataset's file is missing, damaged or of a kind that is not supported."""


@dataclass(frozen=True)
class Folder:
    root: Path
    repository: str | None = None  # on the hub, if `root` is its snapshot and fills as files are needed

    def fixed(self, name: str) -> Path:
        """A file that has the same name in every dataset."""
        return _readable(self.root / name)

    def named(self, name: str, origin: Path) -> Path:
        """The file that `origin`, one of the dataset's own, calls `name`."""
        refuse_way_out(name, origin)
        path = self.root / name
        if self.repository and not os.path.lexists(path):
            from huggingface_hub import hf_hub_download

            with _from_hub(f"{name} of the dataset {self.repository} is not on this machine"):
                hf_hub_download(self.repository, name, repo_type="dataset", revision=self.root.name)
        if not (target := Path(os.path.realpath(path))).is_relative_to(self._bounds()):
            raise DatasetError(f"{path} is a link to {target}, outside the dataset. Move or copy the file into it.")
        return _readable(path)

    def _bounds(self) -> Path:
        """The folder itself, or the hub's cache around it: a snapshot there is made of links to the cache's blobs."""
        root = self.root.resolve()
        for parent in root.parents:
            if parent.name == "snapshots" and parent.parent.name.startswith("datasets--"):
                return parent.parent.parent
        return root


def find_folder(source: str | os.PathLike[str]) -> Folder:
    """A folder, or `owner/name[@revision]`: LeRobot's own copy if it has one, and else the hub's."""
    if not str(source):
        raise DatasetError("No dataset is named. Give a folder or a hub name (owner/name).")
    path = Path(source).expanduser()
    name = HUB_NAME.fullmatch(source) if isinstance(source, str) and not path.exists() else None
    if name and not name["revision"] and (_lerobot_home() / source / layout.INFO).exists():
        path = _lerobot_home() / source
    elif name:
        from huggingface_hub import snapshot_download  # slow to import

        with _from_hub(f"'{source}' is not a folder"):
            root = snapshot_download(
                name["repository"], repo_type="dataset", revision=name["revision"], allow_patterns=["meta/*"]
            )
        return Folder(Path(root), name["repository"])
    if not path.is_dir():
        raise DatasetError(f"{path} is a file. Give the dataset's folder." if path.exists() else f"{path} is missing.")
    path = Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would rename a linked folder in every message
    if path.name == "meta" and (path / "info.json").exists():
        return Folder(path.parent)
    if not (path / layout.INFO).exists():
        advice = subfolders_with(path, "meta").replace("/meta", "")
        raise DatasetError(f"{path / layout.INFO} is missing, so {path} is no LeRobot dataset.{advice}")
    return Folder(path)


def check_template(template: str, fields: tuple[str, ...], key: str, origin: Path) -> None:
    for field in _FIELD.finditer(template):
        if field["name"] not in fields or (field["name"] == "video_key" and field[2]):
            raise DatasetError(f"{origin}: {key} has the field {field[0]}. Known: {', '.join(fields)}.")
    if {"{", "}"} & set(_FIELD.sub("", template)):
        raise DatasetError(f"{origin}: {key} is {template!r:.200}, which has more than plain fields in its braces.")
    refuse_way_out(template, origin)


def as_pattern(template: str) -> str:
    """The glob of all the files of a checked template."""
    return re.sub(r"\*+", "*", _FIELD.sub("*", template))


def refuse_way_out(name: str, origin: Path) -> None:
    path = PurePosixPath(name)
    if path.is_absolute() or not path.parts or ".." in path.parts or not name.isprintable():
        raise DatasetError(f"{origin} names the path {name!r:.200}, which is not inside the dataset's folder.")


def read_json(path: Path) -> Any:
    return _parsed(read_at_most(path, "metadata file", MOST_JSON_KIB, DatasetError), path)


def read_json_lines(path: Path) -> Iterator[tuple[str, Any]]:
    """Each line's value, after what to call that line in an error."""
    with reading(path, "JSON Lines"), path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(lambda: file.readline(MOST_JSON_KIB << 10), ""), 1):
            if len(line) >= MOST_JSON_KIB << 10:
                raise DatasetError(f"{path}: line {number} is longer than {MOST_JSON_KIB} KiB.")
            if line.strip():
                yield f"{path}, line {number}", _parsed(line, f"{path}, line {number},")


@contextmanager
def reading(path: Path, kind: str, *errors: type[Exception]) -> Iterator[None]:
    """Turns a library's complaints about a file into one that names it."""
    complaints: tuple[type[Exception], ...] = (OSError, ValueError, *errors)
    try:
        yield
    except DatasetError:
        raise
    except complaints as error:
        reason = getattr(error, "strerror", None) or gist(error)
        raise DatasetError(f"{path} cannot be read as {kind}: {reason.rstrip('.')}.") from error


def _parsed(text: str | bytes, origin: object) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DatasetError(f"{origin} is not valid JSON: {error}.") from error


def _readable(path: Path) -> Path:
    if not os.path.isfile(path):  # noqa: PTH113 - Path.is_file raises for a name that is too long
        raise DatasetError(f"{path} is {'not a file' if os.path.lexists(path) else 'missing'}.")
    refuse_lfs_pointer(path, DatasetError)
    return path


def _lerobot_home() -> Path:
    default = Path(os.environ.get("HF_HOME") or "~/.cache/huggingface") / "lerobot"
    return Path(os.environ.get("HF_LEROBOT_HOME") or default).expanduser()


@contextmanager
def _from_hub(situation: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and OSError
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise DatasetError(
            f"{situation}, and the hub did not deliver it ({reason}). "
            "Check the name, run `hf auth login` for a private dataset, or give a folder."
        ) from error
