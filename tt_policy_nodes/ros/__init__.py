"""The live driver: the only part of the package that imports rclpy."""

import tt_policy_nodes.moved  # noqa: F401
from tt_policy_nodes.errors import ConfigError

try:
    import rclpy  # noqa: F401
except ImportError as error:
    import sys

    raise ConfigError(
        f"{sys.executable} cannot import rclpy ({error}). On a machine with ROS 2, source its setup.bash and use the "
        "Python version that it was built for. On one without, install this package with its `ros` extra."
    ) from error
