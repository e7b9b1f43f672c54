"""`tt-policy serve`."""

from __future__ import annotations

import argparse
import ipaddress
import logging
import os
import re
from typing import Any

import zmq

from tt_policy_nodes.backends.choice import BACKENDS, PRECISIONS
from tt_policy_nodes.cli.embodiment import add_embodiment, data_config
from tt_policy_nodes.cli.options import path
from tt_policy_nodes.control.groups import action_groups
from tt_policy_nodes.control.robot_file import load_robot
from tt_policy_nodes.device import DeviceClient, connect
from tt_policy_nodes.device.allocator import reuse_freed_memory
from tt_policy_nodes.device.sharing import shared_socket
from tt_policy_nodes.device.signals import stopped_by_signals
from tt_policy_nodes.device.sockets import socket_folder
from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.policy import Checkpoint, open_checkpoint
from tt_policy_nodes.serving.modalities import modality_configs
from tt_policy_nodes.serving.model import ServedModel
from tt_policy_nodes.serving.server import PolicyServer, listening

_TOKEN_VARIABLE = "TT_POLICY_API_TOKEN"
_OF_ROBOT = ("embodiment", "data_config", "letterbox", "max_instruction_tokens")
_OF_DEVICE = ("backend", "device_id", "precision", "threads", "stock_operations")

log = logging.getLogger(__name__)


def _camera_size(text: str) -> tuple[str | None, tuple[int, int]]:
    if not (match := re.fullmatch(r"(?:(.+)=)?(\d+)[xX](\d+)", text.strip())):
        raise argparse.ArgumentTypeError("give the width and height like 640x480, or for one camera like wrist=640x480")
    return match[1], (int(match[2]), int(match[3]))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a GR00T checkpoint's folder or hub name")
    add = parser.add_argument_group("the model").add_argument
    add_embodiment(add)
    add(
        "--camera-size",
        type=_camera_size,
        action="append",
        default=[],
        metavar="[CAMERA=]WxH",
        help="take no other; may be repeated. By default the model is loaded again when a request needs it",
    )
    add(
        "--letterbox",
        action=argparse.BooleanOptionalAction,
        help="pad frames square; by default as the checkpoint says",
    )
    add("--max-instruction-tokens", type=int, metavar="N", help="default: 64")
    add("--robot", type=path, metavar="FILE", help="take the above from a robot file, and the keys that it cuts")
    add("--tokenizer", help="a folder or hub name")
    add("--seed", type=int, help="give every observation this seed's noise; by default each gets its own")
    add = parser.add_argument_group("the clients").add_argument
    add("--host", default="127.0.0.1", help="the address to listen at; 0.0.0.0 is all (default: %(default)s)")
    add("--port", type=int, default=5555, help="0 takes a free one (default: %(default)s)")
    add("--api-token", default=os.environ.get(_TOKEN_VARIABLE), help=f"demand it; default: ${_TOKEN_VARIABLE}, or none")
    add("--allow-kill", action="store_true", help="let any client stop the server")
    add(
        "--client",
        type=str.upper,
        choices=("N1.5", "N1.6", "N1.7"),
        help="the clients' release, for get_modality_config alone; by default the checkpoint's",
    )
    add = parser.add_argument_group("the device").add_argument
    add("--backend", choices=BACKENDS, default="auto")
    add("--device-id", type=int)
    add("--precision", choices=PRECISIONS, help="default: that of a running device server, or accurate")
    add("--threads", type=int, help="CPU threads of the torch back end; by default all cores")
    add("--device-timeout", type=float, default=30.0, help="seconds for a stage; 0 sets no limit (default: 30)")
    add("--stock-operations", action="store_true", default=None, help="on a card, run no kernel of this package")
    add("--socket", type=path, help="of the device server; by default chosen as by a node")


def run(args: argparse.Namespace) -> int:
    if not 0 <= args.port <= 65535:
        raise ConfigError(f"--port must be from 0 to 65535, not {args.port}.")
    if args.seed is not None and args.seed < 0:
        raise ConfigError(f"--seed must be 0 or more, not {args.seed}.")
    if args.api_token == "" or args.host == "":  # as from a variable that is not set, and would open the server to all
        empty = "--host" if args.host == "" else f"--api-token or {_TOKEN_VARIABLE}"
        raise ConfigError(f"{empty} is empty. Give a value, or leave it out.")
    checkpoint = open_checkpoint(args.checkpoint)
    model = _model(args, checkpoint)
    for_n15 = (args.client or checkpoint.version) == "N1.5"
    modalities = modality_configs(model.embodiment, checkpoint.recorded_modalities(model.embodiment.tag), for_n15)
    server = PolicyServer(model, modalities, args.api_token, args.allow_kill)
    # The port is taken first, so that a wrong one is told before a long load. Early clients wait.
    with listening(args.host, args.port) as listener, stopped_by_signals() as stop:
        address = listener.getsockopt_string(zmq.LAST_ENDPOINT)
        host, _, port = address.removeprefix("tcp://").rpartition(":")
        if not args.api_token and not ipaddress.ip_address(host.strip("[]")).is_loopback:
            log.warning("Anyone who can reach %s can use this server. --api-token limits that.", address)
        with _device(args, port) as device:
            try:
                model.start(device)
                sizes = ", ".join(f"{name} {width}x{height}" for name, (width, height) in model.sizes.items())
                print(f"Serving '{model.embodiment.tag}' ({sizes}) on {device.description} at {address}", flush=True)
                server.serve(listener, stop)
            finally:
                stop.set()  # so that no signal interrupts the closing
    return 0


def _model(args: argparse.Namespace, checkpoint: Checkpoint) -> ServedModel:
    robot = load_robot(args.robot) if args.robot else None
    settings: dict[str, Any] = {name: getattr(args, name) for name in _OF_ROBOT}
    settings["data_config"] = data_config(args.data_config)
    if robot:
        settings = {name: getattr(robot, name) if value is None else value for name, value in settings.items()}
    embodiment = checkpoint.embodiment(settings.pop("embodiment") or checkpoint.default_tag, settings["data_config"])
    if robot:
        action_groups(robot, embodiment)  # which checks that it fits
    given = dict(args.camera_size)
    for_all = dict.fromkeys(embodiment.cameras, given.pop(None)) if None in given else {}
    sizes = {**(robot.camera_sizes if robot else {}), **for_all, **given}
    return ServedModel(checkpoint, embodiment, sizes, {**settings, "tokenizer": args.tokenizer}, robot, args.seed)


def _device(args: argparse.Namespace, port: str) -> DeviceClient:
    settings: dict[str, Any] = {name: getattr(args, name) for name in _OF_DEVICE}
    settings["device_timeout"] = args.device_timeout or None
    socket = args.socket or shared_socket(settings) or socket_folder() / f"serve-{port}.sock"
    reuse_freed_memory()
    return connect(socket, name=f"tt-policy serve, port {port}", **settings)
