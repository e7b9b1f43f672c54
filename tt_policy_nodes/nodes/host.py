"""`Host`: the runtime that a node's logic runs in. `LiveHost` implements it on rclpy, and `LockstepHost` on a bag.

A host runs every callback of its node on one thread, and none before the device has started. Only the `work` given
to `infer` runs elsewhere. An exception that leaves a callback ends the node, unless the method says otherwise.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, ClassVar, Protocol, TypeVar

from rosbags.typesys.store import Typestore

from tt_policy_nodes.errors import DeviceError, InputError, PolicyNodesError, ServerLostError
from tt_policy_nodes.messages.codec import SECOND, Encoded, Message
from tt_policy_nodes.messages.endpoints import Endpoint, Publisher, Qos, Subscription
from tt_policy_nodes.nodes.diagnostics import DIAGNOSTICS_TOPIC, DIAGNOSTICS_TYPE, Level, Log, diagnostic
from tt_policy_nodes.nodes.parameters import Parameter, Parameters
from tt_policy_nodes.nodes.tasks import Reason, Task, TaskGoal, TaskServer

T = TypeVar("T")


class ActionClient(Protocol):
    def is_ready(self) -> bool:
        """Whether a server is there."""

    def send(self, goal: Mapping[str, Any]) -> Callable[[], bool | None]:
        """Send a goal, given as nested dicts of its fields, and do not wait for it.

        The function that is returned tells whether the goal was accepted, or gives None until the server answers.
        """

    def close(self) -> None:
        """Free the action's name, for a client of another type."""


class Node(Protocol):
    """A node's logic. Its constructor loads the model and asks the host for topics, services and timers."""

    NAME: ClassVar[str]
    PARAMETERS: ClassVar[tuple[Parameter, ...]]  # beside parameters.COMMON

    def __init__(self, host: Host, parameters: Parameters, device: Any) -> None: ...

    def close(self) -> None:
        """The last call, on a failure too. Publishers still work, so a robot can be told to hold."""


