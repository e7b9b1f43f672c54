"""A small node for testing the live driver: `python -m support.echo_node [--device] --ros-args ...`."""

import sys

from tt_policy_nodes.errors import DeviceError
from tt_policy_nodes.messages.codec import make
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.parameters import Parameter

STRING = "std_msgs/msg/String"
CHUNK = "tt_policy_nodes/msg/ActionChunk"


class EchoNode:
    """Answers each text with a chunk, by way of an inference."""

    NAME = "echo"
    PARAMETERS = (Parameter("repeat", 1, "How often the text is repeated.", low=1, high=3, changeable=True),)

    def __init__(self, host, parameters, device):
        self.host = host
        self.output = host.publisher("~/out", CHUNK, Qos(depth=10))
        host.subscribe("~/in", STRING, Qos("auto"), self.hear)
        host.set_bool_service("~/switch", lambda value: (value, "switched"))

    def hear(self, message):
        def work():
            if message.data == "break":
                raise DeviceError("The card is gone.")
            if message.data == "bug":
                raise ZeroDivisionError("unforeseen")
            return message.data

        self.host.infer(work, lambda future: self.say(future.result() * self.host.parameters["repeat"]))

    def say(self, text):
        self.output.publish(make(CHUNK, instruction=text))

    def close(self):
        self.say("closed")


class OtherNode(EchoNode):
    NAME = "other"


if __name__ == "__main__":
    from support.no_device import WithoutDevice
    from tt_policy_nodes.ros.process import run_nodes

    deployment = None if "--device" in sys.argv else WithoutDevice()
    run_nodes([EchoNode, OtherNode], sys.argv[sys.argv.index("--ros-args") :], deployment)
