import json

import pytest

from support.card import on_mock_card
from tt_policy_nodes.bench import measure
from tt_policy_nodes.bench.peers import PeerProgram
from tt_policy_nodes.cli.main import main


def bench(tmp_path, *words):
    assert main(["bench", "--scene", "typical", "--runs", "3", "--json", str(tmp_path / "report.json"), *words]) == 0
    return json.loads((tmp_path / "report.json").read_text())["workloads"]


def assert_split(entry, whole):
    phases = entry["phases_ms"]
    assert list(phases) == ["preparation", "device", "decoding"]
    assert all(0 < times["p50"] <= times["p99"] <= entry[whole]["max"] for times in phases.values())


@pytest.mark.parametrize("backend", ["torch", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_each_call_is_timed_in_its_phases(tmp_path, capsys, backend):
    workloads = bench(tmp_path, "--backend", backend)
    assert len(workloads) == 2 and "toy models" in capsys.readouterr().out
    assert all(entry["flops"] > 0 and "latency_ms" in entry for entry in workloads.values())
    assert "beside_groot_ms" in workloads["Planner, typical"]
    for entry in workloads.values():
        assert_split(entry, "latency_ms")


def test_a_peer_gets_the_same_new_inputs_as_we_do_and_one_that_fails_is_left_out(tmp_path, capsys, caplog, monkeypatch):
    videos = []
    peers = [
        PeerProgram("broken", lambda *arguments: 1 / 0),
        PeerProgram("idle", lambda video, *rest: videos.append(video["front"])),
    ]
    monkeypatch.setattr(measure, "policy_peers", lambda *arguments: peers)
    monkeypatch.setattr(measure, "matmul_gflops", lambda: 100.0)  # the test above measures it
    (entry,) = (entry for entry in bench(tmp_path, "--backend", "torch").values() if "peer" in entry)
    assert entry["peer"]["ratio"] == entry["peer"]["latency_ms"]["p50"] / entry["latency_ms"]["p50"]
    assert "times as fast as idle" in capsys.readouterr().out and "broken failed" in caplog.text
    assert len({video.tobytes() for video in videos[-5:]}) == 5


@on_mock_card
def test_the_mock_card_is_counted_and_its_times_are_called_a_model(tmp_path, capsys):
    for entry in bench(tmp_path, "--backend", "mock").values():
        assert entry["programs"] == sum(stage["programs"] for stage in entry["stages"].values()) > 100
        assert 0 < entry["modelled_low_ns"] < entry["modelled_ns"] < entry["modelled_high_ns"]
        assert 0 < entry["modelled_lower_bound_ms"] < entry["modelled_serial_ms"] and "latency_ms" not in entry
        assert_split(entry, "host_ms")
    assert "not a measurement" in capsys.readouterr().out


def test_an_unknown_scene_is_named(capsys):
    assert main(["bench", "--scene", "tipical"]) == 2
    assert "Did you mean 'typical'?" in capsys.readouterr().err
