"""Replaying bags through nodes whose models are loaded once."""

from __future__ import annotations

import logging
import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from tt_policy_nodes.backends.choice import TRAITS, resolve_backend
from tt_policy_nodes.bags.reader import FOR_EVER, Bag
from tt_policy_nodes.bags.writer import BagWriter, require_new, signals_held
from tt_policy_nodes.device import DeviceManager
from tt_policy_nodes.errors import ConfigError, DeviceError, InputError, PolicyNodesError
from tt_policy_nodes.messages.codec import SECOND
from tt_policy_nodes.messages.endpoints import Qos
from tt_policy_nodes.nodes.assembly import device_settings
from tt_policy_nodes.nodes.host import Host
from tt_policy_nodes.nodes.lockstep import LockstepHost
from tt_policy_nodes.nodes.planner import PlannerNode
from tt_policy_nodes.nodes.policy import PolicyNode
from tt_policy_nodes.planner import DiffusionPlanner
from tt_policy_nodes.policy import Policy
from tt_policy_nodes.replay import compare
from tt_policy_nodes.replay.arguments import NodeSetup, node_setups
from tt_policy_nodes.replay.autoware import use_autoware_topics
from tt_policy_nodes.replay.configuration import described, hosts_in
from tt_policy_nodes.replay.goals import GoalRecorder
from tt_policy_nodes.replay.origin import BACKEND_KEY, PRECISION_KEY, Origin, following, origin_of
from tt_policy_nodes.replay.playback import Recorder, Unheard, clock_at, play
from tt_policy_nodes.replay.result import Result
from tt_policy_nodes.replay.signals import Signal, signals_of
from tt_policy_nodes.replay.verdict import Judge
from tt_policy_nodes.replay.verdict_files import VerdictFiles
from tt_policy_nodes.terminal import one_line

if TYPE_CHECKING:
    from tt_policy_nodes.replay.report import Report

PathLike = str | os.PathLike[str]
Signals = dict[LockstepHost, list[Signal]]

log = logging.getLogger(__name__)


