"""Our parameters as ROS parameters, so that `ros2 param` lists, describes and sets them."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from typing import Any

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.node import Node

from tt_policy_nodes.nodes.parameters import Parameter, Parameters


def given_values(node: Node) -> dict[str, Any]:
    """What the command line and its files set, for a node that declares its overrides automatically."""
    given: dict[str, Any] = node.get_parameters_by_prefix("")
    return {name: [] if parameter.value is None else parameter.value for name, parameter in given.items()}


def serve(node: Node, parameters: Parameters, change: Callable[[Mapping[str, Any]], tuple[bool, str]]) -> None:
    for name, declared in parameters.declared.items():
        if node.has_parameter(name):
            node.undeclare_parameter(name)
        value = list(parameters[name]) if isinstance(parameters[name], tuple) else parameters[name]
        node.declare_parameter(name, value, _descriptor(declared), ignore_override=True)

    def on_set(changes: list[Any]) -> SetParametersResult:
        values = {parameter.name: parameter.value for parameter in changes}
        sim_time = node.get_parameter("use_sim_time").value
        if values.pop("use_sim_time", sim_time) != sim_time:
            return SetParametersResult(successful=False, reason="use_sim_time is read at start only.")
        successful, reason = change(values)
        return SetParametersResult(successful=successful, reason=reason)

    node.add_on_set_parameters_callback(on_set)


def _descriptor(parameter: Parameter) -> ParameterDescriptor:
    descriptor = ParameterDescriptor(
        description=parameter.description,
        read_only=not parameter.changeable,
        dynamic_typing=parameter.changeable,  # we check the type, and take 30 for 30.0
        additional_constraints=f"One of: {', '.join(parameter.choices)}" if parameter.choices else "",
    )
    if parameter.low is not None or parameter.high is not None:
        kind = type(parameter.default)
        largest = sys.maxsize if kind is int else sys.float_info.max
        low = -largest if parameter.low is None else parameter.low
        high = largest if parameter.high is None else parameter.high
        if kind is int:
            descriptor.integer_range = [IntegerRange(from_value=int(low), to_value=int(high))]
        elif kind is float:
            descriptor.floating_point_range = [FloatingPointRange(from_value=float(low), to_value=float(high))]
    return descriptor
