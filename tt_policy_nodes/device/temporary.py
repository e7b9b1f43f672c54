"""Starting a device server that outlives the client that needed it. This module is also that server's program."""

from __future__ import annotations

import json
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import IO

from tt_policy_nodes.device.kinds import Plain
from tt_policy_nodes.device.server import Server
from tt_policy_nodes.device.sockets import listen, log_path
from tt_policy_nodes.errors import PolicyNodesError

# `-c` puts the working folder first on the path, where a user's file could hide a module.
COMMAND = [sys.executable, "-c", f"import sys; del sys.path[0]; from {__name__} import main; main()"]

_LEVELS = {"WARNING": logging.WARNING, "ERROR": logging.ERROR, "INFO": logging.INFO}

log = logging.getLogger(__name__)


class TemporaryServer:
    """It has a session and a log file of its own, so that a client's Ctrl-C or closed pipe does not reach it."""

    def __init__(self, path: Path, settings: Plain, listener: socket.socket, lock: int) -> None:
        with listener, open(lock), log_path(path).open("a") as output:
            lines = log_path(path).open(errors="replace")
            lines.seek(0, os.SEEK_END)
            self.process = subprocess.Popen(
                [*COMMAND, json.dumps([str(path), settings, listener.fileno(), lock])],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=(listener.fileno(), lock),
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,
            )
        self._relay = threading.Thread(target=self._relay_log, args=(lines,), name="server log", daemon=True)
        self._relay.start()

    @classmethod
    def start(cls, path: Path, settings: Plain) -> TemporaryServer | None:
        """None while another server has the path. The socket listens from now on, so a client need not wait for it."""
        listening = listen(path)
        return listening and cls(path, settings, *listening)

    def wait(self, timeout: float) -> None:
        """For the end of the process and of its log."""
        self._relay.join(timeout)

    def _relay_log(self, lines: IO[str]) -> None:
        with lines:
            is_running = True
            while is_running:
                time.sleep(0.1)
                is_running = self.process.poll() is None
                for line in filter(None, map(str.rstrip, lines)):
                    level, _, text = line.partition(": ")
                    log.log(_LEVELS.get(level, logging.INFO), "%s", text if level in _LEVELS else line)


def main() -> None:
    path, settings, listener, lock = json.loads(sys.argv[-1])
    for descriptor in (listener, lock):
        os.set_inheritable(descriptor, False)  # a compiler that we start must not keep the path taken
    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("tt_policy_nodes").setLevel(logging.INFO)
    try:
        Server(Path(path), socket.socket(fileno=listener), settings, is_temporary=True).serve()
    except PolicyNodesError:
        sys.exit(2)  # its clients have been told
    log_path(Path(path)).unlink(missing_ok=True)
