"""The cuda back end on a GPU, and without one."""

import sys

import pytest

from support.interpreter import speed_up_the_interpreter
from support.processes import in_child

PLACES = ["interpreter", pytest.param("gpu", marks=pytest.mark.gpu)]


def choose(place, monkeypatch):
    """Triton reads this when it is imported, so a test that runs kernels must be `in_child`."""
    monkeypatch.setenv("TRITON_INTERPRET", str(int(place == "interpreter")))


def in_interpreter(test):
    """Tests that choose the interpreter share one child."""
    return in_child(test, group="Triton's interpreter")


def without_triton(monkeypatch):
    """Without a GPU this is also the quick way to run all of the back end but its kernels."""
    monkeypatch.setitem(sys.modules, "tt_policy_nodes.backends.cuda.ops", None)


def show_gpu(monkeypatch, capability=(9, 0)):
    """torch's answers about a GPU, for tests of the choice. Nothing can run on it."""
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_device_capability": capability,
        "get_device_name": "Some GPU",
    }
    for name, answer in answers.items():
        monkeypatch.setattr(f"torch.cuda.{name}", lambda *_, answer=answer: answer)


if __name__ == "__main__":  # `tt-policy`, for a run in the interpreter
    from tt_policy_nodes.cli.main import main

    speed_up_the_interpreter()
    sys.exit(main())
