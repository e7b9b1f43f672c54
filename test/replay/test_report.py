"""The report and a fleet's index, as a browser shows them."""

import json
import shutil
from dataclasses import replace

import pytest

from support.bags import read_bag, simulated, write_bag
from support.browser import browser_page, cells
from support.host import START
from support.plain_arm import JOINTS, urdf
from tt_policy_nodes.cli.main import main
from tt_policy_nodes.demo.world import NAMESPACE
from tt_policy_nodes.messages.codec import make

SCRIPT = "<script>alert($x$)</script>"
NAME = "<b>#1 50% é\x1b"
CHUNKS = f"{NAMESPACE}/groot_policy/action_chunk"
SETTINGS = ["-p", "join:=rtc", "-p", "seed:=7", "-p", "groot_policy:seed:=7", "-p", "planning_frequency_hz:=3"]


@pytest.fixture(scope="module")
def folder(demo_files, tmp_path_factory):
    """A fleet of a broken bag, and of one whose expected elbow is 0.25 rad off in row 3 of one chunk."""
    folder = tmp_path_factory.mktemp("report")
    sliding = make(
        "std_msgs/msg/String", data=urdf().replace('"gripper" type="revolute"', '"gripper" type="prismatic"')
    )
    inputs = [(topic, time, sliding if "description" in topic else it) for topic, time, it in simulated(0.5)]
    instruction = f"{NAMESPACE}/groot_policy/instruction", START, make("std_msgs/msg/String", data=SCRIPT)
    bag = write_bag(folder / "drive", [instruction, *inputs])

    def command(*words):
        words = "replay", *words, "--params-file", demo_files / "parameters.yaml", "--ros-args", *SETTINGS
        return main(list(map(str, words)))

    assert command(bag, "-o", folder / "good") == 0
    output = read_bag(folder / "good")
    time, chunk = output[CHUNKS][1]
    values = chunk.groups[0].values.copy()
    values[3 * 5 + 2] += 0.25
    output[CHUNKS][1] = time, replace(chunk, groups=[replace(chunk.groups[0], values=values), chunk.groups[1]])
    write_bag(folder / "changed", ((topic, *each) for topic, items in output.items() for each in items))
    for source, target in ((bag, "bags"), (folder / "changed", "expected")):
        shutil.copytree(source, folder / target / NAME)
    (folder / "bags/z").mkdir()
    (folder / "bags/z/broken.mcap").write_text("no bag")
    files = "--report", folder / "index.html", "--json", folder / "v.json"
    assert command(folder / "bags", "--expect", folder / "expected", "--workers", 0, *files) == 1
    return folder


@pytest.fixture(scope="module")
def browser():
    with browser_page() as page:
        yield page


@pytest.fixture
def report(browser, folder):
    browser.goto((folder / "index.html").as_uri())
    browser.get_by_role("link").last.click()
    browser.wait_for_selector(".checks")
    return browser


def test_the_index_has_the_worst_first_and_the_json_the_given_order(browser, folder):
    browser.goto((folder / "index.html").as_uri())
    broken, changed = cells(browser, ".bags")
    assert broken[0] == changed[0] == "FAIL" and "cannot be read" in broken[3]
    assert changed[3].startswith("single_arm: largest difference 0.25 rad (elbow_flex")
    assert json.loads((folder / "v.json").read_text())["bags"][0]["bag"].endswith(NAME)


def test_it_says_what_ran(report, demo_files):
    setup = dict(cells(report, ".setup"))
    assert setup.pop("back end").startswith("torch: ")
    assert setup.pop("diffusion_planner_node: checkpoint").endswith(str(demo_files / "planner/best_model.pth"))
    files = {"groot_policy: checkpoint": demo_files / "groot", "groot_policy: robot file": demo_files / "robot.yaml"}
    wanted = {"precision": "float32", "groot_policy: seed": "7", **{name: str(path) for name, path in files.items()}}
    assert wanted.items() <= setup.items()


def test_the_error_is_given_by_joint_and_by_row_in_real_units(report):
    largest = {name: size for name, size, _ in cells(report, ".by-column")}
    assert largest == dict.fromkeys(JOINTS, "0 rad") | {"elbow_flex": "0.25 rad", "gripper": "0 m", "trajectory": "0 m"}
    assert not report.locator(".by-row").is_visible()
    report.get_by_text("The largest error in each row").click()
    assert [(row[0], row[3]) for row in cells(report, ".by-row") if row[3] != "0 rad"] == [("0.100 s", "0.25 rad")]
    assert "rad or m" not in report.inner_text("body")


def test_rtc_has_no_jump_and_shows_its_kink(report):
    (_, jump, kink), (_, _, grip) = cells(report, ".seams")
    assert float(jump.removesuffix(" rad")) < 1e-6 and float(kink.removesuffix(" rad/s")) > 0.01
    assert grip.endswith(" m/s")


@pytest.mark.parametrize("picture", ["figure img", "img[alt='Plans from above']"])
def test_a_click_enlarges_a_picture_and_another_or_a_key_puts_it_back(report, picture):
    image = report.locator(picture).first
    small = image.bounding_box()["width"]
    for put_back in (image.click, lambda: report.keyboard.press("Space")):
        image.click()
        assert image.bounding_box()["width"] > 1500 > small
        put_back()
        assert image.bounding_box()["width"] == small


def test_it_stands_alone_fits_a_phone_and_users_text_stays_text(report):
    assert report.locator("img").evaluate_all("all => all.length > 9 && all.every(it => it.naturalWidth)")
    assert report.locator("script, b").count() == 0
    assert SCRIPT in report.inner_text("body") and report.inner_text("h2").endswith(r"<b>#1 50% é\x1b")
    assert report.get_by_text("the worst difference").count() == 2
    size = report.viewport_size
    report.set_viewport_size({"width": 400, "height": 800})
    assert report.evaluate("document.documentElement.scrollWidth") <= 400
    report.set_viewport_size(size)
