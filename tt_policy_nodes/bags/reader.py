"""Reading a rosbag2: a folder or one file, compressed, split, without its metadata, or cut off."""

from __future__ import annotations

import heapq
import logging
import os
import tempfile
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from dataclasses import replace
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from backports import zstd
from rosbags.typesys import Stores, TypesysError, get_types_from_idl, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from tt_policy_nodes.bags.mcap_file import McapFile
from tt_policy_nodes.bags.sqlite_file import SqliteFile
from tt_policy_nodes.bags.storage import Topic
from tt_policy_nodes.bags.zstd_files import MAGIC, ZstdFiles
from tt_policy_nodes.errors import InputError, PolicyNodesError
from tt_policy_nodes.files import numbers_in_order, parse_yaml, refuse_lfs_pointer
from tt_policy_nodes.messages.codec import Encoded, decode
from tt_policy_nodes.messages.definitions import typestore

FOR_EVER = 2**63 - 1
_STORAGES: dict[str, type[McapFile | SqliteFile]] = {".mcap": McapFile, ".db3": SqliteFile}
_MAX_MESSAGE = 2**30  # bytes, once decompressed

log = logging.getLogger(__name__)


class Record(NamedTuple):
    topic: str
    time: int  # when it was recorded
    message: Encoded


class Bag(AbstractContextManager["Bag"]):
    """`damage` says what could not be read, and can grow while messages are read."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()
        self.damage: list[str] = []
        self.topics: dict[str, Topic] = {}
        self._stores: dict[str, Typestore | None] = {}
        self._aliases: dict[str, str] = {}
        self._compressed = ZstdFiles()
        with ExitStack() as cleanup:
            self._files = [(path, file) for path in self._paths() if (file := self._open(path, cleanup))]
            if not self._files:
                raise InputError(f"The bag {self.path} cannot be read. {' '.join(self.damage)}")
            self._cleanup = cleanup.pop_all()
        for _, file in self._files:
            for name, topic in file.topics.items():
                earlier = self.topics[name].count if name in self.topics else 0
                self.topics[name] = replace(topic, count=earlier + topic.count)
        filled = [file for _, file in self._files if any(topic.count for topic in file.topics.values())]
        self.start = min((file.start for file in filled), default=0)
        self.end = max((file.end for file in filled), default=0)  # the last message's time

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def records(self, topics: Collection[str], start: int = 0, stop: int = FOR_EVER) -> Iterator[Record]:
        """The messages from `start` up to, but not at, `stop`. Split files may overlap, and are merged by time."""
        names: dict[str, list[str]] = {}
        for name in set(topics):
            names.setdefault(self._aliases.get(name, name), []).append(name)
        files = [self._timed_records(path, file, names, start, stop) for path, file in self._files]
        for _, record in heapq.merge(*files, key=itemgetter(0)):
            if record:
                yield from (record._replace(topic=name) for name in sorted(names[record.topic]))

    def alias(self, name: str, topic: str) -> None:
        """Offer a topic under a second name too."""
        self.topics[name], self._aliases[name] = self.topics[topic], topic

    def custom_data(self) -> dict[str, str]:
        """What the bag's writer noted in its metadata. An MCAP file has a copy, so it may be moved alone."""
        readers = [file.metadata for _, file in self._files if isinstance(file, McapFile)]
        for read in [(self.path / "metadata.yaml").read_bytes, *readers]:
            with suppress(OSError, InputError, AttributeError, KeyError, TypeError):
                content = parse_yaml(read(), self.path, InputError)
                entries = content.get("rosbag2_bagfile_information", content)["custom_data"]
                return {str(key): str(value) for key, value in entries.items()}
        return {}

    def listing(self) -> str:
        """The topics, one to a line, for a message to the user."""
        lines = [f"  {name} ({topic.type}, {topic.count} messages)" for name, topic in sorted(self.topics.items())]
        return "\n".join(lines) or "  none"

    def _note(self, damage: str) -> None:
        if damage not in self.damage:
            self.damage.append(damage)

    def _paths(self) -> list[Path]:
        if not self.path.exists():
            raise InputError(f"The bag {self.path} does not exist.")
        if self.path.name == "metadata.yaml":
            self.path = self.path.parent
        try:
            candidates = list(self.path.iterdir()) if self.path.is_dir() else [self.path]
        except OSError as error:
            raise InputError(f"The bag {self.path} cannot be read: {error.strerror}.") from error
        # Where a file is there both plain and compressed, the recorder was stopped while compressing it.
        found = {path.name.removesuffix(".zstd"): path for path in sorted(candidates, reverse=True)}
        found = {name: path for name, path in found.items() if Path(name).suffix in _STORAGES and name[0] != "."}
        if not found:
            mend = "Convert a ROS 1 bag with rosbags-convert." if self.path.suffix == ".bag" else ""
            raise InputError(f"{self.path} is no ROS 2 bag: give a .mcap or .db3 file, or their folder. {mend}".strip())
        listed = self._listed_files()
        if missing := [name for name in listed if name not in found]:
            self._note(f"metadata.yaml lists {', '.join(missing)}, which the folder lacks.")
        names = [name for name in listed if name in found] or sorted(found, key=numbers_in_order)
        return [found[name] for name in names]

    def _listed_files(self) -> list[str]:
        """All else in metadata.yaml is also in the files themselves."""
        metadata = self.path / "metadata.yaml"
        if not metadata.is_file():
            return []
        try:
            content = parse_yaml(metadata.read_bytes(), metadata, InputError)["rosbag2_bagfile_information"]
            return [Path(path).name.removesuffix(".zstd") for path in content["relative_file_paths"]]
        except (OSError, InputError, KeyError, TypeError):
            log.warning("%s cannot be read, so every bag file in its folder is used.", metadata)
            return []

    def _open(self, path: Path, cleanup: ExitStack) -> McapFile | SqliteFile | None:
        try:
            refuse_lfs_pointer(path, InputError)
            plain = self._decompressed(path, cleanup) if path.suffix == ".zstd" else path
            file = _STORAGES[plain.suffix](plain)
        except Exception as error:  # as in `_timed_records`
            self._note(f"{path.name} cannot be opened ({str(error).rstrip('.')}).")
            return None
        cleanup.enter_context(closing(file))
        if file.is_cut:
            self._note(f"{path.name} is cut off, and is read as far as it goes.")
        return file

    def _decompressed(self, path: Path, cleanup: ExitStack) -> Path:
        plain = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tt-policy-")), path.stem)
        self._compressed.unpack(path, plain)
        return plain

    def _timed_records(
        self, path: Path, file: McapFile | SqliteFile, topics: Collection[str], start: int, stop: int
    ) -> Iterator[tuple[int, Record | None]]:
        yield file.start, None  # so that the merge reads nothing of this file before its time
        try:
            for topic, time, data in file.rows(topics, start, stop):
                if data[:4] == MAGIC:  # no CDR message starts so
                    data = zstd.ZstdDecompressor().decompress(data, _MAX_MESSAGE)
                yield time, Record(topic, time, Encoded(data, self.topics[topic].type, self._store(topic, data)))
        except MemoryError:
            self._note(f"{path.name} has a message that does not fit into memory, and was read only up to there.")
        except Exception as error:  # damaged bytes can trip a parser in any way
            self._note(f"{path.name} is damaged ({error}), and was read only up to there.")

    def _store(self, topic: str, sample: bytes) -> Typestore | None:
        if topic not in self._stores:
            self._stores[topic] = _recorded_definitions(self.topics[topic], sample)
        return self._stores[topic]


def _recorded_definitions(topic: Topic, sample: bytes) -> Typestore | None:
    """The bag's own definitions where they differ from ours, as for another release of Autoware."""
    if not topic.definition:
        return None
    try:
        ours = typestore(topic.type).fielddefs
        separator = "=" * 80 + "\n"
        if topic.definition.startswith(f"{separator}IDL: "):
            parts = [part.partition("\n")[2] for part in topic.definition.split(separator)[1:]]
            recorded = {name: types for part in parts for name, types in get_types_from_idl(part).items()}
        else:
            recorded = get_types_from_msg(topic.definition, topic.type)
        if all(name in ours and ours[name][1] == fields for name, (_, fields) in recorded.items()):
            return None
        # rosbags turns definitions into Python, so only field names and types, which its grammar limits, go there.
        store = get_typestore(Stores.EMPTY)
        store.register({name: ([], fields) for name, (_, fields) in recorded.items()})
        decode(sample, topic.type, store)
    except (PolicyNodesError, TypesysError, KeyError) as error:
        log.warning("The bag's definition of %s is not usable (%s), so ours is tried.", topic.type, error)
        return None
    return store
