import io
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support.properties import seeded
from tt_policy_nodes.errors import InputError
from tt_policy_nodes.messages.codec import decode, encode, make
from tt_policy_nodes.messages.images import COMPRESSED_IMAGE, IMAGE, from_rgb, image_size, to_rgb

ORANGE = (200, 100, 30)
YUV = ("yuv422_yuy2", "yuyv", "yuv422", "uyvy")
Y, U, V = 121, 82, 177  # the same colour in BT.601


def raw(encoding, rows, width=4, padding=0):
    """An image of 4 rows that repeats the byte patterns `rows`."""
    depth = 1 if encoding.startswith("bayer") else 2 if encoding in YUV else len(rows[0])
    lines = [[*np.resize(rows[row % len(rows)], width * depth), *[255] * padding] for row in range(4)]
    return make(IMAGE, width=width, height=4, encoding=encoding, step=len(lines[0]), data=lines)


def compressed(kind, label, cut=None, **options):
    file = io.BytesIO()
    Image.new("RGB", (64, 48), ORANGE).save(file, kind, **options)
    return make(COMPRESSED_IMAGE, format=label, data=file.getvalue()[:cut])


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize(
    ("encoding", "rows"),
    [
        ("rgb8", [(200, 100, 30)]),
        ("bgr8", [(30, 100, 200)]),
        ("rgba8", [(200, 100, 30, 7)]),
        ("bgra8", [(30, 100, 200, 7)]),
        ("yuv422_yuy2", [(Y, U, Y, V)]),
        ("yuyv", [(Y, U, Y, V)]),
        ("yuv422", [(U, Y, V, Y)]),
        ("uyvy", [(U, Y, V, Y)]),
        ("bayer_rggb8", [(200, 100), (100, 30)]),
        ("bayer_bggr8", [(30, 100), (100, 200)]),
        ("bayer_gbrg8", [(100, 30), (200, 100)]),
        ("bayer_grbg8", [(100, 200), (30, 100)]),
    ],
)
def test_every_encoding_gives_the_same_colour(encoding, rows, padding):
    pixels = to_rgb(decode(encode(raw(encoding, rows, padding=padding)), IMAGE))

    assert (pixels.shape, pixels.dtype) == ((4, 4, 3), np.uint8)
    assert np.abs(pixels.astype(int) - ORANGE).max() <= (2 if encoding in YUV else 0)


@pytest.mark.parametrize("encoding", ["mono8", "8UC1"])
def test_grey_fills_all_three_channels(encoding):
    assert (to_rgb(raw(encoding, [(90,)])) == 90).all()


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("name", ["rgb", "bgr", "rgba", "bgra", "mono", "bayer_rggb", "bayer_gbrg"])
def test_sixteen_bits_give_the_picture_of_eight(name, order):
    channels = 1 if name.startswith(("mono", "bayer")) else len(name)
    high = np.random.default_rng(0).integers(0, 256, (4, 6 * channels), np.uint8)
    wide = (high.astype(int) * 256 + 100).astype(f"{order}u2")
    size = {"width": 6, "height": 4, "is_bigendian": order == ">"}
    eight = make(IMAGE, encoding=f"{name}8", step=6 * channels, data=high, **size)
    sixteen = make(IMAGE, encoding=f"{name}16", step=12 * channels, data=wide.tobytes(), **size)
    assert (to_rgb(sixteen) == to_rgb(eight)).all()


