"""A subscriber that prints "stop" when it hears it, and a publisher that exits once its "stop" is lost.

python -m support.last_message listen
python -m support.last_message publish SUBSCRIBERS_PROCESS
"""

import os
import signal
import sys
import threading

from tt_policy_nodes.messages.codec import make
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.ros.peer import joined

TOPIC, TYPE = "/command", "std_msgs/msg/String"
FLOOD = 3000  # messages: more than a stopped subscriber's port holds

if __name__ == "__main__":
    with joined("test") as peer:
        if sys.argv[1] == "listen":
            heard = []
            peer.subscribe(TOPIC, TYPE, Qos(), lambda message: heard.append(message.data))
            peer.spin_until(lambda: "stop" in heard, 120)
            print(heard[-1], flush=True)
        else:
            publisher, subscriber = peer.publisher(TOPIC, TYPE, Qos()), int(sys.argv[2])
            peer.spin_until(publisher.has_subscribers, 120)
            publisher.publish(make(TYPE, data="go"))
            for each in peer.node.publishers:
                each.wait_for_all_acked()
            os.kill(subscriber, signal.SIGSTOP)
            for text in [*["go"] * FLOOD, "stop"]:
                publisher.publish(make(TYPE, data=text))
            threading.Timer(0.2, os.kill, (subscriber, signal.SIGCONT)).start()
