import signal
import sys

import pytest

from support.echo_node import CHUNK, STRING
from tt_policy_nodes.messages.codec import make
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.diagnostics import DIAGNOSTICS_TYPE, Level


def start(ros, *arguments, device=False):
    """Tests of how the process ends ask for a real device."""
    program = ["-m", "support.echo_node", *["--device"] * device]
    return ros.start(sys.executable, *program, "--ros-args", "-p", "backend:=torch", *arguments)


def echo(ros, heard, text, expected=None, topic="/echo/in", qos=None):
    ros.until(
        lambda: (expected or text) in [chunk.instruction for chunk in heard],
        repeat=lambda: ros.send(topic, make(STRING, data=text), qos),
    )


def test_names_remappings_and_parameters_are_scoped_to_their_node(ros):
    start(ros, "-r", "echo:__node:=left", "-r", "left:__ns:=/arm", "-r", "other:~/in:=/moved", "-p", "other:repeat:=2")
    echo(ros, ros.record("/other/out", CHUNK), "a", "aa", "/moved")
    echo(ros, ros.record("/arm/left/out", CHUNK), "b", "b", "/arm/left/in")


def test_services_and_parameters_work_and_both_kinds_of_publisher_are_heard(ros):
    start(ros)
    heard = ros.record("/echo/out", CHUNK)
    echo(ros, heard, "a", qos=Qos("best_effort"))
    assert ros.call("/echo/switch", True) == (True, "switched")
    assert ros.set_parameter("/echo", "repeat", 3.0) == (True, "")
    assert not ros.set_parameter("/echo", "repeat", 4)[0]
    assert not ros.set_parameter("/echo", "backend", "ttnn")[0]
    assert not ros.set_parameter("/echo", "use_sim_time", True)[0]
    echo(ros, heard, "b", "bbb")

    echo(ros, ros.record("/other/out", CHUNK), "c", topic="/other/in")
    subscribers = ros.peer.node.get_subscriptions_info_by_topic
    ros.until(lambda: [info.qos_profile.reliability.name for info in subscribers("/other/in")] == ["RELIABLE"])


@pytest.mark.parametrize("signals", [[signal.SIGINT] * 5, [signal.SIGTERM]])
def test_signals_close_the_nodes_and_end_the_process_quietly(ros, signals):
    child = start(ros, device=True)
    heard = ros.record("/echo/out", CHUNK)
    echo(ros, heard, "a")
    remaining = list(signals)
    ros.until(
        lambda: heard[-1].instruction == "closed",
        repeat=lambda: remaining and child.process.send_signal(remaining.pop()),
    )
    assert child.stop() == 0
    assert "Traceback" not in child.output


def test_a_failed_device_call_ends_the_process_after_an_error_diagnostic(ros):
    child = start(ros, device=True)
    diagnostics = ros.record("/diagnostics", DIAGNOSTICS_TYPE)
    heard = ros.record("/echo/out", CHUNK)
    echo(ros, heard, "a")
    ros.until(lambda: diagnostics, repeat=lambda: ros.send("/echo/in", make(STRING, data="break")))
    assert (diagnostics[0].status[0].level, diagnostics[0].status[0].message) == (Level.ERROR, "The card is gone.")
    assert child.wait() != 0


def test_a_failed_node_goes_on_saying_why_while_the_other_in_its_process_works(ros):
    child = start(ros)
    diagnostics = ros.record("/diagnostics", DIAGNOSTICS_TYPE)
    ros.until(lambda: len(diagnostics) >= 2, repeat=lambda: ros.send("/echo/in", make(STRING, data="bug")))
    assert {array.status[0].message for array in diagnostics} == {"unforeseen"}
    echo(ros, ros.record("/other/out", CHUNK), "a", topic="/other/in")
    assert child.stop() == 1


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["-r", "__node:=same"], "Both nodes would be named /same"),
        (["-p", "echo:device_id:=0", "-p", "other:device_id:=1"], "'device_id' is 0 for echo but 1 for other"),
    ],
)
def test_nodes_that_cannot_share_a_process_are_refused(ros, arguments, error):
    child = start(ros, *arguments, device=True)
    assert child.wait() != 0
    assert error in child.output


def test_build_only_exits_by_itself(ros):
    child = start(ros, "-p", "build_only:=true", device=True)
    assert child.wait() == 0, child.output
    assert "Built." in child.output
