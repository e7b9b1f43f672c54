"""Both map formats, with Lanelet2's own library as the second opinion."""

import re
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.autoware import straight_road
from support.paths import LFS_POINTER, oracle, shared
from support.properties import seeded
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.planner.maps import lanelets
from tt_policy_nodes.planner.maps.archive import read_archive
from tt_policy_nodes.planner.maps.osm import read_osm
from tt_policy_nodes.planner.scene.road import Road

ARCHIVE = oracle("planner/map.bin").read_bytes()
ROAD = straight_road(2)
LOCAL = '<tag k="local_x" v="7"/><tag k="local_y" v="8"/>'


@pytest.fixture(scope="module")
def lanelet2():
    return pytest.importorskip("lanelet2")


@pytest.fixture(scope="module")
def read_text(tmp_path_factory):
    path = tmp_path_factory.mktemp("map") / "map.osm"

    def read(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_osm(path)

    return read


def archived(lanelet2, lanelet_map, folder):
    lanelet2.io.write(str(folder / "map.bin"), lanelet_map, lanelet2.io.Origin(0, 0))
    return (folder / "map.bin").read_bytes()


def outline(lanelet_map):
    """The map's structure, and all its points."""
    lanelets = sorted(lanelet_map.lanelets, key=lambda lane: lane.id)
    lines = sorted(lanelet_map.lines + lanelet_map.polygons, key=lambda line: line.id)
    structure = [(lane.id, lane.traffic_light, lane.attributes.get("speed_limit")) for lane in lanelets]
    bounds = [line for lane in lanelets for line in (lane.left, lane.right)]
    structure += [(line.id, line.type) for line in bounds + lines]
    # Lanelet2 may keep a lane's bound reversed among its lines.
    return structure, np.concatenate(
        [line.points for line in bounds] + [np.sort(line.points, axis=0) for line in lines]
    )


def test_the_message_and_the_file_of_one_map_agree():
    (structure, points), expected = outline(read_archive(ARCHIVE)), outline(read_osm(oracle("planner/map.osm")))
    assert structure == expected[0]
    np.testing.assert_allclose(points, expected[1], rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["crossing_mgrs", "intersection", "latlon_only", "road_shoulder"])
def test_real_maps_read_as_lanelet2_reads_them(lanelet2, tmp_path, name):
    path = shared(f"data/maps/{name}.osm")
    text = path.read_text()
    latitude, longitude = re.search(r"""lat=["']([\d.]+)["'] lon=["']([\d.]+)""", text).groups()
    projector = lanelet2.projection.UtmProjector(lanelet2.io.Origin(float(latitude), float(longitude)), False, False)
    autowares = r'(k="subtype" v=)"(road_marking|no_stopping_area|bus_stop_area|detection_area)"'
    (tmp_path / "plain.osm").write_text(re.sub(autowares, r'\1"regulatory_element"', text))
    theirs, _ = lanelet2.io.loadRobust(str(tmp_path / "plain.osm"), projector)

    structure, points = outline(read_osm(path))
    expected_structure, expected = outline(read_archive(archived(lanelet2, theirs, tmp_path)))
    expected[:, :2] %= 100_000
    assert structure == expected_structure
    np.testing.assert_allclose(points, expected, rtol=0, atol=1e-3)


def test_an_archive_with_areas_and_a_long_chain_of_rules_is_read(lanelet2, tmp_path):
    core, lanelet_map = lanelet2.core, lanelet2.core.LaneletMap()

    def line(*points):
        return core.LineString3d(core.getId(), [core.Point3d(core.getId(), x, y, 0) for x, y in points])

    lanes = [core.Lanelet(core.getId(), line((x, 1), (x + 1, 1)), line((x, 0), (x + 1, 0))) for x in range(600)]
    for lane, following in zip(lanes, lanes[1:] + lanes[:1], strict=True):
        lane.addRegulatoryElement(core.RightOfWay(core.getId(), core.AttributeMap(), [lane], [following]))
    for lane in lanes:
        lanelet_map.add(lane)
    ring = line((0, 0), (0, 5), (5, 5), (0, 0))
    lanelet_map.add(core.Area(core.getId(), [ring], [[line((1, 2), (2, 3), (1, 3), (1, 2))]]))

    read = read_archive(archived(lanelet2, lanelet_map, tmp_path))
    assert sorted(lane.left.points[0, 0] for lane in read.lanelets) == list(range(600))


@seeded(100)
@given(st.integers(0, len(ARCHIVE) - 1))
def test_an_archive_cut_off_anywhere_is_refused(length):
    with pytest.raises(InputError, match=r"cut off|not a Boost archive"):
        read_archive(ARCHIVE[:length])


@seeded(100)
@given(st.lists(st.tuples(st.integers(0, len(ARCHIVE) - 1), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_archive_gives_a_finite_map_or_our_error(changes):
    data = bytearray(ARCHIVE)
    for place, value in changes:
        data[place] = value
    with suppress(InputError):
        assert np.isfinite(outline(Road(read_archive(data)).source)[1]).all()


@seeded(300)
@given(
    st.sampled_from([match.span(1) for match in re.finditer(r'"([^"]*)"', ROAD)]),
    st.sampled_from(["", "nan", "1e999", "-1", "1e30", "9" * 30, "301", "100", "1,5", "left", "yes"]) | st.text(),
)
def test_any_value_in_a_file_gives_a_finite_map_or_our_error(read_text, span, value):
    with suppress(InputError):
        lanelet_map = Road(read_text(ROAD[: span[0]] + value + ROAD[span[1] :])).source
        assert np.isfinite(outline(lanelet_map)[1]).all()


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + ROAD.replace("\n", "\r\n"),
        "\n" + ROAD.replace('"', "'"),
        ROAD.replace("UTF-8", "UTF-16").encode("utf-16"),
        ROAD.replace('<nd ref="100"/><nd ref="101"/>', '<nd ref="101"/><nd ref="100"/>'),
        ROAD.replace('<nd ref="201"/><nd ref="202"/>', '<nd ref="202"/><nd ref="201"/>'),
        ROAD.replace("</osm>", '<way id="7" action="delete"><nd ref="5"/></way></osm>'),
    ],
    ids=["windows", "hand-edited", "utf-16", "left bound reversed", "right bound reversed", "deleted in JOSM"],
)
def test_a_file_reads_the_same_however_it_was_saved(read_text, saved):
    (structure, points), expected = outline(read_text(saved)), outline(read_text(ROAD))
    assert structure == expected[0]
    np.testing.assert_array_equal(points, expected[1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LFS_POINTER, "git lfs pull"),
        (ROAD[:900], "cut off or is not valid XML"),
        (ROAD.replace("<osm>", '<!DOCTYPE osm [<!ENTITY a "b">]><osm>'), "entities are not expanded"),
        (ROAD.replace('<nd ref="101"/>', '<nd ref="5"/>'), "way 301 refers to node 5"),
        (ROAD.replace('role="left" ref="302"', 'role="left" ref="5"'), "lanelet 2 refers to way 5"),
        (ROAD.replace('role="right" ref="401"', 'role="" ref="401"'), "lanelet 1 has 0 members in the role 'right'"),
        (ROAD.replace('ref="900"', 'ref="901"'), "regulatory element 901"),
        (ROAD.replace('v="50"', 'v="50,5"'), "local_x of node 101 is '50,5'"),
        (ROAD.replace('<tag k="local_x" v="50"/>', ""), "node 101 has neither"),
        (ROAD.replace('v="36"', 'v="fast"'), "Lanelet 1 of the map has the speed_limit 'fast'"),
        (ROAD.replace('v="road"', 'v="rail"'), "no lanelet of a subtype"),
    ],
    ids=lambda value: value if len(value) < 99 else "",
)
def test_a_bad_file_is_refused_with_its_cause(read_text, text, message):
    with pytest.raises(InputError, match=message):
        Road(read_text(text))


def nodes(*places):
    return "".join(
        f'<node id="{i}" lat="{lat}" lon="{lon}">{tags}</node>' for i, (lat, lon, tags) in enumerate(places)
    ).join(["<osm>", '<way id="9"><nd ref="0"/></way></osm>'])


@pytest.mark.parametrize("place", [(35.9, 139.93), (-33.9, 151.2), (60.4, 5.3), (78.2, 8.5), (37.4, -122.1)])
def test_mgrs_coordinates_are_lanelet2s_anywhere(lanelet2, read_text, place):
    projector = lanelet2.projection.UtmProjector(lanelet2.io.Origin(*place), False, False)
    expected = projector.forward(lanelet2.core.GPSPoint(*place, 0))
    (line,) = read_text(nodes((*place, ""))).lines
    np.testing.assert_allclose(line.points[0], [expected.x % 1e5, expected.y % 1e5, 0], rtol=0, atol=1e-3)


def test_coordinates_that_would_be_misplaced_are_refused(read_text):
    with pytest.raises(InputError, match="more than one 100 km square"):
        read_text(nodes((35.9, 139.93, ""), (35.9, 139.8, "")))
    with pytest.raises(InputError, match="those of other nodes are not their MGRS coordinates"):
        read_text(nodes((35.9, 139.93, ""), (35.9, 139.93, LOCAL)))


def placed(folder, info, *places):
    (folder / "map.osm").write_text(nodes(*places).replace('<nd ref="0"/>', '<nd ref="0"/><nd ref="1"/>'))
    if info is not None:
        (folder / "map_projector_info.yaml").write_bytes(info if isinstance(info, bytes) else info.encode())
    return read_osm(folder / "map.osm").lines[0].points


def info_for(kind, latitude, longitude):
    return f"projector_type: {kind}\nmap_origin: {{latitude: {latitude}, longitude: {longitude}, altitude: 50.0}}\n"


@pytest.mark.parametrize("origin", [(35.9, 139.93), (-0.001, 11.999), (0, 0), (60.4, 5.3)])
@pytest.mark.parametrize("kind", ["LocalCartesianUTM", "LocalCartesian"])
def test_a_projection_is_lanelet2s_also_across_a_zones_border(lanelet2, tmp_path, caplog, kind, origin):
    far, at_origin = (origin[0] + 0.02, origin[1] + 0.03), lanelet2.io.Origin(*origin)
    projectors = {"LocalCartesianUTM": "UtmProjector", "LocalCartesian": "LocalCartesianProjector"}
    expected = getattr(lanelet2.projection, projectors[kind])(at_origin).forward(lanelet2.core.GPSPoint(*far, 40))
    points = placed(tmp_path, info_for(kind, *origin), (*origin, LOCAL), (*far, f'{LOCAL}<tag k="ele" v="40"/>'))
    np.testing.assert_allclose(points, [[0, 0, 0], [expected.x, expected.y, expected.z]], rtol=0, atol=1e-3)
    assert "write `projector_type: Local`" in caplog.text


@pytest.mark.parametrize(("line", "scale"), [("", 0.9996), ("scale_factor: 0.9999", 0.9999)])
def test_transverse_mercator_is_utm_where_the_origin_is_on_a_zones_meridian(lanelet2, tmp_path, line, scale):
    utm = lanelet2.projection.UtmProjector(lanelet2.io.Origin(35.9, 141)).forward(lanelet2.core.GPSPoint(36, 141.2, 0))
    points = placed(tmp_path, info_for("TransverseMercator", 35.9, 141) + line, (35.9, 141, LOCAL), (36, 141.2, ""))
    expected = np.array([[0, 0, 0], [utm.x, utm.y, 0]]) * scale / 0.9996
    np.testing.assert_allclose(points, expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("info", "place", "is_local"),
    [
        (None, ("", ""), True),
        (None, (0, 0), True),
        (None, (35.9, 139.93), True),
        (b"\xef\xbb\xbfprojector_type: 'MGRS' # Local\r\nmgrs_grid: 54SVE\r\n", (35.9, 139.93), False),
        ("{vertical_datum: WGS84, projector_type: Local}", (35.9, 139.93), True),
        ("projector_type: Local".encode("utf-16"), ("north", ""), True),
    ],
)
def test_the_projector_file_decides_whether_local_coordinates_count(tmp_path, caplog, info, place, is_local):
    assert (placed(tmp_path, info, (*place, LOCAL), (*place, LOCAL))[0].tolist() == [7, 8, 0]) == is_local
    assert ("Autoware would take MGRS" in caplog.text) == (info is None and bool(place[0]))


@pytest.mark.parametrize(
    ("info", "place", "message"),
    [
        ("projector_type: MGRS\nprojector_type: Local", (35, 139, ""), 'line 2: found duplicate key "projector_type"'),
        ("projector_type:Local", (35, 139, ""), "must hold keys and values"),
        ("vertical_datum: WGS84", (35, 139, ""), "lacks projector_type"),
        ("projector_type: Mercator", (35, 139, ""), "projector_type is 'Mercator'.*'TransverseMercator'"),
        ("projector_type: Local", (35, 139, ""), "node 0 has no local_x"),
        ("projector_type: LocalCartesian", (35, 139, ""), "lacks map_origin"),
        (info_for("LocalCartesian", 139, 35), (35, 139, ""), "map_origin.latitude is 139"),
        (info_for("LocalCartesianUTM", 35, 139), ("", "", LOCAL), "no lat and lon, which LocalCartesianUTM needs"),
        (info_for("LocalCartesianUTM", 35, 139), (139, 35, ""), "node 0 has a lat or lon out of range"),
        (info_for("TransverseMercator", 35, 139) + "scale_factor: 0", (35, 139, ""), "scale_factor is 0"),
    ],
)
def test_a_projection_that_cannot_be_followed_is_refused(tmp_path, info, place, message):
    with pytest.raises(InputError, match=message):
        placed(tmp_path, info, place, place)


@pytest.mark.parametrize("info_folder", ["", "cells"])
def test_a_folders_files_are_merged(tmp_path, read_text, info_folder):
    cells = tmp_path / "cells"
    cells.mkdir()
    with pytest.raises(InputError, match=r"no \.osm file"):
        read_osm(cells)
    whole = straight_road(3)
    for name, other in (("a.osm", 3), ("b.OSM", 1)):
        cell = re.sub(f'<relation id="{other}">.*', "", whole)
        (cells / name).write_text(cell.replace('lat="" lon=""', 'lat="35.9" lon="139.93"'))
    (tmp_path / info_folder / "map_projector_info.yaml").write_text("projector_type: Local")
    (structure, points), expected = outline(read_osm(cells)), outline(read_text(whole))
    assert structure == expected[0]
    np.testing.assert_array_equal(points, expected[1])

    (cells / "c.osm").write_text(whole[:500])
    with pytest.raises(InputError, match=r"c\.osm is cut off"):
        read_osm(cells)


def test_a_map_beyond_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "map.osm").open("wb") as file:
        file.truncate(2**29 + 1)
    for read, source in ((read_osm, tmp_path / "map.osm"), (read_archive, np.zeros(2**29 + 1, np.uint8))):
        with pytest.raises(InputError, match="larger than 512 MiB"):
            read(source)


