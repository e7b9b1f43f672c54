"""All that users can rely on, as lines of text. `python -m support.surface CHECKOUT` prints those of a release.

CHECKOUT must also come first on PYTHONPATH. Add the lines to data/release/surface.txt, and never remove one.
"""

import argparse
import ast
import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import sys
import tempfile
from pathlib import Path

import yaml

STORED = Path(__file__).resolve().parents[1] / "data" / "release"
PACKAGE = "tt_policy_nodes"
# What an `__all__` or the manual names, and the types of their arguments and results.
PUBLIC = """
    device.DeviceManager groot.GrootPolicy groot.Overlap planner.Bucket planner.DiffusionPlanner planner.Guidance
    planner.Plan replay.Check replay.Replayer replay.Result replay.replay nodes.policy.PolicyNode
    nodes.planner.PlannerNode errors.PolicyNodesError errors.ConfigError errors.CheckpointError errors.InputError
    errors.DeviceError groot.embodiment.Embodiment groot.embodiment.StateKey groot.embodiment.ActionKey
    groot.embodiment.read_embodiment planner.checkpoint.ModelFiles planner.config.PlannerConfig replay.report.Report
    replay.signals.Signal nodes.host.Host nodes.host.Qos nodes.host.Publisher nodes.host.Subscription
    nodes.parameters.Parameter nodes.parameters.Parameters backends.graph.Graph backends.graph.Stage
    backends.graph.Call backends.graph.Input backends.graph.Backend backends.ops.Ops demo.episode.run_episode
"""


def names(root):
    """Each module, and the names that it defines."""
    for path in sorted((root / PACKAGE).rglob("*.py")):
        defined = []
        for node in ast.parse(path.read_text()).body:
            targets = getattr(node, "targets", [getattr(node, "target", None)])
            defined += [node.name] if hasattr(node, "name") else []
            defined += [it.id for each in targets if each for it in ast.walk(each) if isinstance(it, ast.Name)]
        module = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        if path.stem != "__main__":
            yield " ".join(["module", module, *sorted({name for name in defined if name[0] != "_" and name != "log"})])


def python():
    for path in PUBLIC.split():
        value = pkgutil.resolve_name("{}.{}:{}".format(PACKAGE, *path.rsplit(".", 1)))
        if not inspect.isclass(value):
            yield from _signature(path, value)
            continue
        yield from (f"base {path} {base.__name__}" for base in value.__mro__[1:] if base.__module__ == "builtins")
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        yield from (f"member {path}.{name}" for name in {*fields, *dir(value)} if name[0] != "_")
        for name, member in inspect.getmembers(value, lambda it: inspect.isfunction(it) or inspect.ismethod(it)):
            if name[0] != "_" or name in ("__init__", "__new__", "__enter__", "__bool__"):
                yield from _signature(f"{path}.{name}", member)


def _signature(path, function):
    arguments = inspect.signature(function).parameters.values()
    yield f"requires {path}: {' '.join(it.name for it in arguments if it.default is it.empty)}".strip()
    for index, it in enumerate(arguments):
        if it.kind is not it.KEYWORD_ONLY:
            yield f"position {path} {index} {it.name}"
        if it.default is not it.empty:
            yield f"default {path} {it.name}={re.sub(r'<.* at 0x.*>', 'an object', repr(it.default))}"


def commands():
    from tt_policy_nodes.cli.main import COMMANDS

    for command in COMMANDS:
        parser = argparse.ArgumentParser()
        importlib.import_module(f"{PACKAGE}.cli.{command}").add_arguments(parser)
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                yield f"flag {command} {flag} nargs={action.nargs} required={action.required}"
                yield from (f"choice {command} {flag} {choice}" for choice in action.choices or ())


def installed(root):
    yield from (f"executable {path.name}" for path in (root / "scripts").iterdir())
    yield from (f"file {path.relative_to(root)}" for path in (root / "config").rglob("*.*"))
    for path in (root / "launch").glob("*.launch.*"):
        text = path.read_text()
        found = re.findall(r'<arg name="(.+?)"|Argument\("(.+?)"|^    "(\w+)": \((?:"|EXEC)', text, re.MULTILINE)
        options = re.findall(r'"(\w+)"', "".join(re.findall(r"^OPTIONS = .*", text, re.MULTILINE)))
        yield from (f"launch {path.name} {name}".strip() for name in ["", *map("".join, found), *options])
    for path in (root / PACKAGE).rglob("*.py"):
        yield from (f"environment {name}" for name in re.findall(r"TT_POLICY_\w+", path.read_text()))


def robot_file():
    from tt_policy_nodes.control.robot import Robot

    schema = Robot.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        yield from (f"robot {section['title']}.{key}" for key in section["properties"])
        yield f"robot {section['title']} requires {' '.join(section.get('required', ()))}".strip()


def stored_parameters(root, folder):
    """The release's parameter file, with its paths made whole."""
    sections = yaml.safe_load((STORED / "parameters.yaml").read_text())
    homes = {"checkpoint": root, "model.base_model_directory": root, "robot": STORED, "map_path": STORED}
    for section in sections.values():
        values = section["ros__parameters"]
        values.update({name: str(home / values[name]) for name, home in homes.items() if name in values})
    (folder / "parameters.yaml").write_text(yaml.safe_dump(sections))
    return folder / "parameters.yaml"


def nodes(root, folder):
    from tt_policy_nodes.messages.codec import type_hash
    from tt_policy_nodes.replay import Replayer
    from tt_policy_nodes.replay.result import as_json

    with Replayer(stored_parameters(root, folder)) as replayer:
        result = replayer.run(STORED / "input.mcap.zstd", folder / "output", expect=STORED / "output.mcap.zstd")
    for host in replayer._hosts:
        for name, it in host.parameters.declared.items():
            yield f"parameter {host.name} {name}={it.default!r} from {it.low} to {it.high}"
            yield from (f"parameter {host.name} {name} may be {word}" for word in it.choices)
            yield from [f"parameter {host.name} {name} may change"] if it.changeable else []
        yield from (f"service {name}" for name in host.services)
        for role, ends in (("publishes", host.publishers), ("subscribes", host.subscriptions)):
            yield from (f"{role} {end.topic} {end.type} {dataclasses.astuple(end.qos)}" for end in ends)
            yield from (f"hash {end.type} {type_hash(end.type)}" for end in ends)
    yield from _diagnostics(folder / "output")
    content = json.loads(as_json([result]))
    for name, part in (("top", content), ("bag", content["bags"][0]), ("check", content["bags"][0]["checks"][0])):
        yield from (f"json {name} {key}" for key in part)


def _diagnostics(path):
    from rosbags.highlevel import AnyReader

    with AnyReader([path]) as bag:
        for connection, _, data in bag.messages([it for it in bag.connections if it.topic == "/diagnostics"]):
            for status in bag.deserialize(data, connection.msgtype).status:
                yield from (f"diagnostic {status.name}: {value.key}" for value in status.values)


def facts(root, folder):
    """All but the modules' names."""
    return {*python(), *commands(), *installed(root), *robot_file(), *nodes(root, folder)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        checkout = Path(sys.argv[1]).resolve()
        print(*sorted({*names(checkout), *facts(checkout, Path(temporary))}), sep="\n")
