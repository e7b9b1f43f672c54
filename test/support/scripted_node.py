"""The live policy node with scripted chunks in place of a network: `python -m support.scripted_node --ros-args ...`."""

import signal
import sys
import time

import numpy as np


def script(seconds, call):
    slow = np.sin(seconds)[:, None]
    return {"arm": 0.6 * slow * [1, 0.5], "base": np.full_like(slow, 0.3)}


def main():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    from support.no_device import WithoutDevice
    from support.policy import ScriptedPolicy, embodiment, key
    from tt_policy_nodes.nodes.policy import PolicyNode
    from tt_policy_nodes.ros.process import run_nodes

    class Node(PolicyNode):
        def __init__(self, host, parameters, device):
            policy = ScriptedPolicy(embodiment(actions={"base": key(1)}, rows=150), script, time.time)
            super().__init__(host, parameters, device, policy)

    run_nodes([Node], sys.argv[1:], WithoutDevice())


if __name__ == "__main__":
    main()
