"""`tt-policy bench`: what the models dispatch on ttnn, and how long they take beside their peers."""

from __future__ import annotations

import argparse
import json
import re
from pathlib import Path

from tt_policy_nodes.backends.choice import BACKENDS
from tt_policy_nodes.bench.text import report_lines
from tt_policy_nodes.bench.workloads import SCENES, Workload, planner_workloads, policy_workload
from tt_policy_nodes.device.manager import PRECISIONS, DeviceManager
from tt_policy_nodes.errors import ConfigError, choices
from tt_policy_nodes.files import write_text
from tt_policy_nodes.planner.checkpoint.files import find_folder


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d+)x(\d+)", text)):
        raise argparse.ArgumentTypeError("give the width and height like 640x480")
    return int(match[1]), int(match[2])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    groot, planner = parser.add_argument_group("GR00T"), parser.add_argument_group("planner")
    groot.add_argument("--checkpoint", help="a folder or hub name")
    groot.add_argument("--embodiment", help="needed if the checkpoint has several")
    groot.add_argument("--data-config", help="for N1.5")
    groot.add_argument("--tokenizer", help="a folder or hub name")
    groot.add_argument("--camera-size", type=_size, default="640x480", help="of every camera (default: %(default)s)")
    planner.add_argument("--model", help="a folder or hub name")
    planner.add_argument(
        "--scene", nargs="+", default=list(SCENES), help=f"{', '.join(SCENES)} (all by default), or .npz files"
    )
    planner.add_argument(
        "--onnx", type=Path, help="the same model's split graphs for ONNX Runtime, if --model is not their folder"
    )
    parser.add_argument("--backend", choices=BACKENDS, default="auto", help="mock counts a card's work without one")
    parser.add_argument("--device-id", type=int, default=0)
    parser.add_argument("--precision", choices=PRECISIONS, default="accurate")
    parser.add_argument("--stock-operations", action="store_true", help="on a card, run no kernel of this package")
    parser.add_argument("--threads", type=int, help="of torch and ONNX Runtime")
    parser.add_argument("--runs", type=int, default=20, help="timed calls of each workload (default: %(default)s)")
    parser.add_argument(
        "--no-check",
        action="store_true",
        help="do not hold the values against float32 on the CPU, which needs 11 GB for GR00T",
    )
    parser.add_argument("--no-peer", action="store_true", help="do not time ONNX Runtime or NVIDIA's gr00t package")
    parser.add_argument("--json", type=Path, help="also write the report to this file")


def run(args: argparse.Namespace) -> int:
    if args.runs < 1:
        raise ConfigError(f"--runs must be at least 1, not {args.runs}.")
    for scene in args.scene:
        if scene not in SCENES and not (scene.endswith(".npz") and Path(scene).is_file()):
            raise ConfigError(f"The scene '{scene}' is no .npz file and no built-in one. {choices(scene, SCENES)}")

    from tt_policy_nodes.bench.measure import measure  # imports torch
    from tt_policy_nodes.bench.peers import has_onnx_peer
    from tt_policy_nodes.demo.world import MODELS

    def load(device: DeviceManager) -> list[Workload]:
        workloads = planner_workloads(device, args.model, args.scene) if args.model else []
        if args.checkpoint:
            settings = {"data_config": args.data_config, "tokenizer": args.tokenizer}
            workloads.append(policy_workload(device, args.checkpoint, args.embodiment, args.camera_size, **settings))
        return workloads

    args.model = args.model or (args.onnx and str(args.onnx))
    if not (args.checkpoint or args.model):
        print("Without --checkpoint or --model this measures the demo's toy models, not the released ones.")
        args.checkpoint, args.model = str(MODELS / "arm"), str(MODELS / "car")
    if args.model and not args.onnx and has_onnx_peer(folder := find_folder(args.model)):
        args.onnx = folder
    with DeviceManager(
        args.backend, args.device_id, args.precision, args.threads, stock_operations=args.stock_operations
    ) as device:
        report = measure(device, load, args.runs, args.onnx, check=not args.no_check, peers=not args.no_peer)
    print(*report_lines(report), sep="\n")
    if args.json:
        write_text(args.json, json.dumps(report, indent=1) + "\n")
    return 0