class Host(ABC):
    def __init__(self, name: str, parameters: Parameters, uses_sim_time: bool) -> None:
        self.name = name  # without the namespace
        self.parameters = parameters  # always the current ones
        self.uses_sim_time = uses_sim_time
        self.log = Log(self._write_log, self.now)
        self.failure: BaseException | None = None
        self.autostart_refusal = ""  # why the robot must not move unasked, whatever the parameters say
        self.is_active = True  # in ROS's lifecycle. An inactive node keeps its inputs, and computes nothing
        self.task: Task | None = None  # the newest that was not refused
        self.subscriptions: list[Subscription] = []
        self._tasks: TaskServer | None = None
        self._parameter_hooks: list[Callable[[Parameters, set[str]], None]] = []
        self._jump_hooks: list[Callable[[], None]] = []
        self._deactivation_hooks: list[Callable[[], None]] = []
        self._last_time = 0
        self._diagnostics = self.publisher(DIAGNOSTICS_TOPIC, DIAGNOSTICS_TYPE, Qos(depth=10))
        if parameters.ignored:
            self.log.warning(f"These parameters are not this node's and are ignored: {', '.join(parameters.ignored)}.")

    @abstractmethod
    def now(self) -> int:
        """The node's clock in nanoseconds. It can stand still and jump."""

    @abstractmethod
    def resolve(self, topic: str) -> str:
        """A topic's full name, after remapping."""

    @abstractmethod
    def publishers_of(self, topic: str) -> list[Endpoint]:
        """Who is known to publish a topic by now. Live, discovery takes a moment."""

    def subscribers_of(self, topic: str) -> list[Endpoint]:
        """As `publishers_of`."""
        return []

    @abstractmethod
    def publisher(self, topic: str, type_name: str, qos: Qos) -> Publisher: ...

    def withdraw(self, publisher: Publisher) -> None:  # noqa: B027
        """Free a topic, for a publisher of another type."""

    def linger(self, is_done: Callable[[], bool], timeout: float) -> None:  # noqa: B027
        """In `Node.close`: serve the node until `is_done`, which is called often, or for `timeout` wall seconds.

        A host that has no wall time returns at once.
        """

    def subscribe(
        self, topic: str, type_name: str, qos: Qos, callback: Callable[[Message], None], lazy: bool = False
    ) -> Subscription:
        """A message that cannot be decoded, or on which `callback` raises InputError, is counted and dropped.

        With `lazy`, `callback` gets a `codec.Encoded`, for topics of which most messages are never used.
        """
        subscription = Subscription(self.resolve(topic), type_name, qos, callback, lazy)
        self.subscriptions.append(subscription)
        self._listen(topic, subscription)
        return subscription

    def unsubscribe(self, subscription: Subscription) -> None:
        """End a subscription whose reliability is not `auto`."""
        self.subscriptions = [each for each in self.subscriptions if each is not subscription]

    @abstractmethod
    def set_bool_service(self, name: str, callback: Callable[[bool], tuple[bool, str]]) -> None:
        """Serve std_srvs/SetBool. `callback` gives success and a message; a PolicyNodesError is a refusal."""

    @abstractmethod
    def timer(self, period: float, callback: Callable[[], None]) -> None:
        """Call every `period` seconds of the node's clock. Missed calls are not made up for."""

    @abstractmethod
    def action_client(self, name: str, type_name: str) -> ActionClient:
        """Raises ConfigError where the action's package, such as control_msgs, is not installed."""

    @abstractmethod
    def infer(self, work: Callable[[], T], done: Callable[[Future[T]], None]) -> None:
        """Run `work` off the node's thread, after any earlier work, then `done` on it.

        `work` must not touch the host. If it raises DeviceError, the node fails once `done` has returned.
        """

    def on_parameters(self, hook: Callable[[Parameters, set[str]], None]) -> None:
        """`hook` gets the checked new parameters and the names that differ. A PolicyNodesError refuses the change."""
        self._parameter_hooks.append(hook)

    def on_clock_jump(self, hook: Callable[[], None]) -> None:
        """`hook` runs when the clock has gone backwards, before any other callback sees the new time."""
        self._jump_hooks.append(hook)

    def on_deactivate(self, hook: Callable[[], None]) -> None:
        """`hook` runs when `is_active` has turned false."""
        self._deactivation_hooks.append(hook)

    def serve_tasks(self, server: TaskServer, client_timeout: float) -> None:
        """Live, a task ends when its client has given no sign of life for `client_timeout` wall seconds."""
        self._tasks = server

    def diagnose(self, task: str, level: Level, text: str, values: Mapping[str, object] | None = None) -> None:
        """Publish the status `<node name>: <task>`."""
        self._diagnostics.publish(diagnostic(self.now(), self.name, task, level, text, values or {}))

    def drop(self, subscription: Subscription, error: InputError) -> None:
        """Count a message that is of no use. A node calls this for one whose damage shows only after its callback."""
        subscription.dropped += 1
        subscription.last_error = str(error)
        self.log.warning(f"Dropped a message on {subscription.topic}: {error}", 5.0, subscription.topic)

    def fail(self, error: BaseException) -> None:
        """Publish an ERROR diagnostic. After this callback the node is closed, and a DeviceError ends the process."""
        if self.failure is None:
            self.failure = error
            self.tell_failure()

    # The rest is for subclasses and the code that runs them, not for nodes.

    def start_task(self, goal: TaskGoal) -> Task:
        """The task changes as it runs. One that is refused has ended already."""
        task = Task(goal)

        def start() -> tuple[bool, str]:
            if self._tasks is None:
                return False, "The node is not configured."
            self._tasks.start(task)
            self.task = task
            return True, ""

        has_started, refusal = self.answer(start)
        if not has_started:
            self.log.warning(f"A task was refused. {refusal}")
            task.finish(Reason.REFUSED, refusal)
        return task

    def end_task(self, task: Task, reason: Reason, message: str) -> bool:
        """False if it has ended already."""
        if task.reason or self._tasks is None:
            return False
        self.dispatch(self._tasks.end, reason, message)
        return True

    def set_active(self, is_active: bool) -> None:
        was_active, self.is_active = self.is_active, is_active
        if was_active and not is_active:
            for hook in self._deactivation_hooks:
                self.dispatch(hook)

    def tell_failure(self) -> None:
        self.diagnose("failure", Level.ERROR, str(self.failure) or type(self.failure).__name__)

    @abstractmethod
    def _listen(self, topic: str, subscription: Subscription) -> None: ...

    @abstractmethod
    def _write_log(self, level: int, text: str) -> None: ...

    def dispatch(self, callback: Callable[..., T], *arguments: Any) -> T | None:
        """Run one callback of the node."""
        if self.failure is not None:
            return None
        try:
            previous, self._last_time = self._last_time, self.now()
            if self._last_time < previous:
                self.log.warning(f"The clock went back by {(previous - self._last_time) / SECOND:.3f} s.")
                for hook in self._jump_hooks:
                    hook()
            return callback(*arguments)
        except Exception as error:
            self.fail(error)
            return None

    def receive(self, subscription: Subscription, data: bytes | memoryview, store: Typestore | None = None) -> None:
        def take() -> None:
            subscription.received += 1
            try:
                message = Encoded(data, subscription.type, store)
                subscription.callback(message if subscription.lazy else message.decode())
            except InputError as error:
                self.drop(subscription, error)

        self.dispatch(take)

    def answer(self, callback: Callable[[], tuple[bool, str]]) -> tuple[bool, str]:
        """The reply to a request that the node may refuse."""

        def attempt() -> tuple[bool, str]:
            try:
                return callback()
            except PolicyNodesError as error:
                return False, str(error)

        return self.dispatch(attempt) or (False, f"The node has failed: {self.failure}")

    def set_parameters(self, changes: Mapping[str, Any]) -> tuple[bool, str]:
        """Apply all of `changes`, or none and say why."""

        def change() -> tuple[bool, str]:
            new = self.parameters.changed(changes)
            if names := {name for name in changes if new[name] != self.parameters[name]}:
                for hook in self._parameter_hooks:
                    hook(new, names)
            self.parameters = new
            return True, ""

        return self.answer(change)

    def finish(self, future: Future[T], done: Callable[[Future[T]], None]) -> None:
        self.dispatch(done, future)
        if isinstance(error := future.exception(), DeviceError) and not isinstance(error, ServerLostError):
            self.fail(error)
