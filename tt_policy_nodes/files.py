"""Finding, reading and writing files, with errors that a user can act on."""

from __future__ import annotations

import io
import itertools
import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML, YAMLError

from tt_policy_nodes.errors import CheckpointError, ConfigError, PolicyNodesError

M = TypeVar("M", bound=BaseModel)

HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
_LFS_POINTER = b"version https://git-lfs"
_DEEPEST_YAML = 32  # levels; the scanner takes seconds to reach Python's own limit


def model_folder(source: str | os.PathLike[str], patterns: Sequence[str], revision: str | None = None) -> Path:
    """`source` if it is a folder, else a download of the files that match `patterns` from `owner/name[@revision]`."""
    if not str(source):
        raise CheckpointError("No model is named. Give a folder or a hub name (owner/name).")
    path = Path(source).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise CheckpointError(f"{path} is a file. Give the folder that holds it.")
    name = HUB_NAME.fullmatch(source) if isinstance(source, str) else None
    if name is None:
        raise CheckpointError(f"The folder {path} does not exist.")

    from huggingface_hub import snapshot_download  # slow to import, and a robot seldom needs it

    try:
        folder = snapshot_download(
            name["repository"], revision=name["revision"] or revision, allow_patterns=list(patterns)
        )
    except Exception as error:  # the hub's client raises its own errors, its HTTP library's and OSError
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise CheckpointError(
            f"'{source}' is not a folder, and the hub did not deliver it ({reason}). "
            "Check the name, run `hf auth login` for a gated model, or give a folder."
        ) from error
    return Path(folder)


def subfolders_with(folder: Path, *names: str) -> str:
    """The end of a message about a folder that lacks these files: its subfolders that have one, if there are any."""
    found = {path.parent for name in names for depth in ("*", "*/*") for path in folder.glob(f"{depth}/{name}")}
    listed = sorted((str(path.relative_to(folder)) for path in found), key=numbers_in_order)
    return f" Name one of its subfolders: {', '.join(listed)}." if listed else ""


def numbers_in_order(name: str) -> list[str]:
    """A key that sorts `bag_2` before `bag_10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def refuse_lfs_pointer(path: Path, error: type[PolicyNodesError] = CheckpointError) -> None:
    """A clone without git-lfs has three lines of text in place of each large file."""
    with suppress(OSError), path.open("rb") as file:  # the caller's own read says why it cannot be read
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise error(f"{path} is only a git-lfs pointer. Install git-lfs, and run `git lfs pull` in its repository.")


def read_json(path: Path) -> dict[str, Any]:
    """The object in a JSON file, which may start with a byte-order mark."""
    refuse_lfs_pointer(path)
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise CheckpointError(f"{path} is missing.") from None
    except OSError as error:
        raise CheckpointError(f"{path} cannot be read: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise CheckpointError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise CheckpointError(f"{path} must hold a JSON object, not a {type(content).__name__}.")
    return content


@contextmanager
def yaml_reader(text: str | bytes, origin: object, error: type[PolicyNodesError] = ConfigError) -> Iterator[YAML]:
    """A safe parser for `text`, whose complaints become `error`. It takes YAML 1.2, and no key twice."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = _DEEPEST_YAML
    try:
        yield yaml
    except (YAMLError, ValueError, TypeError, AssertionError) as cause:
        problem = " ".join(str(getattr(cause, "problem", None) or cause).split())[:200]
        if "max_depth" in str(cause):
            problem = f"it is nested deeper than {_DEEPEST_YAML} levels"
        if "\\t" in problem:
            problem += " (indent with spaces)"
        if "#x00" in problem and "utf-8" in problem:
            problem += " (save the file as UTF-8)"
        line = f"line {mark.line + 1}: " if (mark := getattr(cause, "problem_mark", None)) else ""
        has_no_break = isinstance(text, bytes) and "\u00a0".encode() in text
        hint = " It has no-break spaces: replace them with plain ones." if has_no_break else ""
        raise error(f"{origin} is not valid YAML: {line}{problem}.{hint}") from cause


def parse_yaml(text: str | bytes, origin: object, error: type[PolicyNodesError] = ConfigError) -> Any:
    with yaml_reader(text, origin, error) as yaml:
        return yaml.load(text)


def write_yaml(path: Path, content: object) -> None:
    """In YAML 1.2, which does not quote `on` or `yes`. ROS would read those as true."""
    yaml, text = YAML(pure=True), io.StringIO()
    yaml.width = 10_000  # a long path stays on its line
    yaml.dump(content, text)
    write_text(path, text.getvalue())


def validated(model: type[M], content: object, origin: object, error: type[PolicyNodesError] = CheckpointError) -> M:
    try:
        return model.model_validate(content)
    except ValidationError as problems:
        first = problems.errors()[0]
        key = ".".join(map(str, first["loc"])) or "its content"
        if first["type"] == "missing":
            raise error(f"{origin} lacks {key}.") from None
        raise error(f"{origin}: {key} is {first['input']!r:.80}, which is not supported. {first['msg']}.") from None


def read_at_most(path: Path, kind: str, kibibytes: int, error: type[PolicyNodesError] = ConfigError) -> bytes:
    """A user's settings. `kind` is what the errors call the file."""
    try:
        with path.open("rb") as file:
            content = file.read((kibibytes << 10) + 1)
    except OSError as cause:
        raise error(f"The {kind} {path} cannot be read: {cause.strerror}.") from cause
    if len(content) > kibibytes << 10:
        raise error(f"{path} is larger than a {kind} may be ({kibibytes} KiB).")
    return content


def cache_folder() -> Path:
    """Where results that can be rebuilt are kept."""
    if chosen := os.environ.get("TT_POLICY_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "tt_policy_nodes"


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` only if the block ends well, so that no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        partial = Path(folder) / path.name
        yield partial
        partial.replace(path)


def new_folder(name: str | os.PathLike[str] | None, stem: str = "") -> Path:
    """Make a folder that is not there yet. Without a name, it is the first free one of `stem-1`, `stem-2` and so on."""
    numbered = (Path(f"{stem}-{number}") for number in itertools.count(1))
    folder = Path(name).expanduser() if name else next(path for path in numbered if not path.exists())
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise ConfigError(f"The new folder {folder} cannot be made: {error.strerror}.") from error
    return folder


def write_text(path: Path, text: str) -> None:
    try:
        with written_whole(path) as partial:
            partial.write_text(text, encoding="utf-8", errors="replace")
    except OSError as error:
        raise ConfigError(f"{path} cannot be written: {error.strerror}.") from error
