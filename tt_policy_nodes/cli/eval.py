"""`tt-policy eval`."""

from __future__ import annotations

import argparse
import re
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

from tt_policy_nodes.backends.choice import BACKENDS, PRECISIONS, TRAITS
from tt_policy_nodes.cli import options
from tt_policy_nodes.cli.embodiment import add_embodiment, data_config
from tt_policy_nodes.errors import ConfigError

if TYPE_CHECKING:
    from tt_policy_nodes.evaluation.plan import Settings
    from tt_policy_nodes.fleet import Placement


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The exit status is 0 if every episode was evaluated and every limit holds, 1 if not, "
        "and 2 if nothing could be evaluated."
    )
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT", help="a folder or hub name")
    add("dataset", metavar="DATASET", help="a LeRobot dataset's folder or hub name")
    add("--episodes", nargs="+", type=_episodes, metavar="N", help="such as 0 3 10-19; by default all")
    add("--steps", type=int, metavar="N", help="only the first rows of each episode")
    add("--stride", type=int, metavar="N", help="rows from one call to the next (default: 16, or a shorter chunk's)")
    add("--keys", nargs="+", default=[], metavar="KEY", help="only these action keys")
    add("--seed", type=int, default=0, help="of the noise (default: %(default)s)")
    add("--no-baselines", action="store_true", help="a third of the calls: no black frames and no other instruction")
    add("--other-instruction", metavar="TEXT", help="for that baseline; by default one of the dataset's")

    add = parser.add_argument_group("the checkpoint").add_argument
    add_embodiment(add)
    add(
        "--camera", action="append", default=[], type=_camera, metavar="KEY=NAME", help="the dataset's; may be repeated"
    )
    add("--tokenizer", help="a folder or hub name")
    add("--max-instruction-tokens", type=int, metavar="N", help="as in a robot file")
    add("--letterbox", action=argparse.BooleanOptionalAction, help="as in a robot file")

    add = parser.add_argument_group("the back end").add_argument
    add("--backend", choices=BACKENDS, default="auto")
    add("--precision", choices=PRECISIONS, default="accurate")
    add("--device-id", type=int, default=0)
    add("--threads", type=int, help="of torch")
    add(
        "--against", type=_against, metavar="BACKEND:PRECISION", help="run again on the same noise; either part will do"
    )

    options.add_limits_and_verdict(parser, example="mse=2.5", page="plots by joint, row and episode")
    options.add_fleet(parser, "episodes")


def run(args: argparse.Namespace) -> int:
    from tqdm.contrib.logging import logging_redirect_tqdm

    from tt_policy_nodes.cli.verdict import reserved_files
    from tt_policy_nodes.evaluation.limits import measures
    from tt_policy_nodes.evaluation.plan import Plan
    from tt_policy_nodes.evaluation.result import Evaluation
    from tt_policy_nodes.evaluation.run import evaluate
    from tt_policy_nodes.evaluation.tables import as_text
    from tt_policy_nodes.fleet import Placement
    from tt_policy_nodes.scoring.measures import Quantity

    files = reserved_files(args, Evaluation, [args.dataset])
    options.check_fleet(args)
    plan = Plan(_settings(args))
    limits = options.limits(args, dict.fromkeys(measures(plan), Quantity()))
    placement = Placement(args.ray_address, args.workers, args.backend, args.precision, args.device_id)
    with logging_redirect_tqdm():
        result = evaluate(
            plan,
            args.episodes and chain.from_iterable(chain.from_iterable(args.episodes)),
            placement=placement,
            against=args.against and _second(placement, *args.against),
            limits={name: size for name, size in limits.items() if size is not None},
            threads=args.threads,
            resumes=not args.fresh,
            files=files,
            show=options.show,
        )
    print(as_text(result))
    return 0 if result else 1


def _settings(args: argparse.Namespace) -> Settings:
    from tt_policy_nodes.evaluation.plan import Settings

    if len(cameras := dict(args.camera)) < len(set(args.camera)):
        raise ConfigError("--camera gives one of the checkpoint's cameras two names.")
    same = ("embodiment", "steps", "stride", "seed", "other_instruction")
    loading = {name: getattr(args, name) for name in ("tokenizer", "max_instruction_tokens", "letterbox")}
    return Settings(
        args.checkpoint,
        args.dataset,
        data_config=data_config(args.data_config),
        cameras=cameras,
        keys=tuple(args.keys),
        baselines=not args.no_baselines,
        loading={name: value for name, value in loading.items() if value is not None},
        **{name: getattr(args, name) for name in same},
    )


def _second(first: Placement, backend: str | None, precision: str) -> Placement:
    """A precision alone keeps the back end, unless that is a card and lacks it."""
    if backend is None:
        lacks_it = precision == "float32" and first.backend in TRAITS and not TRAITS[first.backend].has_float32
        backend = "auto" if lacks_it else first.backend
    if (backend, precision) == (first.backend, first.precision):
        raise ConfigError(
            f"--against is {backend}:{precision}, as the first run is. Name another back end or precision."
        )
    if backend == first.backend:
        return replace(first, precision=precision)
    # The number of a card, and a worker for each card, mean nothing to another back end.
    return replace(first, backend=backend, precision=precision, device_id=0, workers=0 if first.workers == 0 else None)


def _against(text: str) -> tuple[str | None, str]:
    match text.lower().split(":"):
        case [backend] if backend in BACKENDS:
            return backend, "accurate"
        case [precision] if precision in PRECISIONS:
            return None, precision
        case [backend, precision] if backend in BACKENDS and precision in PRECISIONS:
            return backend, precision
    known = f"a back end ({', '.join(BACKENDS)}), a precision ({', '.join(PRECISIONS)})"
    raise argparse.ArgumentTypeError(f"'{text}' is not {known} or both, as in torch:float32")


def _episodes(text: str) -> list[range]:
    found = [re.fullmatch(r"(\d{1,15})(?:-(\d{1,15}))?", part) for part in text.replace(",", " ").split()]
    ranges = [range(int(it[1]), int(it[2] or it[1]) + 1) if it else range(0) for it in found]
    if not ranges or not all(ranges):
        raise argparse.ArgumentTypeError(f"'{text}' is not an episode's number, or a range such as 10-19")
    return ranges


def _camera(text: str) -> tuple[str, str]:
    key, _, name = map(str.strip, text.partition("="))
    if not (key and name):
        raise argparse.ArgumentTypeError(f"'{text}' is not the checkpoint's camera, = and the dataset's")
    return key, name
