"""Drive a node's logic in memory, on a clock that the test moves.

world = World(latency=0.2)
node = world.add(PolicyNode, {"robot": path}, device)
world.send("/joint_states", make("sensor_msgs/msg/JointState", header=header(world.time), ...))
world.advance(0.5)
world.messages("/groot_policy/action_chunk")
"""

from collections import defaultdict
from dataclasses import dataclass, field

from tt_policy_nodes.messages.codec import SECOND, decode, encode, type_of
from tt_policy_nodes.messages.endpoints import Endpoint, Qos
from tt_policy_nodes.nodes.lockstep import Lockstep, LockstepHost
from tt_policy_nodes.nodes.parameters import Parameters

START = 1_700_000_000 * SECOND


@dataclass
class Device:
    """As much of a device server's client as a node sees. With an `error`, requests about leases raise it."""

    backend: str = "torch"
    has_values: bool = True
    frozen: set = field(default_factory=set)
    error: Exception | None = None

    def freeze(self, reason):
        if self.error:
            raise self.error
        self.frozen.add(reason)

    def thaw(self, reason):
        self.frozen.discard(reason)
        if self.error:
            raise self.error


class World(Lockstep):
    """Messages pass through CDR both ways, as they do live. Topics are given by their full names."""

    def __init__(self, start=START, latency=0.0):
        super().__init__(start, latency)
        self.output = defaultdict(list)  # topic: [(time, message)]
        self.goals = defaultdict(list)  # action: [(time, goal)]
        self.log = []  # (level of `logging`, text)
        self.unwatched = set()  # topics that have no subscriber

    def add_host(self, name="node", declared=(), parameters=None, namespace="/", remappings=()):
        return LockstepHost(self, name, Parameters(declared, parameters), namespace, dict(remappings).items())

    def add(self, node_class, parameters=None, device=None, namespace="/", remappings=(), **extra):
        """Build a node, passing `extra` on to it. Starting the device is left to the test."""
        host = self.add_host(node_class.NAME, node_class.PARAMETERS, parameters, namespace, remappings)
        return node_class(host, host.parameters, device, **extra)

    @property
    def host(self):
        """The host of the node that was added last."""
        return self.hosts[-1]

    def offer(self, topic, type_name, qos=None):
        """Let the nodes see a publisher. `send` does so too."""
        self.offered.setdefault(topic, [Endpoint(type_name, qos or Qos())])

    def send(self, topic, message):
        self.offer(topic, type_of(message))
        self.deliver(topic, type_of(message), encode(message))

    def advance(self, seconds):
        self.run_until(self.time + round(seconds * SECOND))

    def call(self, service, value):
        """Call a SetBool service, and give (success, message)."""
        return {name: call for host in self.hosts for name, call in host.services.items()}[service](value)

    def messages(self, topic):
        return [message for _, message in self.output[topic]]

    def statuses(self):
        return [status for array in self.messages("/diagnostics") for status in array.status]

    def published(self, host, publisher, data):
        self.output[publisher.topic].append((self.time, decode(data, publisher.type)))

    def goal_sent(self, action, goal):
        self.goals[action].append((self.time, goal))

    def is_wanted(self, topic):
        return topic not in self.unwatched

    def logged(self, host, level, text):
        self.log.append((level, text))


def values_of(status):
    """The keys and values of a DiagnosticStatus."""
    return {pair.key: pair.value for pair in status.values}
