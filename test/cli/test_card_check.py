"""The doctor's run on a card. The mock card computes zeros, so with its values taken for real every check must fail."""

import json

import pytest

from support.card import on_mock_card
from tt_policy_nodes.backends.card.cases import CASES
from tt_policy_nodes.backends.choice import TRAITS
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.planner import Bucket, DiffusionPlanner


@pytest.fixture
def doctor(tmp_path, capsys):
    def run():
        status = main(["doctor", "--backend", "mock", "--report", str(tmp_path / "card.json")])
        return status, capsys.readouterr().out, json.loads((tmp_path / "card.json").read_text())

    return run


@on_mock_card
def test_wrong_values_are_errors_and_the_file_has_versions_errors_and_times(doctor, monkeypatch):
    load = DiffusionPlanner.load
    monkeypatch.setattr(DiffusionPlanner, "load", lambda *given: load(*given, [Bucket(31, 64, 16, 6, 32)], steps=2))
    monkeypatch.setitem(TRAITS, "mock", TRAITS["mock"]._replace(has_values=True))

    status, text, report = doctor()

    assert status == 1 and report["unfinished"] is None and report["versions"]["ttnn"] in text
    assert list(report["operations"]) == [*CASES, "patches"]
    for name, result in report["operations"].items():
        assert not result["error"] <= result["limit"] and f"error   {name}: " in text
    assert len(report["models"]["workloads"]) == 2
    for title, entry in report["models"]["workloads"].items():
        assert f"error   {title}, " in text
        assert all(stage["measured_ms"] > 0 and stage["modelled_ns"] > 0 for stage in entry["stages"].values())


@on_mock_card
def test_the_file_names_the_step_that_failed_even_while_it_runs(doctor, monkeypatch, tmp_path):
    first, seen = next(iter(CASES)), []

    def hangs(ops):
        seen.append(json.loads((tmp_path / "card.json").read_text())["unfinished"])
        raise RuntimeError("TIMEOUT: device timeout")

    monkeypatch.setitem(CASES, first, (hangs, 1))

    status, _, report = doctor()

    assert status == 1 and seen == [first]
    assert report["findings"][-1]["text"].startswith(f"Stopped at {first}: ")
