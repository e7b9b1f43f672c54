"""Writes docs/parameters.md, the two parameter files of config/ and launch's types from the nodes' declarations.

python scripts/write_parameters.py
"""

import json
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tt_policy_nodes.nodes.parameters import COMMON, Parameter
from tt_policy_nodes.nodes.planner import parameters as planner
from tt_policy_nodes.nodes.policy import parameters as policy

ROOT = Path(__file__).resolve().parents[1]
GENERATED = "Written by scripts/write_parameters.py from the declarations in tt_policy_nodes/nodes."

# Where the planner's file departs from the defaults. Objects are resampled because they come late and unevenly, and
# the network expects rows 0.1 s apart.
PLANNER_VALUES = {
    "model.type": "multi_step",
    "turn_indicator_hold_duration": 1.0,
    "object_motion_resampling.enable": True,
    "planning_factor.enable_stop": True,
}
PLANNER_NOTE = (
    "The planner node's settings for Autoware's v5.0 model. docs/parameters.md has the rest. Autoware gives the "
    "vehicle's measures to all of its nodes, and diffusion_planner.launch.xml sets model.base_model_directory from its "
    "data_path. Elsewhere, name the model's folder in a copy of this file or with -p."
)

PAGE = """\
<!-- {generated} -->
# Parameters

A parameter is read at start, unless the column *Live* says that `ros2 param set` can change it while the node runs.

## Both nodes

[backends.md](backends.md) explains the back ends and precisions, and [install.md](install.md#how-a-process-ends) what
follows a hang.

{common}

## `groot_policy`

[policy.md](policy.md) describes the node. `config/groot_policy.yaml` lists its parameters at their defaults.

{policy}

## `diffusion_planner_node`

[autoware.md](autoware.md) describes the node. The defaults are those of Autoware 0.52's code, which are not always the
values in its YAML. The table has every parameter of Autoware's files from 0.51 to 0.53.
`config/diffusion_planner.param.yaml` departs from them with:

{departures}

{planner}
"""


def in_planner_file(parameter: Parameter) -> bool:
    """Left out is what the user, Autoware, the launch file or a policy on the same device gives."""
    if parameter in COMMON:
        return parameter.name == "threads"
    is_about_files = parameter.default == "" or parameter.name == "model.later_revision"
    is_for_old_autoware = parameter.name == "ignore_unknown_neighbors"  # naming it at all widens the filter
    is_inert = parameter in (*planner.UNUSED, *planner.UNSUPPORTED)
    return not (is_about_files or is_for_old_autoware or is_inert or parameter in planner.VEHICLE)


def allowed(parameter: Parameter) -> str:
    low, high = (None if bound is None else f"{bound:.10g}" for bound in (parameter.low, parameter.high))
    if low and high:
        return f"{low} to {high}"
    if low or high:
        return f"at least {low}" if low else f"at most {high}"
    return ", ".join(parameter.choices)


def table(parameters: Iterable[Parameter]) -> str:
    rows = [
        (f"`{it.name}`", f"`{json.dumps(it.default)}`", allowed(it), "yes" if it.changeable else "", it.description)
        for it in parameters
    ]
    head = [("Parameter", "Default", "Allowed", "Live", "Meaning"), ("---",) * 5]
    return "\n".join(f"| {' | '.join(row)} |" for row in [*head, *rows])


def comment(text: str, indent: str = "") -> str:
    return textwrap.fill(text, 120, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")


def yaml_lines(tree: Mapping[str, Any], values: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    for key, item in tree.items():
        if isinstance(item, Parameter):
            yield comment(item.description + (f" Allowed: {allowed(item)}." if allowed(item) else ""), indent)
            yield f"{indent}{key}: {json.dumps(values.get(item.name, item.default))}"
        else:
            yield f"{indent}{key}:"
            yield from yaml_lines(item, values, indent + "  ")


def parameter_file(note: str, node: str, parameters: Iterable[Parameter], values: Mapping[str, Any]) -> str:
    tree: dict[str, Any] = {}
    for parameter in parameters:
        *groups, key = node, "ros__parameters", *parameter.name.split(".")
        branch = tree
        for group in groups:
            branch = branch.setdefault(group, {})
        branch[key] = parameter
    return "\n".join([comment(note), comment(GENERATED), *yaml_lines(tree, values), ""])


def launch_types(parameters: Iterable[Parameter]) -> dict[str, str]:
    def name(default: Any) -> str:
        return f"{name(default[0])}[]" if isinstance(default, tuple) else type(default).__name__

    return {"use_sim_time": "bool", **{each.name: name(each.default) for each in (*COMMON, *parameters)}}


def files() -> dict[Path, str]:
    policy_note = "Every parameter of the policy node, at its default."
    shipped = filter(in_planner_file, (*planner.PARAMETERS, *COMMON))
    page = PAGE.format(
        generated=GENERATED,
        common=table(COMMON),
        policy=table(policy.PARAMETERS),
        planner=table(planner.PARAMETERS),
        departures="\n".join(f"- `{name}: {json.dumps(value)}`" for name, value in PLANNER_VALUES.items()),
    )
    types = {"policy": launch_types(policy.PARAMETERS), "planner": launch_types(planner.PARAMETERS)}
    return {
        ROOT / "launch/parameter_types.json": json.dumps(types, indent=1) + "\n",
        ROOT / "config/groot_policy.yaml": parameter_file(
            policy_note, "/**/groot_policy", (*policy.PARAMETERS, *COMMON), {}
        ),
        ROOT / "config/diffusion_planner.param.yaml": parameter_file(PLANNER_NOTE, "/**", shipped, PLANNER_VALUES),
        ROOT / "docs/parameters.md": page,
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, encoding="utf-8")