class Replayer:
    """A context manager that holds the device and the models. docs/replay.md explains the settings."""

    def __init__(
        self,
        params_files: PathLike | Sequence[PathLike],
        *,
        ros_args: Sequence[str] = (),
        nodes: Sequence[str] = (),
        start: float = 0.0,
        end: float = math.inf,
        latency: float = 0.0,
        tolerances: float | Mapping[str, float] | None = None,
        horizon: float = math.inf,
        expect: PathLike | None = None,
        device_id: int | None = None,
        threads: int | None = None,
    ) -> None:
        """With `expect`, the first bag that `run` will get as that, the models are loaded on its back end at once.

        `device_id` takes the place of the parameter, and `threads` does where that leaves the choice open.
        """
        if not (0 <= start < end and 0 <= latency < math.inf and horizon >= 0):
            raise ConfigError("start, latency and horizon must be seconds that are not negative, and end after start.")
        self._start, self._end, self._latency, self._horizon = start, end, latency, horizon
        self._setups = node_setups(params_files, ros_args, [nodes] if isinstance(nodes, str) else nodes)
        self._given_tolerances, self._cleanup = tolerances, ExitStack()
        self._policy: Policy | None = None
        self._planner: DiffusionPlanner | None = None
        self._opened: tuple[str, str] | None = None  # the back end and the precision
        self.device_error: DeviceError | None = None  # if one ended the last run
        self._hosts = hosts_in(Unheard(0), self._setups)
        self._settings = device_settings(self._hosts)
        self._settings["threads"] = self._settings["threads"] or threads
        if device_id is not None:
            self._settings["device_id"] = device_id
        origin = None
        if expect is not None:
            with suppress(InputError), Bag(expect) as bag:  # `run` reports what is wrong with it
                origin = origin_of(bag)
        self._open_for(origin)

    def __enter__(self) -> Replayer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def run(
        self,
        bag: PathLike,
        output: PathLike | None = None,
        *,
        expect: PathLike | None = None,
        expect_motion: bool = False,
        report: Report | None = None,
    ) -> Result:
        """Whatever is wrong with the bags is in the result, and is not raised. Without `output`, none is kept."""
        if expect_motion and expect is None:
            expect = bag
        result = Result(str(bag), expected=None if expect is None else str(expect))
        self._name_setup(result)
        with ExitStack() as cleanup:
            section = self.device_error = None
            try:
                folder = None if output else cleanup.enter_context(tempfile.TemporaryDirectory(prefix="tt-policy-"))
                path = Path(output or f"{folder}/output").expanduser()
                require_new(path)
                source = cleanup.enter_context(Bag(bag))
                expected = None if expect is None else cleanup.enter_context(Bag(expect))
                for setup, host in zip(self._setups, self._hosts, strict=True):
                    if setup.node is PlannerNode:
                        use_autoware_topics(host, source, expected)
                self._require_inputs(source)
                origin = origin_of(expected) if expected and not expect_motion else None
                self._open_for(origin)
                self._name_setup(result)
                result.output = str(output) if output else None
                world, signals = self._replay(source, path, result)
                written = cleanup.enter_context(Bag(path / f"{path.name}.mcap"))  # its metadata is slow to parse
                if origin and origin.precision and origin != (result.backend_name, result.precision):
                    result.warnings.insert(
                        0,
                        f"The expected bag was made on {origin.backend} at {origin.precision} precision, and this "
                        f"replay ran on {result.backend_name} at {result.precision}. Rounding alone makes them differ.",
                    )
                    log.warning("Warning: %s", result.warnings[0])
                if expected:
                    judge = self._judge_of(world, written, expected, origin)
                    for of_node in signals.values():
                        judge.judge(of_node, result, expect_motion)
                    result.problems += [] if result.checks else ["Nothing to compare: every tolerance is inf."]
                    result.problems += [f"In the expected bag, {damage}" for damage in expected.damage]
                if report:
                    section = report.draw(result, signals, source, written, expected, world.start)
                for damage in source.damage:
                    log.warning("Warning: in %s, %s", bag, damage)
                    result.problems.append(damage)
            except PolicyNodesError as error:
                result.problems.append(str(error))
                self.device_error = error if isinstance(error, DeviceError) else None
            except Exception as error:  # a full disk, or a fault of ours that this bag brings out
                log.exception("Replaying %s failed.", bag)
                result.problems.append(f"{type(error).__name__}: {error}")
            if report:
                report.add(result, section)
        return result

    def _open_for(self, origin: Origin | None) -> None:
        """Load the models on the device that suits an expected bag, unless they are there."""
        asked = self._settings["backend"], self._settings["device_id"], self._settings["precision"]
        if origin is None:
            backend, precision = resolve_backend(*asked), asked[2]
        else:
            is_given = any(host.parameters.is_given("precision") for host in self._hosts)
            backend, precision = following(origin, *asked, is_given)
        choice = backend, "float32" if precision == "accurate" and TRAITS[backend].accurate_is_float32 else precision
        if choice == self._opened:
            return
        if origin is not None and (backend, precision) != asked[::2]:
            log.info("To match the expected bag, the back end is %s and the precision %s.", *choice)
        self._cleanup.close()
        self._opened = self._policy = self._planner = None
        settings = self._settings if origin is None else {**self._settings, "backend": backend, "precision": precision}

        # A first set of nodes loads the models and tells their topics. Each bag gets fresh ones, which log anew.
        hosts = hosts_in(Unheard(0), self._setups)
        with ExitStack() as cleanup:
            self._device = cleanup.enter_context(DeviceManager(**settings))
            nodes = {host: self._node(setup, host) for setup, host in zip(self._setups, hosts, strict=True)}
            signals = [each for host, node in nodes.items() for each in signals_of(node, host)]
            self._tolerances = compare.tolerances_for(self._given_tolerances, signals)
            self._described = {host.name: described(host.parameters) for host in hosts}
            self._device.start()
            self._hosts, self._opened, self._cleanup = hosts, choice, cleanup.pop_all()

    def _name_setup(self, result: Result) -> None:
        result.setup = self._described
        result.backend, result.backend_name = self._device.description, self._device.backend
        result.precision = self._device.effective_precision

    def _node(self, setup: NodeSetup, host: Host) -> PolicyNode | PlannerNode:
        if setup.node is PlannerNode:
            return PlannerNode(host, host.parameters, self._device, self._load_planner)
        node = PolicyNode(host, host.parameters, self._device, self._policy)
        self._policy = node.policy
        node.policy.reset(seed=host.parameters.seed)
        return node

    def _load_planner(self, *arguments: Any, **settings: Any) -> DiffusionPlanner:
        self._planner = self._planner or DiffusionPlanner.load(*arguments, **settings)
        return self._planner

    def _require_inputs(self, bag: Bag) -> None:
        offered = {(name, topic.type) for name, topic in bag.topics.items() if topic.count}
        if not any((each.topic, each.type) in offered for host in self._hosts for each in host.subscriptions):
            raise InputError(
                " ".join([*bag.damage, "The bag has none of the nodes' inputs.\n"]) + _topics(self._hosts, bag)
            )
        if self._start * SECOND > bag.end - bag.start:
            raise InputError(f"The bag is {(bag.end - bag.start) / SECOND:.1f} s long, and start is {self._start:g} s.")

    def _replay(self, bag: Bag, output: Path, result: Result) -> tuple[Recorder, Signals]:
        start = bag.start + round(self._start * SECOND)
        stop = min(bag.start + round(min(self._end * SECOND, FOR_EVER)), FOR_EVER)
        length = (min(stop, bag.end) - start) / SECOND
        layout = "{desc} {percentage:3.0f}% |{bar}| {n:.1f} of {total:.1f} s, {remaining} left"
        with ExitStack() as cleanup:
            stop_if_asked = cleanup.enter_context(signals_held())
            made_on = {BACKEND_KEY: result.backend_name, PRECISION_KEY: result.precision}
            writer = cleanup.enter_context(closing(BagWriter(output, made_on)))
            world = GoalRecorder(writer, clock_at(bag, start, self._hosts), self._latency)
            bar = cleanup.enter_context(
                tqdm(desc=one_line(bag.path.name), total=length, bar_format=layout, disable=None, leave=False)
            )

            def progress(time: int) -> None:
                stop_if_asked()
                bar.update(min(max((time - start) / SECOND, bar.n), length) - bar.n)

            signals: Signals = {}
            for setup, host in zip(self._setups, hosts_in(world, self._setups), strict=True):
                node = self._node(setup, host)
                cleanup.callback(node.close)
                signals[host] = signals_of(node, host, bag)
                topics = {each.topic: each.qos for each in host.publishers}
                for each in signals[host]:
                    writer.declare(each.topic, each.type, topics.get(each.topic, Qos()))
            play(bag, world, start, stop, progress)

        result.duration, result.messages, result.warnings = length, writer.counts, world.warnings
        for host, (main, *_) in signals.items():
            if not writer.counts.get(main.topic):
                result.problems.append(
                    f"{host.name} published nothing on {main.topic}. Its last status: {world.last_status(host)}\n"
                    + _topics([host], bag)
                )
        return world, signals

    def _judge_of(self, world: Recorder, written: Bag, expected: Bag, origin: Origin | None) -> Judge:
        return Judge(
            *(written, expected, self._tolerances, self._horizon, world.start, world.time),
            is_part=self._start > 0 or self._end < math.inf,
            is_replay=bool(origin and origin.precision),
            named=self._given_tolerances if isinstance(self._given_tolerances, Mapping) else (),
        )