@pytest.mark.parametrize("rows_as", ["tight", "padded", "all planes"])
@pytest.mark.parametrize(("encoding", "pair"), [("nv12", (U, V)), ("nv21", (V, U)), ("nv24", (U, V))])
def test_planar_frames_have_each_colour_in_its_place(encoding, pair, rows_as):
    full, padding = encoding == "nv24", 2 * (rows_as == "padded")
    chroma = np.full((4, 4, 2) if full else (2, 2, 2), 128, np.uint8)
    chroma[: len(chroma) // 2, len(chroma) // 2 :] = pair  # the top right quarter is orange, and the rest grey
    planes = [
        np.pad(np.full((4, 4), Y, np.uint8), ((0, 0), (0, padding))),
        np.pad(chroma.reshape(len(chroma), -1), ((0, 0), (0, padding * (1 + full)))),
    ]
    data = b"".join(plane.tobytes() for plane in planes)
    step = len(data) // 4 if rows_as == "all planes" else 4 + padding
    wanted = np.full((4, 4, 3), 122)
    wanted[:2, 2:] = ORANGE
    pixels = to_rgb(make(IMAGE, width=4, height=4, encoding=encoding, step=step, data=data))
    assert np.abs(pixels - wanted).max() <= 2


@pytest.mark.parametrize(
    ("label", "stated", "pixel"),
    [
        ("8UC3", "rgb8", ORANGE),
        ("8UC3", "BGR8", ORANGE[::-1]),
        ("8UC4", "bgra8", (*ORANGE[::-1], 7)),
        ("rgb8", "bgr8", ORANGE),  # a frame that says what it is needs no telling
    ],
)
def test_the_order_of_an_opencv_type_is_the_stated_one(label, stated, pixel):
    assert (to_rgb(raw(label, [pixel]), stated) == ORANGE).all()


def test_a_stated_encoding_of_another_size_is_refused():
    with pytest.raises(InputError, match="'encoding' in the robot file, as one of: rgba8, bgra8"):
        to_rgb(raw("8UC4", [(*ORANGE, 7)]), "rgb8")


@pytest.mark.parametrize(
    ("label", "is_mosaic"),
    [
        ("bayer_rggb8; png compressed ", True),
        ("bayer_rggb8; png compressed bayer_rggb8", True),
        ("bayer_rggb8; png compressed mono8", False),
    ],
)
def test_a_compressed_mosaic_gets_its_colours(label, is_mosaic):
    mosaic, file = np.tile(np.uint8([[200, 100], [100, 30]]), (2, 2)), io.BytesIO()
    Image.fromarray(mosaic).save(file, "PNG")
    pixels = to_rgb(make(COMPRESSED_IMAGE, format=label, data=file.getvalue()))
    assert (pixels == (ORANGE if is_mosaic else mosaic[..., None])).all()


@pytest.mark.parametrize(
    ("kind", "label", "colour"),
    [
        ("JPEG", "jpeg", ORANGE),
        ("JPEG", "rgb8; jpeg compressed bgr8", ORANGE),
        ("JPEG", "rgb8; jpeg compressed rgb8", ORANGE[::-1]),
        ("PNG", "", ORANGE),
        *(("JPEG", f"{source}; jpeg compressed bgr8", ORANGE) for source in (*YUV, "nv21", "bayer_rggb8", "16UC3")),
        ("JPEG", "yuv422_yuy2; jpeg compressed rgb8", ORANGE[::-1]),
        ("PNG", "rgb16; png compressed rgb16", ORANGE[::-1]),
        ("TIFF", "bgr8; tiff compressed ", ORANGE),
        ("TIFF", "rgb8; tiff compressed ", ORANGE[::-1]),
    ],
)
def test_compressed_images_honour_their_format(kind, label, colour):
    assert np.abs(to_rgb(compressed(kind, label)).astype(int) - colour).max() <= 2


def test_an_orientation_tag_does_not_turn_the_image():
    tags = Image.Exif()
    tags[0x0112] = 6
    message = compressed("JPEG", "jpeg", exif=tags)

    assert (image_size(message), to_rgb(message).shape) == ((64, 48), (48, 64, 3))


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (raw("16UC1", [(0, 0)]), "'16UC1' is not supported"),
        (raw("8UC3", [ORANGE]), "'8UC3' is not supported"),
        (raw("yuyv", [(Y, U)], width=3), "even width"),
        (make(IMAGE, width=4, height=4, encoding="rgb8", step=12, data=bytes(47)), "47 bytes"),
        (make(IMAGE, width=4, height=4, encoding="rgb8", step=4, data=bytes(16)), "rows of 4"),
        (compressed("JPEG", "jpeg", cut=-10), "cut off"),
        (compressed("PNG", "png", cut=60), "damaged"),
        (compressed("PNG", "16UC1; compressedDepth png"), "compressedDepth"),
        (compressed("JPEG", "16UC1; jpeg compressed mono8"), "Compress a colour image"),
        (make(IMAGE, width=4, height=4, encoding="nv21", step=4, data=bytes(16)), "16 bytes"),
        (make(IMAGE, width=4, height=3, encoding="nv21", step=4, data=bytes(18)), "even width and height"),
        (compressed("BMP", "bmp"), "neither JPEG nor PNG"),
        (make(COMPRESSED_IMAGE, format="h264"), "h264"),
    ],
)
def test_what_cannot_be_decoded_rightly_is_refused_by_name(message, cause):
    with pytest.raises(InputError, match=cause):
        to_rgb(message)


def test_an_array_survives_the_trip_through_a_message():
    pixels = np.arange(36, dtype=np.uint8).reshape(3, 4, 3)[:, ::-1]

    assert (to_rgb(decode(encode(from_rgb(pixels, 1)), IMAGE)) == pixels).all()


def assert_whole_or_refused(message):
    with suppress(InputError):
        width, height = image_size(message)
        if width * height <= 10**6:  # the node decodes only what has the camera's size
            pixels = to_rgb(message)
            assert (pixels.shape, pixels.dtype) == ((height, width, 3), np.uint8)


@seeded(300)
@given(
    st.sampled_from(["rgb8", "BGRA8", "mono8", "yuyv", "uyvy", "bayer_rggb8", "16UC1", "", "nv21", "nv24", "bgr16"]),
    st.tuples(*[st.integers(0, 6)] * 2),
    st.integers(0, 26),
    st.sampled_from([0, 0, 0, 1, -1]),
    st.sampled_from([1, 1, 1.5, 3]),
)
def test_any_raw_layout_gives_a_whole_picture_or_our_error(encoding, size, step, extra, planes):
    data = bytes(max(int(size[1] * step * planes) + extra, 0))
    assert_whole_or_refused(make(IMAGE, width=size[0], height=size[1], encoding=encoding, step=step, data=data))


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@seeded(300)
@given(
    st.sampled_from(["JPEG", "PNG", "TIFF"]),
    st.lists(st.tuples(st.integers(0, 700), st.integers(0, 255)), max_size=4),
    st.none() | st.integers(0, 700),
)
def test_a_damaged_compressed_image_gives_a_whole_picture_or_our_error(kind, changes, cut):
    data = bytearray(compressed(kind, "").data)
    for place, value in changes:
        data[place % len(data)] = value
    assert_whole_or_refused(make(COMPRESSED_IMAGE, format=kind, data=bytes(data[:cut])))
