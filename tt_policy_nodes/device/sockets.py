"""Where device servers listen, and who may reach them: processes of the same user on this machine."""

from __future__ import annotations

import fcntl
import os
import socket
import stat
import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tt_policy_nodes.device.wire import Channel
from tt_policy_nodes.errors import ConfigError

_CREDENTIALS = struct.Struct("iII")  # struct ucred: process, user and group


def socket_folder() -> Path:
    """Not under XDG_RUNTIME_DIR, which a service and its user's shell do not agree on."""
    folder = Path(tempfile.gettempdir(), f"tt_policy_nodes-{os.geteuid()}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise ConfigError(f"{folder} must be a folder that only this user can open. Remove it, or set TMPDIR.")
    return folder


def socket_path(chosen: str | os.PathLike[str] | None, device_id: int | None) -> Path:
    return Path(chosen).expanduser().absolute() if chosen else socket_folder() / f"device{device_id or 0}.sock"


def log_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.log")


def listen(path: Path) -> tuple[socket.socket, int] | None:
    """A listening socket and the descriptor that keeps its path ours, or None while another server has the path."""
    try:
        if path.exists() and not path.is_socket():
            raise ConfigError(f"{path} is no socket, and is left as it is. Give the device server another path.")
        lock = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink(missing_ok=True)  # a killed server's
            listener = socket.socket(socket.AF_UNIX)
            with _short(path) as address:
                listener.bind(address)
            path.chmod(0o600)
            listener.listen()
        except BaseException:
            os.close(lock)
            raise
    except BlockingIOError:
        return None
    except OSError as error:
        raise ConfigError(f"A device server cannot listen at {path}: {error.strerror or error}.") from error
    return listener, lock


def dial(path: Path) -> Channel | None:
    """None where no server listens."""
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)  # else it waits for ever once a stopped server's backlog is full
    try:
        with _short(path) as address:
            connection.connect(address)
    except OSError as error:
        connection.close()
        if isinstance(error, FileNotFoundError | ConnectionError | BlockingIOError):
            return None
        raise ConfigError(f"The device server at {path} cannot be reached: {error.strerror or error}.") from error
    if peer_process(connection) is None:
        connection.close()
        raise ConfigError(f"The device server at {path} is another user's.")
    return Channel(connection)


def peer_process(connection: socket.socket) -> int | None:
    """The id of the process at the other end, or None if that is another user's."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    process, user, _ = _CREDENTIALS.unpack(credentials)
    return process if user == os.geteuid() else None


@contextmanager
def _short(path: Path) -> Iterator[str]:
    """A socket's address has at most 107 bytes, so it names the folder by a descriptor."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
