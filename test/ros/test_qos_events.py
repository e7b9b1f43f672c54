import sys

import pytest

from support.echo_node import CHUNK, STRING
from tt_policy_nodes.messages.codec import make
from tt_policy_nodes.nodes.host import Qos


def test_a_busy_node_still_warns_of_a_subscriber_that_it_cannot_serve(ros):
    node = ros.start(sys.executable, "-m", "support.echo_node", "--ros-args", "-p", "backend:=torch")
    ros.record("/echo/out", CHUNK, Qos(transient_local=True))
    ros.until(
        lambda: "requesting incompatible QoS" in node.output,
        repeat=lambda: ros.send("/echo/in", make(STRING, data="a")),
        period=0.005,
    )
    assert "~/out" in node.output


def test_events_stay_due_until_a_wait_has_asked_for_them():
    pytest.importorskip("rclpy")
    from tt_policy_nodes.ros.qos_events import QosEvents

    events = QosEvents()
    assert not events.can_execute(None)
    events.join_next_wait()
    events.after_spin()
    assert events.can_execute(None) and events.can_execute(None)
    events.after_spin()
    assert not events.can_execute(None)
