"""A local Ray. test/replay/test_many.py has a cluster."""

import socket
from ipaddress import ip_address

import psutil
import pytest

from support.cluster import own_ray_files
from support.processes import in_child
from support.workers import Copier
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.fleet import Job, Journal, Placement, run_jobs
from tt_policy_nodes.fleet.progress import Progress


def is_loopback(address):
    found = ip_address(address.ip)
    return (getattr(found, "ipv4_mapped", None) or found).is_loopback


@in_child
def test_a_local_ray_stays_on_loopback_replaces_a_killed_worker_and_ends_with_the_run(tmp_path, monkeypatch):
    pytest.importorskip("ray")
    monkeypatch.setenv("PYTHONPATH", "test", prepend=":")
    for name, text in {"a": "wait", "b": "die once"}.items():
        (tmp_path / name).write_text(text)
    # The first job ends only once its progress has come through.
    monkeypatch.setattr(Progress, "advance", lambda _, place, share: share and (tmp_path / "a").write_text("seen"))
    jobs, values = [Job(name, tmp_path / name) for name in "ab"], []
    with own_ray_files():
        with socket.socket() as closed, pytest.raises(ConfigError, match=r"cannot be joined.*refused"):
            closed.bind(("127.0.0.1", 0))
            monkeypatch.setenv("RAY_ADDRESS", address := f"127.0.0.1:{closed.getsockname()[1]}")
            next(run_jobs(jobs, Copier, Journal("", []), Placement(address)))

        for finished in run_jobs(jobs, Copier, Journal("", []), Placement()):
            if not values:
                processes = psutil.Process().children(recursive=True)
                commands = " ".join(word for each in processes for word in each.as_dict(["cmdline"])["cmdline"] or ())
                pids = {psutil.Process().pid, *(each.pid for each in processes)}
                ends = [end for it in psutil.net_connections() if it.pid in pids for end in (it.laddr, it.raddr) if end]
            values.append(finished.value)
    assert values == ["wait", "mended"]
    assert ends and all(map(is_loopback, ends))
    assert "gcs_server" in commands and "dashboard.py" not in commands
    _, alive = psutil.wait_procs(processes, 60)
    assert not [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]
