import pytest

from tt_policy_nodes.policy import registry


@pytest.fixture(autouse=True)
def _scripted_kind(monkeypatch):
    monkeypatch.setitem(registry._kinds, "scripted", "support.gantry:ScriptedCheckpoint")
