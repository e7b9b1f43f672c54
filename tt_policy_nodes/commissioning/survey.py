"""The joints, cameras, controllers and descriptions that a live robot or a bag shows. Nothing is commanded."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING

from tt_policy_nodes.bags.reader import Bag
from tt_policy_nodes.commissioning.names import namespace_of, words
from tt_policy_nodes.errors import ConfigError, InputError
from tt_policy_nodes.messages.codec import Encoded, Message
from tt_policy_nodes.messages.control import CONTROLLER_STATE
from tt_policy_nodes.messages.controller_state import read_state
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.messages.images import COMPRESSED_IMAGE, IMAGE, image_size
from tt_policy_nodes.nodes.policy.controllers import GRIPPER_COMMAND, PARALLEL_GRIPPER_COMMAND, TRAJECTORY
from tt_policy_nodes.nodes.policy.inputs import JOINT_STATE

if TYPE_CHECKING:
    from tt_policy_nodes.ros.peer import Peer

_STRING, _ARRAY = "std_msgs/msg/String", "std_msgs/msg/Float64MultiArray"
_FEEDBACK = "/_action/feedback"
_ROUTES = {
    TRAJECTORY: "trajectory_topic",
    _ARRAY: "command_topic",
    **{f"{action}_FeedbackMessage": "gripper_action" for action in (GRIPPER_COMMAND, PARALLEL_GRIPPER_COMMAND)},
}
_WITHOUT_COLOUR_ORDER = {"8uc3": "rgb8", "8uc4": "rgba8"}  # and an encoding that each could be
_JOINT_MESSAGES = 100  # read from a bag's topic, since several publishers may each know some of the joints
_POLL = 0.2  # seconds


@dataclass
class CameraTopic:
    is_compressed: bool
    size: tuple[int, int] | None = None  # None while it is silent
    encoding: str = ""  # of raw frames

    @property
    def lacks_colour_order(self) -> bool:
        return self.encoding in _WITHOUT_COLOUR_ORDER


@dataclass
class Controller:
    route: str  # the robot file's key
    topic: str
    joints: tuple[str, ...] | None = None  # in its order
    why: str = ""  # how those are known
    interface: str = "position"
    width: int | None = None  # of the commands in a bag
    is_active: bool | None = None  # known only of one that offers its state


@dataclass
class Survey:
    origin: str
    positions: dict[str, dict[str, float]] = field(default_factory=dict)  # by topic and joint
    cameras: dict[str, CameraTopic] = field(default_factory=dict)
    controllers: dict[str, Controller] = field(default_factory=dict)
    descriptions: dict[str, str] = field(default_factory=dict)  # by topic

    @property
    def is_empty(self) -> bool:
        return not (self.positions or self.cameras or self.controllers or self.descriptions)

    def add_sensor(self, topic: str, type_name: str) -> Callable[[Encoded], None] | None:
        """Notes a topic that has a publisher, and gives what reads its messages if they are of use."""
        if type_name == JOINT_STATE:
            return partial(self._take_joints, topic)
        if type_name == _STRING and topic.endswith("/robot_description"):
            return lambda message: self.descriptions.update({topic: message.decode().data})
        if type_name == CONTROLLER_STATE and topic.endswith("/controller_state"):
            controller = self.add_controller(_commands_beside(topic), TRAJECTORY)
            controller.is_active = False
            return partial(_take_state, controller, topic)
        # The policy node's own previews are named after the cameras too.
        if type_name in (IMAGE, COMPRESSED_IMAGE) and "depth" not in words(topic) and "/model_image/" not in topic:
            self.cameras[topic] = CameraTopic(type_name == COMPRESSED_IMAGE)
            return partial(self._take_image, topic)
        return None

    def add_controller(self, topic: str, type_name: str) -> Controller:
        topic = topic.removesuffix(_FEEDBACK)
        return self.controllers.setdefault(topic, Controller(_ROUTES[type_name], topic))

    def _take_joints(self, topic: str, encoded: Encoded) -> None:
        message = encoded.decode()
        if len(message.position) == len(message.name):
            self.positions.setdefault(topic, {}).update(zip(message.name, message.position.tolist(), strict=True))

    def _take_image(self, topic: str, encoded: Encoded) -> None:
        camera = self.cameras.get(topic)
        if camera is None or camera.size:
            return
        try:
            message = encoded.decode()
            camera.encoding = "" if camera.is_compressed else message.encoding.lower()
            camera.size = image_size(message, _WITHOUT_COLOUR_ORDER.get(camera.encoding))
        except InputError:
            if camera.encoding.endswith("c1"):  # a depth image. Any other may only be damaged
                del self.cameras[topic]


def _take_state(controller: Controller, topic: str, encoded: Encoded) -> None:
    controller.is_active = True
    controller.joints, controller.why = tuple(read_state(encoded.data)[0].joint_names), f"{topic} names these joints"


def _take_command(controller: Controller, message: Message) -> None:
    if controller.route == "command_topic":
        controller.width = len(message.data)
    elif controller.route == "trajectory_topic" and not controller.joints and message.joint_names:
        controller.joints, controller.why = tuple(message.joint_names), "its trajectories name these joints"


def survey_bag(bag: Bag) -> Survey:
    survey = Survey("the bag")
    for name, topic in bag.topics.items():
        if topic.type in _ROUTES:
            controller = survey.add_controller(name, topic.type)
            if controller.route != "gripper_action" and topic.count:
                for record in islice(bag.records([name]), 1):
                    with suppress(InputError):
                        _take_command(controller, record.message.decode())
        elif (take := survey.add_sensor(name, topic.type)) and topic.count:
            for record in islice(bag.records([name]), _JOINT_MESSAGES if topic.type == JOINT_STATE else 3):
                with suppress(InputError):
                    take(record.message)
    return survey


def survey_live(peer: Peer, seconds: float) -> Survey:
    """It waits the whole time, because a topic that is found late may make a choice ambiguous.

    What has been found by then gets more time to answer, or a busy machine would look like a robot without it.
    """
    survey = Survey("the live robot")
    heard: set[str] = set()
    asked: set[tuple[str, str]] = set()

    def poll() -> None:
        for topic, type_name in peer.topics():
            if type_name in _ROUTES:
                # A controller subscribes to its commands, and an action's server publishes the feedback.
                for node in peer.nodes_on(topic, publishing=topic.endswith(_FEEDBACK)):
                    if (topic, node) not in asked:
                        asked.add((topic, node))
                        _ask_controller(peer, node, survey.add_controller(topic, type_name))
            elif topic not in heard and peer.publishers_of(topic):
                heard.add(topic)
                if take := survey.add_sensor(topic, type_name):
                    qos = Qos(transient_local=True) if type_name == _STRING else Qos("auto", depth=10)
                    try:
                        peer.subscribe(topic, type_name, qos, take, lazy=True)
                    except ConfigError:  # control_msgs is not installed, so this silence shows nothing
                        survey.controllers[_commands_beside(topic)].is_active = None

    peer.timer(_POLL, poll)
    peer.spin_until(lambda: False, seconds)
    poll()
    peer.wait_for_answers()
    return survey


def _commands_beside(state_topic: str) -> str:
    return f"{namespace_of(state_topic)}joint_trajectory"


def _ask_controller(peer: Peer, node: str, controller: Controller) -> None:
    def take_joints(joints: tuple[str, ...]) -> None:
        if joints:
            controller.joints, controller.why = joints, f"the parameters of {node} name these joints"

    def take_interface(names: tuple[str, ...]) -> None:
        controller.interface = names[0] if names else controller.interface
        # Only now, or a controller of velocities could be known by its joints alone and be sent positions.
        peer.ask_parameter(node, "joint" if controller.route == "gripper_action" else "joints", take_joints)

    if controller.topic.startswith(f"{node}/"):  # a recorder or a relay also subscribes
        peer.ask_parameter(node, "interface_name", take_interface)
