"""Our log lines in ROS's log."""

from __future__ import annotations

import logging
from typing import Any

from rclpy.logging import get_logger

from tt_policy_nodes.terminal import printable


class _RosLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        write_log(get_logger("tt_policy_nodes"), record.levelno, record.getMessage())


def log_through_ros() -> None:
    logger = logging.getLogger("tt_policy_nodes")
    logger.handlers = [_RosLogHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def write_log(logger: Any, level: int, text: str) -> None:
    text = printable(text)
    # rclpy ties a severity to each line of code that logs.
    if level >= logging.ERROR:
        logger.error(text)
    elif level >= logging.WARNING:
        logger.warning(text)
    else:
        logger.info(text)
