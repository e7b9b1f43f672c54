import pytest

from tt_policy_nodes.messages.endpoints import Endpoint, Qos


def test_no_message_is_lost_or_doubled_while_reliability_follows_the_publishers():
    pytest.importorskip("rclpy")
    from tt_policy_nodes.ros.matching import MatchingSubscription

    live, heard = {}, []

    def create(qos, take):
        live[qos.reliability] = take
        return qos.reliability

    def match(*reliabilities):
        subscription.match([Endpoint("", Qos(each)) for each in reliabilities])
        return set(live)

    subscription = MatchingSubscription(Qos("auto"), create, live.pop, heard.append)
    assert match() == {"best_effort"}
    assert match("reliable") == {"best_effort", "reliable"}
    for reliability, data in (("best_effort", b"1"), ("best_effort", b"2"), ("reliable", b"2"), ("reliable", b"2")):
        live[reliability](data)
    assert heard == [b"1", b"2", b"2"]
    assert match("reliable") == {"reliable"}
    assert [match("reliable", "best_effort") for _ in range(3)][-1] == {"best_effort"}
