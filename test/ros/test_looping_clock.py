from support.bags import simulated
from tt_policy_nodes.demo.world import NAMESPACE
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import make, nanoseconds, stamp
from tt_policy_nodes.messages.endpoints import Qos


def test_both_nodes_go_on_when_a_playing_bag_loops_and_pauses(ros, demo_files):
    arguments = [
        "--params-file",
        demo_files / "parameters.yaml",
        "-r",
        f"__ns:={NAMESPACE}",
        "-p",
        "use_sim_time:=true",
    ]
    ros.run("both", None, *arguments)
    outputs = [
        ros.record(f"{NAMESPACE}/groot_policy/action_chunk", "tt_policy_nodes/msg/ActionChunk"),
        ros.record(f"{NAMESPACE}/diffusion_planner_node/output/trajectory", autoware.TRAJECTORY),
    ]
    recorded, position = simulated(3.0), 0

    def play():
        nonlocal position
        topic, time, message = recorded[position % len(recorded)]
        ros.send("/clock", make("rosgraph_msgs/msg/Clock", clock=stamp(time)))
        ros.send(topic, message, Qos(transient_local=True))
        position += 1

    def has_looped(messages):
        stamps = [nanoseconds(message.header.stamp) for message in messages]
        return stamps != sorted(stamps)

    ros.until(lambda: all(map(has_looped, outputs)), repeat=play, period=0.004)

    ros.peer.spin_until(lambda: False, 4.0)  # longer than any input may be old, but on a clock that stands
    for messages in outputs:
        messages.clear()
    ros.until(lambda: all(len(messages) > 1 for messages in outputs), repeat=play, period=0.004)
