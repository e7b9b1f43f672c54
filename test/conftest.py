import gc
import os
import shutil

import pytest

from support.paths import NO_SHARED
from support.processes import IN_CHILD, end_children
from support.tokenizer import build_each_tokenizer_once
from tt_policy_nodes.demo.loopback import keep_on_loopback

MAY_SKIP_IN_CI = ("simulator", "card", "gpu", "full_size", "cluster", "ros2_launch")
_FIRST_FILES = set()

keep_on_loopback()
build_each_tokenizer_once()


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache. A child has its parent's, with all that is compiled there."""
    with pytest.MonkeyPatch.context() as patch:
        if IN_CHILD not in os.environ:
            patch.setenv("TT_POLICY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def demo_files(tmp_path_factory):
    """A folder of untrained checkpoints, a robot file, a map and parameters.yaml. Tests must not change it."""
    from support.user_files import write_files

    return write_files(tmp_path_factory.mktemp("demo"), "torch").parent


@pytest.fixture(scope="session")
def small_planner(tmp_path_factory):
    """The folder of a planner that runs in milliseconds, as a parameter names it. Tests must not change it."""
    from support.autoware import write_small_model

    return str(write_small_model(tmp_path_factory.mktemp("planner")))


@pytest.fixture
def ros(tmp_path):
    """See support/ros.py."""
    pytest.importorskip("rclpy")
    from support.ros import running_ros

    with running_ros(tmp_path / "ros") as ros:
        yield ros


@pytest.fixture
def ros2_launch(ros):
    """Starts `ros2 launch` on a path or on one of the installed launch files, and gives the child."""
    if not shutil.which("ros2"):
        pytest.skip("needs the ros2 command and an installed tt_policy_nodes")

    def launch(file, *arguments):
        target = [file] if os.sep in str(file) else ["tt_policy_nodes", file]
        # The installed package is under test here, not the checkout.
        return ros.start("ros2", "launch", *target, *arguments, PYTHONPATH=os.environ.get("PYTHONPATH", ""))

    return launch


@pytest.hookimpl(hookwrapper=True)
def pytest_collection():
    """What is imported here stays, so the garbage collector need not scan it again and again."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def pytest_collection_modifyitems(items):
    """Files that start processes go first. They are the longest, and left to the end they would leave a core idle."""
    _FIRST_FILES.update(item.path for item in items if _starts_processes(item))
    items.sort(key=lambda item: item.path not in _FIRST_FILES)


def _starts_processes(item):
    is_live = "ros" in item.fixturenames or hasattr(item.module, "running_ros")
    return is_live or hasattr(item.function, "runs_in_child")


def pytest_runtest_setup(item):
    if item.path not in _FIRST_FILES:
        end_children()
    if item.get_closest_marker("gpu"):
        from tt_policy_nodes.backends.cuda.gpu import gpu_problem

        if problem := gpu_problem(0, float32=False):
            pytest.skip(f"needs a GPU: {problem.split('. ')[0]}")
    for name in ("full_size", "cluster"):
        if item.get_closest_marker(name) and name not in item.config.option.markexpr:
            pytest.skip(f"runs only with -m {name}")


def _fail_if_skipped_in_ci(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[-1]
        if NO_SHARED not in reason:
            report.outcome, report.longrepr = "failed", f"This may not be skipped in CI. {reason}"


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if not any(item.get_closest_marker(name) for name in MAY_SKIP_IN_CI):
        _fail_if_skipped_in_ci(report)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    _fail_if_skipped_in_ci((yield).get_result())
