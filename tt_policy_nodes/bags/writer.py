"""Writing a bag that is either whole or plainly cut off."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rosbags import interfaces
from rosbags.rosbag2 import StoragePlugin, Writer, WriterError

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.definitions import typestore
from tt_policy_nodes.messages.endpoints import Publisher, Qos, Subscription


def require_new(path: Path) -> None:
    if path.exists() or path.is_symlink():
        raise ConfigError(f"{path} exists, and a replay never overwrites. Name another output, or remove it.")


class BagWriter:
    """A new bag, which is whole once it is closed."""

    def __init__(self, path: Path, custom_data: Mapping[str, str] | None = None) -> None:
        self.counts: dict[str, int] = {}  # by topic
        self._path = path
        self._failure: ConfigError | None = None
        self._connections: dict[str, Any] = {}
        try:
            self._writer = Writer(path, version=8, storage_plugin=StoragePlugin.MCAP)  # 9 is new in Jazzy
            self._writer.open()
        except (WriterError, OSError) as error:
            raise ConfigError(f"The bag {path} cannot be made: {error}") from error
        for key, value in (custom_data or {}).items():
            self._writer.set_custom_data(key, value)

    def declare(self, topic: str, type_name: str, qos: Qos) -> None:
        """List a topic, even if no message follows. `ros2 bag play` offers it with this QoS."""
        if topic not in self._connections:
            with self._writing():
                self._connections[topic] = self._writer.add_connection(
                    topic, type_name, typestore=typestore(type_name), offered_qos_profiles=[_profile(qos)]
                )

    def write(self, source: Publisher | Subscription, time: int, data: bytes) -> None:
        topic = source.topic
        self.declare(topic, source.type, source.qos)
        with self._writing():
            self._writer.write(self._connections[topic], max(time, 0), data)
        self.counts[topic] = self.counts.get(topic, 0) + 1

    def close(self) -> None:
        if not self._failure:
            with self._writing():
                self._writer.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """After a failed write the bag gets no end and no metadata, which would make it look whole."""
        if self._failure:
            raise self._failure
        try:
            yield
        except OSError as error:
            with suppress(OSError):
                self._writer.abort()
            self._failure = ConfigError(f"The bag {self._path} cannot be written, and is cut off: {error.strerror}.")
            raise self._failure from error


def _profile(qos: Qos) -> interfaces.Qos:
    reliability, durability, unset = interfaces.QosReliability, interfaces.QosDurability, interfaces.QosTime(0, 0)
    return interfaces.Qos(
        history=interfaces.QosHistory.KEEP_LAST,
        depth=qos.depth,
        reliability=reliability.BEST_EFFORT if qos.reliability == "best_effort" else reliability.RELIABLE,
        durability=durability.TRANSIENT_LOCAL if qos.transient_local else durability.VOLATILE,
        deadline=unset,
        lifespan=unset,
        liveliness=interfaces.QosLiveliness.AUTOMATIC,
        liveliness_lease_duration=unset,
        avoid_ros_namespace_conventions=False,
    )


@contextmanager
def signals_held() -> Iterator[Callable[[], None]]:
    """SIGINT and SIGTERM take effect only where the given function is called, so they never tear the output bag."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers}

    def stop_if_asked() -> None:
        if received:
            raise KeyboardInterrupt

    try:
        yield stop_if_asked
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
    stop_if_asked()
