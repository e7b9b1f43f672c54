import fcntl
import os
import time

import pytest

from tt_policy_nodes.ros import shared_memory


@pytest.fixture
def leave(tmp_path, monkeypatch):
    """Writes a port or a segment as Fast DDS does, and gives its lock file."""
    monkeypatch.setattr(shared_memory, "_FOLDER", tmp_path)

    def leave(name):
        for suffix in ("", "_el"):
            (tmp_path / f"fastrtps_{name}{suffix}").touch()
        return tmp_path / f"fastrtps_{name}_el"

    return leave


def is_taken(path):
    with path.open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_only_a_dead_owners_segment_is_freed(leave, tmp_path):
    leave("port7000")
    with leave("b1").open() as living:
        fcntl.flock(living, fcntl.LOCK_EX)
        kept = set(tmp_path.iterdir())
        leave("a0")
        shared_memory.free_dead_segments()
    assert set(tmp_path.iterdir()) == kept


def test_a_dead_port_is_reserved_until_its_peers_have_given_it_up(leave):
    port, long_ago = leave("port7000"), (time.time() - 3600,) * 2
    os.utime(port, long_ago)  # its owner lived for an hour
    for _ in range(2):  # the successor is killed too
        with shared_memory.dead_ports_reserved():
            assert is_taken(port)
        assert not is_taken(port)
    os.utime(port, long_ago)
    with shared_memory.dead_ports_reserved():
        assert not is_taken(port)
