import sys

from support.echo_node import CHUNK, STRING
from tt_policy_nodes.messages.codec import make
from tt_policy_nodes.messages.endpoints import Qos


def test_a_busy_node_still_warns_of_a_subscriber_that_it_cannot_serve(ros):
    node = ros.start(sys.executable, "-m", "support.echo_node", "--ros-args", "-p", "backend:=torch")
    ros.record("/echo/out", CHUNK, Qos(transient_local=True))
    ros.until(
        lambda: "requesting incompatible QoS" in node.output,
        repeat=lambda: ros.send("/echo/in", make(STRING, data="a")),
        period=0.005,
    )
    assert "~/out" in node.output


def test_a_topic_that_is_never_empty_starves_no_timer_topic_or_service(ros):
    ros.peer.subscribe("/flood", STRING, Qos(depth=10), lambda message: ros.send("/flood", message))
    floods, ticks = ros.record("/flood", STRING), []
    ros.until(lambda: len(floods) > 100, repeat=lambda: ros.send("/flood", make(STRING)))

    quiet = ros.record("/quiet", STRING)
    ros.peer.timer(0.01, lambda: ticks.append(len(floods)))
    ros.peer.set_bool_service("/switch", lambda value: (value, "served"))
    ros.until(lambda: quiet and len(ticks) > 3, repeat=lambda: ros.send("/quiet", make(STRING)))
    assert ros.call("/switch", True) == (True, "served")
    assert ticks[-1] > ticks[0]


def test_a_callback_may_destroy_a_subscription_that_is_ready(ros):
    from std_msgs.msg import String

    node, heard = ros.peer.node, []

    def hear(message):
        heard.append(message.data)
        for subscription in subscriptions:
            node.destroy_subscription(subscription)

    subscriptions = [node.create_subscription(String, "/once", hear, 1) for _ in range(2)]
    ros.until(lambda: heard, repeat=lambda: ros.send("/once", make(STRING, data="a")))
    after = ros.record("/once", STRING)
    ros.until(lambda: after, repeat=lambda: ros.send("/once", make(STRING, data="b")))
    assert heard == ["a"]


def test_a_waitable_such_as_an_action_client_is_served_by_the_spin_that_it_wakes(ros):
    from rclpy.guard_condition import GuardCondition
    from rclpy.waitable import NumberOfEntities, Waitable

    node, served = ros.peer.node, []

    class Bell(Waitable):
        """The wheels have no package with an action. As a reply does, it stays ready until it is taken."""

        guard, rings = GuardCondition(None, None, node.context), False

        def __enter__(self):
            pass

        def __exit__(self, *exception):
            pass

        def get_num_entities(self):
            return NumberOfEntities(num_gcs=1)

        def add_to_wait_set(self, wait_set):
            self.index = wait_set.add_guard_condition(self.guard.handle)
            if self.rings:
                self.guard.trigger()

        def is_ready(self, wait_set):
            return wait_set.is_ready("guard_condition", self.index)

        def take_data(self):
            self.rings = False

        async def execute(self, _):
            served.append(True)

    node.add_waitable(bell := Bell(node.default_callback_group))
    for count in range(1, 6):
        bell.rings = True
        ros.peer.spin_once()
        assert len(served) == count