def replay(
    bag: PathLike,
    params_files: PathLike | Sequence[PathLike],
    output: PathLike | None = None,
    *,
    expect: PathLike | None = None,
    expect_motion: bool = False,
    report: PathLike | None = None,
    **settings: Any,
) -> Result:
    """Replay one bag: `result = replay(bag, "policy.yaml", expect=good); assert result`. `settings` are Replayer's."""
    from tt_policy_nodes.replay.report import Report  # matplotlib is slow to import

    path = Path(report).expanduser() if report else None
    VerdictFiles(report=path).reserve([Path(bag)])
    page = Report(path) if path else None
    with Replayer(params_files, expect=None if expect_motion else expect, **settings) as replayer:
        result = replayer.run(bag, output, expect=expect, expect_motion=expect_motion, report=page)
    if page:
        page.write()
    return result


def _topics(hosts: Sequence[Host], bag: Bag) -> str:
    lines = ["Wanted (a description, an instruction and traffic signals are optional):"]
    # An operator's buttons are no inputs of a model.
    for each in (it for host in hosts for it in host.subscriptions if it.type != "std_msgs/msg/Bool"):
        fitting = [name for name, topic in sorted(bag.topics.items()) if topic.type == each.type and topic.count]
        state = "found" if each.topic in fitting else "missing"
        if fitting and each.topic not in fitting and each.type != "std_msgs/msg/String":
            state += f"; try --ros-args -r {each.topic}:={fitting[0]}"
        lines.append(f"  {each.topic} ({each.type}): {state}")
    return "\n".join([*lines, "Found:", bag.listing()])
