"""Finding the bags in what a user names: each argument is a bag, or a folder of bags at any depth."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, pairwise
from pathlib import Path

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.files import numbers_in_order
from tt_policy_nodes.messages.codec import SECOND

# A ROS 1 bag counts too, so that it fails with advice and is not passed over.
_FILE = re.compile(r"(?P<stem>[^.].*?)\.((mcap|db3)(\.zstd)?|bag)", re.DOTALL)
_SPLIT = re.compile(r"(.*)_(0|[1-9]\d*)", re.DOTALL)  # as rosbag2 numbers a recording's files
_LONGEST_PAUSE = SECOND  # between two files of one recording
_FILES_OPENED = 3

log = logging.getLogger(__name__)


def find_bags(given: Sequence[Path], skipped: Iterable[Path | None] = ()) -> dict[str, Path]:
    """Each bag by a name of its own: its path from the given folder, without a suffix. `skipped` are not searched."""
    outside, named = {path.resolve() for path in skipped if path}, {}
    for path in given:
        if path.name == "metadata.yaml":
            path = path.parent
        found = list(_search(path, outside)) if path.is_dir() else []
        for bag in found or [path]:
            place = Path(path.resolve().name if bag.is_dir() else bag.name) if bag == path else bag.relative_to(path)
            name = str(place if bag.is_dir() else place.with_name(_stem(place)))
            names = (f"{name}-{number}" if number > 1 else name for number in count(1))
            named[next(each for each in names if each not in named)] = bag
    return named


def namesake(folder: Path, name: str) -> Path:
    """The bag of this name in a folder, which may be a single file."""
    files = (folder / f"{name}{suffix}" for suffix in ("", ".mcap", ".db3", ".mcap.zstd", ".db3.zstd"))
    return next(filter(Path.exists, files), folder / name)


def _search(folder: Path, outside: Collection[Path]) -> Iterator[Path]:
    try:
        names = [each.name for each in folder.iterdir() if each.name[0] != "."]
    except OSError as error:
        raise ConfigError(f"The folder {folder} cannot be read: {error.strerror}.") from error
    if "metadata.yaml" in names:
        yield folder
        return
    outside = {*outside, folder.resolve()}  # a link may lead back up
    entries = [
        folder / name for name in sorted(names, key=numbers_in_order) if (folder / name).resolve() not in outside
    ]
    files = [each for each in entries if _FILE.fullmatch(each.name) and not each.is_dir()]
    inner = [bag for each in entries if each.is_dir() for bag in _search(each, outside)]
    if files and not inner and _is_one_recording(files):
        if len({_stem(file) for file in files}) > 1:
            log.info("The files in %s are read as one split bag. To replay each alone, name them all.", folder)
        yield folder
    else:
        yield from (*files, *inner)


def _is_one_recording(files: Sequence[Path]) -> bool:
    """Its files follow each other or have other topics. Those of separate drives overlap, or lie apart."""
    splits = [_SPLIT.fullmatch(_stem(file)) for file in files]
    is_numbered = all(splits) and len({split[1] for split in splits if split}) == 1
    if len(files := list({_stem(file): file for file in files}.values())) == 1:
        return True
    spans = []
    for file in files[:_FILES_OPENED]:  # a compressed one takes long
        with suppress(InputError), Bag(file) as bag:
            spans.append((bag.start, bag.end, {name for name, topic in bag.topics.items() if topic.count}))
    for (start, end, topics), (next_start, next_end, next_topics) in pairwise(sorted(spans, key=lambda it: it[:2])):
        is_alike = 2 * len(topics & next_topics) > len(topics | next_topics)
        overlap, shorter = min(end, next_end) - next_start, min(end - start, next_end - next_start)
        if is_alike and (2 * overlap > shorter or (overlap < -_LONGEST_PAUSE and not is_numbered)):
            return False
    return True


def _stem(file: Path) -> str:
    return Path(file.name.removesuffix(".zstd")).stem
