"""The socket and the endpoints. Every request gets one reply, or both ends of a ZeroMQ exchange would be stuck."""

from __future__ import annotations

import hmac
import logging
import socket
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import zmq

from tt_policy_nodes.errors import ConfigError, InputError, PolicyNodesError, gist
from tt_policy_nodes.serving.batches import Batch
from tt_policy_nodes.serving.encoding import pack, unpack
from tt_policy_nodes.serving.model import ServedModel
from tt_policy_nodes.terminal import one_line

# ZeroMQ holds a whole message before we see it, and can refuse one only by hanging up.
LARGEST_HELD = 1 << 30  # bytes
_WAKE, _LINGER = 200, 1000  # milliseconds between looks at `stop`, and for the last reply to leave

log = logging.getLogger(__name__)


@contextmanager
def listening(host: str, port: int) -> Iterator[zmq.Socket[bytes]]:
    """`host` may be `*` for every interface, and `port` 0 for any free one."""
    with zmq.Context() as context, context.socket(zmq.REP) as listener:
        listener.maxmsgsize, listener.rcvhwm, listener.rcvtimeo, listener.linger = LARGEST_HELD, 1, _WAKE, _LINGER
        try:
            if ":" in host:
                listener.ipv6, address = True, f"[{host.strip('[]')}]"
            else:
                address = host if host == "*" else socket.gethostbyname(host)  # ZeroMQ binds no names
            listener.bind(f"tcp://{address}:{port or '*'}")
        except (zmq.ZMQError, OSError, UnicodeError) as error:
            raise ConfigError(f"Cannot listen at {host}:{port}: {gist(error)}. Check --host and --port.") from error
        yield listener


class PolicyServer:
    def __init__(
        self, model: ServedModel, modalities: Mapping[str, Any], token: str | None = None, allows_kill: bool = False
    ) -> None:
        self._model, self._modalities, self._allows_kill = model, modalities, allows_kill
        self._token = token and token.encode(errors="surrogateescape")
        self._is_killed, self._last_error = False, ""

    def serve(self, listener: zmq.Socket[bytes], stop: threading.Event) -> None:
        """Until `stop` or an allowed `kill`. A fault of the device is raised, once its client has been told."""
        while not (stop.is_set() or self._is_killed):
            try:
                frames = listener.recv_multipart(copy=False)
            except zmq.Again:
                continue
            listener.send(self.answer([frame.buffer for frame in frames]))
            del frames  # which may be large, and the next may be long in coming
            if self._model.fault:
                raise self._model.fault

    def answer(self, frames: Sequence[bytes | memoryview]) -> bytes:
        try:
            if len(frames) != 1:
                raise InputError(f"A request must be one frame, not {len(frames)}.")
            return pack(self._call(unpack(frames[0])))
        except PolicyNodesError as error:
            text = str(error)
            if text != self._last_error:
                log.warning("A request failed: %s", one_line(text))  # which may quote the client
        except Exception as error:
            text = f"Internal error: {type(error).__name__}: {gist(error)[:200]}"
            log.exception("A request failed.")
        self._last_error = text
        return pack({"error": text})

    def _call(self, request: dict[Any, Any]) -> Any:
        given = request.get("api_token")
        if self._token and not hmac.compare_digest(given.encode() if isinstance(given, str) else b"", self._token):
            raise InputError("Unauthorized: Invalid API token")
        match endpoint := request.get("endpoint", "get_action"):
            case "get_action":
                batch = Batch(request.get("data"), self._model.embodiment)
                return batch.reply(self._model.act(batch))
            case "get_modality_config":
                return self._modalities
            case "ping":
                return {"status": "ok", "message": "Server is running"}
            case "reset":  # nothing is kept between calls
                return {}
            case "kill":  # NVIDIA's reply is nil, on which N1.5's client fails
                self._is_killed = self._allows_kill
                if not self._allows_kill:
                    log.warning("A client's kill was ignored, since --allow-kill is not given.")
                return {"status": "ok" if self._allows_kill else "ignored"}
        raise InputError(
            f"Unknown endpoint: {endpoint[:100] if isinstance(endpoint, str) else type(endpoint).__name__}"
        )
