import pytest

from support.host import START, World, values_of
from tt_policy_nodes.errors import ConfigError, DeviceError, InputError
from tt_policy_nodes.messages.codec import SECOND, make
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.diagnostics import Level, Recent
from tt_policy_nodes.nodes.parameters import Parameter

STRING = "std_msgs/msg/String"


def raising(error):
    def callback(*_):
        raise error

    return callback


def test_names_follow_the_namespace_and_the_first_matching_remapping():
    host = World().add_host("arm", namespace="/left", remappings={"~/in": "camera", "/left/arm/in": "/other"})
    assert [host.resolve(name) for name in ("~/in", "~/out", "plain", "/full")] == [
        "/left/camera",
        "/left/arm/out",
        "/left/plain",
        "/full",
    ]
    with pytest.raises(ConfigError, match="'/front camera' is not a valid ROS name"):
        host.resolve("/front camera")


def test_broken_and_refused_messages_are_counted_and_the_node_lives():
    world = World()
    host = world.add_host()
    heard = []
    good = host.subscribe("/a", STRING, Qos(), lambda message: heard.append(message.data))
    picky = host.subscribe("/a", STRING, Qos(), raising(InputError("too long")))
    world.deliver("/a", STRING, b"\0\1\0\0\xff\xff")
    world.send("/a", make(STRING, data="hello"))
    assert heard == ["hello"]
    assert (good.received, good.dropped) == (2, 1)
    assert (picky.dropped, picky.last_error) == (2, "too long")
    assert len(world.log) == 1


def test_inferences_queue_and_each_takes_the_latency():
    world = World(latency=0.2)
    host = world.add_host()
    finished = []
    for value in "ab":
        host.infer(lambda value=value: value, lambda future: finished.append((future.result(), host.now() - START)))
    world.advance(1)
    assert finished == [("a", 0.2 * SECOND), ("b", 0.4 * SECOND)]


def test_a_failed_device_call_is_fatal_even_if_the_node_swallows_it():
    world = World()
    host = world.add_host()
    seen = []
    host.infer(raising(DeviceError("the card hung")), seen.append)
    with pytest.raises(DeviceError):
        world.advance(0)
    assert len(seen) == 1
    assert [(status.level, status.message) for status in world.statuses()] == [(Level.ERROR, "the card hung")]


def test_a_clock_jump_is_announced_before_the_next_callback_and_timers_go_on():
    world = World()
    host = world.add_host()
    events = []
    host.on_clock_jump(lambda: events.append("jump"))
    host.timer(0.1, lambda: events.append("tick"))
    world.advance(0.25)
    world.jump(START - 5 * SECOND)
    world.advance(0.1)
    assert events == ["tick", "tick", "jump", "tick"]


def test_a_refused_parameter_change_changes_nothing():
    host = World().add_host(declared=[Parameter("gain", 1.0, "", changeable=True)])
    assert host.set_parameters({"gain": 2}) == (True, "")
    host.on_parameters(raising(ConfigError("not while moving")))
    assert host.set_parameters({"gain": 3.0}) == (False, "not while moving")
    assert host.parameters["gain"] == 2.0


def test_a_service_turns_our_errors_into_refusals():
    world = World()
    world.add_host().set_bool_service("~/enable", raising(InputError("no camera")))
    assert world.call("/node/enable", True) == (False, "no camera")


def test_diagnostics_carry_the_node_name_and_percentiles():
    world = World()
    recent = Recent(size=3)
    for value in (100.0, 1.0, 2.0, 3.0):
        recent.add(value)
    world.add_host("arm").diagnose("status", Level.WARN, "slow", recent.summary("ms"))
    (status,) = world.statuses()
    assert (status.name, status.hardware_id, status.level) == ("arm: status", "arm", 1)
    assert values_of(status) == {"ms_p50": "2", "ms_p95": "2.9", "ms_max": "3"}
