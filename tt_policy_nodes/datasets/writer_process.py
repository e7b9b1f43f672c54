"""A `DatasetWriter` in a process of its own, so that encoding takes no turns with a node, and a crash spares it."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

from tt_policy_nodes.datasets.contents import Contents, Row
from tt_policy_nodes.datasets.folder import DatasetError
from tt_policy_nodes.errors import PolicyNodesError

_NICENESS = 5  # below the node, and yet with a share of a CPU that inference fills


class WriterProcess:
    """It has the writer's methods. An error of `add` is raised by the next call."""

    def __init__(self, folder: str, contents: Contents, version: str, codec: str) -> None:
        self._settings = folder, contents, version, codec
        self._process: subprocess.Popen[bytes] | None = None
        self._is_busy = False
        self._start()

    def add(self, row: Row) -> None:
        if self._process is None:
            self._start()
        self._send("add", row)  # without waiting, so that the caller decodes the next frames meanwhile

    def save(self) -> int | None:
        if self._process is None:
            return None
        self._send("save")
        return self._reply()

    def close(self) -> None:
        if self._process is not None:
            process, self._process, self._is_busy = self._process, None, False
            process.communicate()

    def _start(self) -> None:
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-m", __name__]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        try:
            self._send("open", *self._settings)
            self._reply()
        except PolicyNodesError:
            self.close()
            raise

    def _send(self, method: str, *arguments: Any) -> None:
        if self._is_busy:
            self._reply()
        assert self._process and self._process.stdin
        self._is_busy = True
        with suppress(BrokenPipeError):  # the reply is then missing, too
            pickle.dump((method, arguments), self._process.stdin, protocol=5)  # which does not copy the frames
            self._process.stdin.flush()

    def _reply(self) -> Any:
        process, self._is_busy = self._process, False
        assert process and process.stdout
        try:
            reply = pickle.load(process.stdout)
        except (EOFError, pickle.UnpicklingError):
            self.close()
            raise DatasetError(f"The process that writes the dataset ended with status {process.returncode}.") from None
        if isinstance(reply, PolicyNodesError):
            raise reply
        return reply


def _serve() -> None:
    """Until the node's end of the pipe closes. If the node was killed, its open episode is saved."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):  # they reach the node too, which then closes us
        signal.signal(number, signal.SIG_IGN)
    os.nice(_NICENESS)
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # an encoder's own output must not get among the replies

    from tt_policy_nodes.datasets.writer import DatasetWriter

    writer = None
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            reply = None
            try:
                if method == "open":
                    writer = DatasetWriter(*arguments)
                else:
                    reply = getattr(writer, method)(*arguments)
            except PolicyNodesError as error:
                reply = error
            pickle.dump(reply, replies)
    if writer:
        writer.save()
        writer.close()


if __name__ == "__main__":
    _serve()
