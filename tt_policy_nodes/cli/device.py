"""`tt-policy device`."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from tt_policy_nodes.backends.choice import BACKENDS, PRECISIONS
from tt_policy_nodes.device.kinds import Plain
from tt_policy_nodes.device.server import Server
from tt_policy_nodes.device.session import server_status
from tt_policy_nodes.device.sockets import listen, socket_folder, socket_path
from tt_policy_nodes.errors import ConfigError, PolicyNodesError

_SETTINGS = ("backend", "device_id", "precision", "threads", "device_timeout", "stock_operations")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Nodes start a server by themselves. One that you start keeps its models until you stop it."
    parser.add_argument("action", nargs="?", choices=("start", "status"), default="start", help="default: start")
    parser.add_argument("--socket", type=Path, help="default: the device's, where nodes look; status shows all")
    parser.add_argument("--backend", choices=BACKENDS, default="auto")
    parser.add_argument("--device-id", type=int, default=0)
    parser.add_argument("--precision", choices=PRECISIONS, default="accurate")
    parser.add_argument("--threads", type=int, default=0, help="CPU threads of the torch back end; 0 is all cores")
    parser.add_argument("--device-timeout", type=float, default=30.0, help="seconds for a stage; 0 sets no limit")
    parser.add_argument("--stock-operations", action="store_true", help="on a card, run no kernel of this package")
    parser.add_argument("--json", action="store_true", help="give the status as JSON")


def run(args: argparse.Namespace) -> int:
    path = socket_path(args.socket, args.device_id)
    if args.action == "status":
        return _show([path] if args.socket else sorted(socket_folder().glob("*.sock")), args.json)
    if (listening := listen(path)) is None:
        raise ConfigError(f"A device server already runs at {path}. `tt-policy device status` shows it.")
    settings = {name: getattr(args, name) for name in _SETTINGS}
    settings |= {"threads": args.threads or None, "device_timeout": args.device_timeout or None}
    Server(path, listening[0], settings, is_temporary=False).serve()
    return 0


def _show(paths: list[Path], as_json: bool) -> int:
    """The exit status is 0 if a server answers, and none is silent."""
    servers: dict[str, Plain] = {}
    for path in paths:
        try:
            if status := server_status(path):
                servers[str(path)] = status
        except PolicyNodesError as error:
            servers[str(path)] = {"error": str(error)}
    text = "\n".join(_described(path, status) for path, status in servers.items()) or "No device server runs."
    print(json.dumps(servers, indent=2) if as_json else text)
    return int(not servers or any("error" in status for status in servers.values()))


def _described(path: str, status: Plain) -> str:
    if "error" in status:
        return f"{path}: {status['error']}"
    starter = "by a client" if status["is_temporary"] else "by hand"
    lines = [f"{path}: process {status['process']}, started {starter}", f"  device: {status['description']}"]
    lines += [f"  model {kind}: {settings.get('source', '')}" for kind, settings in status["models"].items()]
    for client in status["clients"]:
        uses, leases = ", ".join(client["models"]) or "no model", ", ".join(client["leases"]) or "none"
        lines.append(f"  client {client['name']} (process {client['process']}): uses {uses}; leases: {leases}")
    return "\n".join(lines)
