import ast
import subprocess
import sys
from functools import cache
from graphlib import TopologicalSorter

import pytest

from support.paths import ROOT
from tt_policy_nodes.cli.main import COMMANDS

PACKAGE = ROOT / "tt_policy_nodes"
# Each part may import itself and those on earlier lines.
LAYERS = [
    {"errors", "resources", "moved", "terminal"},
    {"files", "rotations", "schema"},
    {"backends"},
    {"device", "fleet"},
    {"policy"},
    {"datasets"},
    {"groot", "planner"},
    {"control"},
    {"messages"},
    {"bags"},
    {"nodes"},
    {"ros"},
    {"replay"},
    {"scoring", "evaluation", "commissioning", "serving"},
    {"driving"},
    {"demo", "bench"},
    {"sim"},
    {"cli"},
    {"__main__", "__init__"},
]
RANK = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}


@cache
def imports():
    return list(each_import())


def each_import():
    """(file, its part of the package, a module that it imports), inside functions too."""
    for path in sorted(PACKAGE.rglob("*.py")):
        relative = path.relative_to(PACKAGE)
        part = relative.parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((relative, part, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{relative} has a relative import"
                yield from ((relative, part, f"{node.module}.{alias.name}") for alias in node.names)


def test_imports_point_one_way():
    ours = [(file, part, name.split(".")[1]) for file, part, name in imports() if name.startswith("tt_policy_nodes.")]
    assert not [(str(file), other) for file, part, other in ours if other != part and RANK[other] >= RANK[part]]


def test_no_modules_import_each_other_in_a_circle():
    def module_of(file):
        return ".".join(("tt_policy_nodes", *file.with_suffix("").parts)).removesuffix(".__init__")

    graph = {module_of(path.relative_to(PACKAGE)): set() for path in PACKAGE.rglob("*.py")}
    for file, _, name in imports():
        graph[module_of(file)] |= {name if name in graph else name.rpartition(".")[0]} & graph.keys()
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)  # a circle raises, and is named


def test_nothing_outside_groot_imports_it():
    assert {part for _, part, name in imports() if name.startswith("tt_policy_nodes.groot")} == {"groot"}


OWNERS = {"rclpy": "ros", "ttnn": "backends", "ray": "fleet", "mujoco": "sim", "av": "datasets", "pyarrow": "datasets"}


@pytest.mark.parametrize(("library", "owner"), OWNERS.items())
def test_one_part_imports_each_optional_library(library, owner):
    assert {part for _, part, name in imports() if name.split(".")[0] == library} == {owner}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_does_not_wait_for_torch_or_ros(command):
    words = [sys.executable, "-X", "importtime", "-m", "tt_policy_nodes", command, "--help"]
    result = subprocess.run(words, capture_output=True, text=True, check=True, cwd=ROOT)
    assert f"usage: tt-policy {command}" in result.stdout
    assert not {"torch", "ttnn", "rclpy"} & {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


def test_the_top_module_is_empty_because_colcon_installs_its_own():
    assert (PACKAGE / "__init__.py").read_text() == ""
