"""The host of one node on rclpy."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

import rclpy.action
from rclpy.clock import Clock, ClockType
from rclpy.context import Context
from rclpy.duration import Duration
from rclpy.lifecycle import LifecycleNode
from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from std_srvs.srv import SetBool

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.messages.endpoints import Endpoint, Publisher, Qos, Subscription
from tt_policy_nodes.nodes.host import ActionClient, Host
from tt_policy_nodes.nodes.names import checked_name
from tt_policy_nodes.nodes.parameters import Parameter, Parameters
from tt_policy_nodes.nodes.tasks import TaskServer
from tt_policy_nodes.ros.log import write_log
from tt_policy_nodes.ros.matching import MatchingSubscription
from tt_policy_nodes.ros.parameters import given_values, serve
from tt_policy_nodes.ros.spinner import Spinner
from tt_policy_nodes.ros.task_action import RUN_TASK, TaskAction
from tt_policy_nodes.ros.task_services import TaskServices
from tt_policy_nodes.ros.wire_types import compiled_type, wire_type

T = TypeVar("T")

_GRAPH_PERIOD = 0.25  # seconds between polls of who publishes
# Seconds that subscribers get to acknowledge the last messages. One that is lost is sent again only after a heartbeat,
# and without our profile Fast DDS sends one every 3 s.
_ACK_TIMEOUT = 3.5
_TASK_PERIOD = 0.1  # seconds between two feedbacks, and between looks at a task's client
_LINGER_PERIOD = 0.01  # seconds
_CLOCK_WARNING = 20  # polls without a /clock message, before we say so


class LiveHost(Host):
    """Callbacks run in `spin_once`, which only one thread may call."""

    def __init__(
        self,
        context: Context,
        name: str,
        declared: Iterable[Parameter] = (),
        foreign: Collection[str] = (),
        is_managed: bool = False,
    ) -> None:
        """A managed node has the services of ROS's lifecycle."""
        node_class: Any = LifecycleNode if is_managed else Node
        self.node = node_class(name, context=context, automatically_declare_parameters_from_overrides=True)
        self._spinner = Spinner(self.node)
        self._worker = ThreadPoolExecutor(1, thread_name_prefix=f"{name}_inference")
        self._finished: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._wake = self.node.create_guard_condition(self._run_finished)
        self._matchers: list[Callable[[], None]] = []
        self._listeners: dict[int, Any] = {}  # rclpy's subscriptions, by the id of ours
        self._polls = 0
        self.node.create_timer(_GRAPH_PERIOD, self._poll_graph, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self._serves_tasks = False
        self._generation = 0  # counts the nodes that were cleaned up

        given = given_values(self.node)
        Parameter("use_sim_time", False, "").checked(given["use_sim_time"])
        super().__init__(self.node.get_name(), Parameters(declared, given, foreign), given["use_sim_time"])
        serve(self.node, self.parameters, self.set_parameters)
        self._lasting = self._entities()  # those that outlive a node's logic

    def spin_once(self, timeout: float | None = None) -> None:
        """Run the callbacks that are ready. Without a timeout this still returns a few times a second."""
        self._spinner.spin_once(timeout)

    def close(self) -> None:
        """Drop waiting inferences, and give the last messages, such as a hold, time to arrive."""
        self._worker.shutdown(wait=False, cancel_futures=True)
        self._wait_for_subscribers()
        self._spinner.close()

    def forget_node(self) -> None:
        """Take away the topics, services, timers and hooks of a node that is closed. Its inferences are dropped."""
        self._wait_for_subscribers()
        for entity, destroy in self._entities().items():
            if entity not in self._lasting:
                destroy(entity)
        for each in (self.subscriptions, self._parameter_hooks, self._jump_hooks, self._deactivation_hooks):
            each.clear()
        self._matchers, self._listeners, self._tasks = [], {}, None
        self._generation += 1

    def send_last_result(self) -> None:
        """After the node has closed: let the client of the last task hear why it ended. Nothing else is served."""
        if self.task is not None:
            self.forget_node()
            self.linger(lambda: False, 3 * _TASK_PERIOD)

    def serve_tasks(self, server: TaskServer, client_timeout: float) -> None:
        super().serve_tasks(server, client_timeout)
        if self._serves_tasks:
            return
        self._serves_tasks, before, patience = True, self._entities(), math.ceil(client_timeout / _TASK_PERIOD)
        fronts: list[TaskServices | TaskAction] = [TaskServices(self, self.node, patience)]
        if action := compiled_type(RUN_TASK):
            fronts.append(TaskAction(self, self.node, action, patience, self._spinner.wake))
        else:
            self.log.info("Only colcon's build has the action ~/run_task. Use ~/start_task, or `tt-policy task`.")
        for front in fronts:
            self.node.create_timer(_TASK_PERIOD, front.poll, clock=Clock(clock_type=ClockType.STEADY_TIME))
        # They stay after a cleanup, so that the last result can still be fetched.
        self._lasting |= {entity: it for entity, it in self._entities().items() if entity not in before}

    def now(self) -> int:
        return self.node.get_clock().now().nanoseconds

    def resolve(self, topic: str) -> str:
        return self.node.resolve_topic_name(checked_name(topic))

    def publishers_of(self, topic: str) -> list[Endpoint]:
        return [_endpoint(info) for info in self.node.get_publishers_info_by_topic(checked_name(topic))]

    def subscribers_of(self, topic: str) -> list[Endpoint]:
        return [_endpoint(info) for info in self.node.get_subscriptions_info_by_topic(self.resolve(topic))]

    def withdraw(self, publisher: Publisher) -> None:
        for live in [each for each in self.node.publishers if each.topic_name == publisher.topic]:
            self.node.destroy_publisher(live)

    def unsubscribe(self, subscription: Subscription) -> None:
        super().unsubscribe(subscription)
        self.node.destroy_subscription(self._listeners.pop(id(subscription)))

    def linger(self, is_done: Callable[[], bool], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not is_done() and time.monotonic() < deadline:
            self.spin_once(_LINGER_PERIOD)

    def publisher(self, topic: str, type_name: str, qos: Qos) -> Publisher:
        live = self.node.create_publisher(wire_type(type_name), checked_name(topic), _profile(qos))
        return Publisher(live.topic_name, type_name, qos, live.publish, lambda: live.get_subscription_count() > 0)

    def set_bool_service(self, name: str, callback: Callable[[bool], tuple[bool, str]]) -> None:
        def respond(request: Any, response: Any) -> Any:
            response.success, response.message = self.answer(partial(callback, request.data))
            return response

        self.node.create_service(SetBool, checked_name(name), respond)

    def timer(self, period: float, callback: Callable[[], None]) -> None:
        self.node.create_timer(period, lambda: self.dispatch(callback))

    def action_client(self, name: str, type_name: str) -> ActionClient:
        action = compiled_type(type_name)
        if action is None:
            raise ConfigError(
                f"The action {name} needs the ROS package {type_name.partition('/')[0]}, which is not installed. "
                "Install it, or send these commands to a topic."
            )
        return _LiveActionClient(self.node, action, checked_name(name))

    def infer(self, work: Callable[[], T], done: Callable[[Future[T]], None]) -> None:
        generation = self._generation

        def finish(future: Future[T]) -> None:
            if generation == self._generation:
                self.finish(future, done)

        def hand_back(future: Future[T]) -> None:
            self._finished.put(partial(finish, future))
            self._wake.trigger()

        self._worker.submit(work).add_done_callback(hand_back)

    def _entities(self) -> dict[Any, Callable[[Any], object]]:
        """Each with the function that destroys it."""
        node = self.node
        clients = [each for each in node.waitables if isinstance(each, rclpy.action.ActionClient)]
        return {
            **dict.fromkeys(node.publishers, node.destroy_publisher),
            **dict.fromkeys(node.subscriptions, node.destroy_subscription),
            **dict.fromkeys(node.services, node.destroy_service),
            **dict.fromkeys(node.timers, node.destroy_timer),
            **dict.fromkeys(clients, rclpy.action.ActionClient.destroy),
        }

    def _wait_for_subscribers(self) -> None:
        deadline = time.monotonic() + _ACK_TIMEOUT
        for publisher in self.node.publishers:
            if not publisher.topic_name.endswith("/_action/feedback"):  # where a dead client would use up the time
                # rclpy would hold the interpreter lock while it waited, and so stop the process's other node.
                while not publisher.wait_for_all_acked(Duration()) and time.monotonic() < deadline:
                    time.sleep(_LINGER_PERIOD)

    def _run_finished(self) -> None:
        while not self._finished.empty():
            self._finished.get()()

    def _listen(self, topic: str, subscription: Subscription) -> None:
        def create(qos: Qos, take: Callable[[Any], None]) -> Any:
            return self.node.create_subscription(wire_type(subscription.type), topic, take, _profile(qos), raw=True)

        def receive(data: bytes) -> None:
            self.receive(subscription, data)

        if subscription.qos.reliability == "auto":
            matching = MatchingSubscription(subscription.qos, create, self.node.destroy_subscription, receive)
            self._matchers.append(lambda: matching.match(self.publishers_of(topic)))
        else:
            self._listeners[id(subscription)] = create(subscription.qos, receive)

    def _poll_graph(self) -> None:
        for match_publishers in self._matchers:
            match_publishers()
        self._polls += 1
        if self._polls == _CLOCK_WARNING and self.now() == 0:
            self.log.warning("use_sim_time is set, but nothing has come on /clock. Play the bag with --clock.")

    def _write_log(self, level: int, text: str) -> None:
        write_log(self.node.get_logger(), level, text)


class _LiveActionClient:
    def __init__(self, node: Node, action: Any, name: str) -> None:
        self._action = action
        self._client = rclpy.action.ActionClient(node, action, name)

    def is_ready(self) -> bool:
        return self._client.server_is_ready()

    def send(self, goal: Mapping[str, Any]) -> Callable[[], bool | None]:
        reply = self._client.send_goal_async(_filled(self._action.Goal(), goal))
        return lambda: reply.result().accepted if reply.done() else None

    def close(self) -> None:
        self._client.destroy()


def _filled(message: Any, values: Mapping[str, Any]) -> Any:
    for name, value in values.items():
        setattr(message, name, _filled(getattr(message, name), value) if isinstance(value, Mapping) else value)
    return message


def _profile(qos: Qos) -> QoSProfile:
    return QoSProfile(
        depth=qos.depth,
        reliability=ReliabilityPolicy.BEST_EFFORT if qos.reliability == "best_effort" else ReliabilityPolicy.RELIABLE,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if qos.transient_local else DurabilityPolicy.VOLATILE,
    )


def _endpoint(info: Any) -> Endpoint:
    profile = info.qos_profile
    qos = Qos(
        "best_effort" if profile.reliability == ReliabilityPolicy.BEST_EFFORT else "reliable",
        profile.depth,
        profile.durability == DurabilityPolicy.TRANSIENT_LOCAL,
    )
    return Endpoint(info.topic_type, qos)
