import pytest

from tt_policy_nodes.errors import ConfigError
from tt_policy_nodes.replay.arguments import node_setups

VALUES = "{a: yes, b: '1', c: 1e-3, d: [1, 2], e: {f: text}, g: 30}"


@pytest.fixture
def file(tmp_path):
    def write(text):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.yaml"
        path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
        return path

    return write


def test_values_are_typed_and_overridden_as_rcl_does_it(file, ros):
    from tt_policy_nodes.ros.context import ros_context
    from tt_policy_nodes.ros.host import LiveHost
    from tt_policy_nodes.ros.parameters import given_values

    path = file(f"/**:\n  ros__parameters: {{g: 1, h: 1}}\ngroot_policy:\n  ros__parameters: {VALUES}\n")
    arguments = ["--ros-args", "--params-file", str(path), "-p", "g:=2", "-p", "h:=2"]
    (setup,) = node_setups([], arguments)
    with ros_context(arguments, int(ros.environment["ROS_DOMAIN_ID"])) as context:
        live = given_values(LiveHost(context, "groot_policy").node)
    assert setup.values == {"a": True, "b": "1", "c": 0.001, "d": [1, 2], "e.f": "text", "g": 30, "h": 2}
    assert setup.values == {name: list(live[name]) if name == "d" else live[name] for name in setup.values}


def test_later_files_win_and_only_nodes_with_a_section_run(file):
    files = [file("/**: {ros__parameters: {a: 1, b: 1}}"), file("/left: {groot_policy: {ros__parameters: {b: 2}}}")]
    (setup,) = node_setups(files)
    assert (setup.name, setup.namespace, setup.values) == ("groot_policy", "/left", {"a": 1, "b": 2})


def test_a_key_may_come_again_as_rcl_lets_it(file):
    (setup,) = node_setups([file("groot_policy:\n  ros__parameters:\n    a: 1\n    b: off\n    a: 2\n")])
    assert setup.values == {"a": 2, "b": False}


def test_rules_are_scoped_to_their_node(file):
    rules = ["--ros-args", "-r", "groot_policy:__node:=arm", "-r", "arm:~/a:=/b", "-r", "c:=d", "-p", "arm:x:=2"]
    policy, planner = node_setups([file("/**: {ros__parameters: {x: 1}}")], rules, ["policy", "diffusion_planner_node"])
    assert (policy.name, policy.remappings, policy.values) == ("arm", (("~/a", "/b"), ("c", "d")), {"x": 2})
    assert (planner.remappings, planner.values) == ((("c", "d"),), {"x": 1})


@pytest.mark.parametrize(
    ("text", "arguments", "error"),
    [
        ("/**: {ros__parameters: {x: 1}}", [], "add --node policy"),
        ("groot_polcy: {ros__parameters: {x: 1}}", [], "Did you mean 'groot_policy'"),
        ("groot_policy: {ros_parameters: {x: 1}}", [], "two underscores"),
        ("", [], "no ROS parameter file"),
        ("a: [", [], "not valid YAML"),
        ("a: 1\n\tb: 2", [], "line 2: .*indent with spaces"),
        ("a: " + "[" * 40 + "]" * 40, [], "nested deeper than 32 levels"),
        ("a: &x [1]\nb: *x", [], "alias"),
        ("groot_policy: {ros__parameters: {x: 1}}", ["-r", "a=b"], "NAME:=VALUE"),
        ("groot_policy: {ros__parameters: {x: 1}}", ["--enclave", "a"], "does not take '--enclave'"),
    ],
)
def test_mistakes_are_named(file, text, arguments, error):
    with pytest.raises(ConfigError, match=error):
        node_setups([file(text)], arguments)
