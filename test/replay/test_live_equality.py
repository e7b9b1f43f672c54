"""What passes in replay is what runs on the robot."""

from support.bags import read_bag, simulated, untimed, write_bag
from support.host import START
from tt_policy_nodes.demo.world import NAMESPACE
from tt_policy_nodes.messages import autoware
from tt_policy_nodes.messages.codec import SECOND, header, make, stamp, type_of
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.replay import replay

POLICY, PLANNER = f"{NAMESPACE}/groot_policy", f"{NAMESPACE}/diffusion_planner_node"
OUTPUTS = {
    f"{POLICY}/action_chunk": "tt_policy_nodes/msg/ActionChunk",
    f"{NAMESPACE}/arm_controller/joint_trajectory": "trajectory_msgs/msg/JointTrajectory",
    f"{PLANNER}/output/trajectory": autoware.TRAJECTORY,
    f"{PLANNER}/output/trajectories": autoware.CANDIDATE_TRAJECTORIES,
}
STEP, STEPS = SECOND // 4, 4


def instants():
    """For each step, the newest message of each topic, stamped with the step's time. Pictures come last."""
    recorded = simulated(STEPS * STEP / SECOND)
    for step in range(STEPS):
        newest = {topic: message for topic, time, message in recorded if time <= START + (step + 1) * STEP}
        messages = []
        for topic, message in sorted(newest.items(), key=lambda item: "image" in item[0]):
            if topic.endswith(("route", "robot_description")) and step:
                continue
            if hasattr(message, "header"):
                message.header = header(START + step * STEP, message.header.frame_id)
            messages.append((topic, START + step * STEP, message))
        yield messages


def test_replay_and_the_live_nodes_give_equal_outputs_for_equal_inputs(ros, demo_files, tmp_path):
    from rcl_interfaces.srv import GetParameters

    arguments = ["--params-file", str(demo_files / "parameters.yaml"), "-r", f"__ns:={NAMESPACE}"]
    arguments += ["-p", "join:=rtc", "-p", "planning_frequency_hz:=4", "-p", "temperature:=[0.5]"]
    ros.run("both", None, *arguments, "-p", "use_sim_time:=true", "-p", "open_loop:=true")
    steps = list(instants())
    bag = write_bag(tmp_path / "bag", [each for step in steps for each in step])
    assert replay(bag, [], tmp_path / "out", ros_args=arguments)
    replayed = read_bag(tmp_path / "out")

    live = {topic: ros.record(topic, name) for topic, name in OUTPUTS.items()}
    diagnostics = ros.record("/diagnostics", "diagnostic_msgs/msg/DiagnosticArray")

    def set_clock(time):
        ros.send("/clock", make("rosgraph_msgs/msg/Clock", clock=stamp(time)))

    def is_heard_reliably(publisher):
        subscribers = ros.peer.node.get_subscriptions_info_by_topic(publisher.topic)
        return publisher.has_subscribers() and [each.qos_profile.reliability.name for each in subscribers] == [
            "RELIABLE"
        ]

    def settle(node):
        """Until the node has handled all that was sent: it serves subscriptions before services."""
        for publisher in ros.peer.node.publishers:
            publisher.wait_for_all_acked()
        ros.request(GetParameters, f"{node}/get_parameters", GetParameters.Request())

    ros.until(lambda: len({each.status[0].hardware_id for each in diagnostics}) == 2, repeat=lambda: set_clock(START))
    publishers = {
        topic: ros.peer.publisher(topic, type_of(each), Qos(transient_local=True)) for topic, _, each in steps[0]
    }
    ros.until(lambda: all(map(is_heard_reliably, publishers.values())))
    for number, messages in enumerate(steps):
        # A tick plans on what has come before it, and the policy acts on each picture as it comes.
        for node in (PLANNER, POLICY):
            for topic, _, message in messages:
                if topic.startswith(PLANNER) == (node == PLANNER):
                    publishers[topic].publish(message)
                    settle(node)
            set_clock(START + number * STEP)
            settle(POLICY)
        due = {topic: sum(time <= START + number * STEP for time, _ in replayed[topic]) for topic in OUTPUTS}
        due[f"{NAMESPACE}/arm_controller/joint_trajectory"] = number + 1  # the hold at the bag's end aside
        ros.until(lambda due=due: all(len(live[topic]) >= count for topic, count in due.items()))

    for topic, count in due.items():
        assert count >= STEPS - 1
        assert [untimed(message) for message in live[topic]] == [untimed(each) for _, each in replayed[topic][:count]]