def peak_bytes(read, source):
    tracemalloc.start()
    try:
        Road(read(source))
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "node",
    ['lat="" lon=""><tag k="local_x" v="1.5"/><tag k="local_y" v="2.5"/>', 'lat="35.9000123" lon="139.9300456">'],
)
def test_a_file_of_many_nodes_is_read_in_three_times_its_size(tmp_path, read_text, node):
    read_text(nodes((35.9, 139.93, "")))  # which imports the projection
    more = "".join(f'<node id="{10**7 + index}" {node}</node>\n' for index in range(10_000))
    road = re.sub(r'lat="[^"]*" lon="[^"]*"', "", ROAD)
    (path := tmp_path / "map.osm").write_text(road.replace("</osm>", f"{more}</osm>"))
    assert peak_bytes(read_osm, path) < 3 * path.stat().st_size


def test_a_real_map_is_read_in_three_times_its_size():
    path = shared("data/maps/intersection.osm")
    assert peak_bytes(read_osm, path) < 3 * path.stat().st_size
    assert peak_bytes(read_archive, ARCHIVE) < 3 * len(ARCHIVE)


def test_a_map_that_does_not_fit_into_memory_is_named(read_text, monkeypatch):
    monkeypatch.setattr(lanelets, "arc_lengths", lambda points: np.empty(1 << 58))
    with pytest.raises(InputError, match=r"map\.osm does not fit into the memory"):
        read_text(ROAD)
    with pytest.raises(InputError, match=r"map message of 0 MiB does not fit into the memory"):
        read_archive(ARCHIVE)
