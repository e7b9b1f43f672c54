"""`tt-policy task`."""

from __future__ import annotations

import argparse
import signal
from collections.abc import Iterator
from contextlib import contextmanager


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Ctrl-C cancels the task. The exit status is 0 if it succeeded or came to rest, 1 if it ended otherwise, "
        "2 if it was refused, and 130 after Ctrl-C."
    )
    add = parser.add_argument
    add("instruction", help='the task in words, such as "pick up the cube"')
    add("--time-limit", type=float, default=0.0, metavar="SECONDS", help="by default the node's max_run_time")
    add("--start-pose", default="", metavar="NAME", help="first go to this one of the robot file's start_poses")
    add("--rest-time", type=float, default=0.0, metavar="SECONDS", help="end once the robot has rested for so long")
    add("--detached", action="store_true", help="return at once, and let the task go on")
    add("--node", default="groot_policy", metavar="NAME", help="the policy node; by default %(default)s")
    add("--wait", type=float, default=10.0, metavar="SECONDS", help="for the node to appear; by default %(default)g")
    parser.set_defaults(ros_args=[])


def run(args: argparse.Namespace) -> int:
    from tt_policy_nodes.nodes.tasks import GOAL_FIELDS, TaskGoal
    from tt_policy_nodes.ros.peer import joined
    from tt_policy_nodes.ros.task_client import TaskClient

    goal, shown = TaskGoal(**{name: getattr(args, name) for name in GOAL_FIELDS}), None
    with joined("tt_policy_task", args.ros_args) as peer:
        client = TaskClient(peer, args.node, args.wait)
        with _noted_signals() as signals:
            for task in client.run(goal):
                if signals and not task.reason:
                    client.cancel()
                    continue
                if shown != (shown := task.reason or task.state):
                    print(f"{task.elapsed:6.1f} s  {shown}{': ' * bool(task.message)}{task.message}", flush=True)
                if goal.detached and not task.reason:
                    return 0
    return 128 + signals[0] if signals else 0 if task.has_succeeded else 1


@contextmanager
def _noted_signals() -> Iterator[list[int]]:
    """An exception could come between sending the goal and hearing of it, and leave the task running."""
    signals: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: signals.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
