import json

from support.card import in_own_process
from tt_policy_nodes.cli.main import main


def bench(tmp_path, *words):
    assert main(["bench", "--scene", "typical", "--runs", "3", "--json", str(tmp_path / "report.json"), *words]) == 0
    return json.loads((tmp_path / "report.json").read_text())["workloads"]


def test_torch_is_timed(tmp_path, capsys):
    workloads = bench(tmp_path, "--backend", "torch")
    assert len(workloads) == 2 and "toy models" in capsys.readouterr().out
    assert all(entry["flops"] > 0 and "latency_ms" in entry for entry in workloads.values())


@in_own_process
def test_the_mock_card_is_counted_and_its_times_are_called_a_model(tmp_path, capsys):
    for entry in bench(tmp_path, "--backend", "mock").values():
        assert entry["programs"] == sum(stage["programs"] for stage in entry["stages"].values()) > 100
        assert 0 < entry["modelled_lower_bound_ms"] < entry["modelled_serial_ms"] and "latency_ms" not in entry
    assert "not a measurement" in capsys.readouterr().out


def test_an_unknown_scene_is_named(capsys):
    assert main(["bench", "--scene", "tipical"]) == 2
    assert "Did you mean 'typical'?" in capsys.readouterr().err
