"""sensor_msgs' Image and CompressedImage as RGB arrays, and back."""

from __future__ import annotations

import io
import re
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image as Pillow

from tt_policy_nodes.errors import InputError, choices
from tt_policy_nodes.messages.codec import Message, header, make, type_of

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"


class _Encoding(NamedTuple):
    channels: int
    conversion: int | None  # OpenCV's
    bytes: int = 1  # in a channel
    planes: float = 1  # the size of all planes, over that of the first


# OpenCV names a Bayer pattern by its second row, ROS by its first.
_AT_ANY_DEPTH = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
}
_ENCODINGS = {
    **{f"{name}{bits}": _Encoding(*it, bits // 8) for bits in (8, 16) for name, it in _AT_ANY_DEPTH.items()},
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), _Encoding(2, cv2.COLOR_YUV2RGB_YUY2)),
    **dict.fromkeys(("yuv422", "uyvy"), _Encoding(2, cv2.COLOR_YUV2RGB_UYVY)),
    "nv12": _Encoding(1, cv2.COLOR_YUV2RGB_NV12, planes=1.5),
    "nv21": _Encoding(1, cv2.COLOR_YUV2RGB_NV21, planes=1.5),
    "nv24": _Encoding(1, cv2.COLOR_YUV2RGB_YUY2, planes=3),
}
_OPENCV_TYPE = re.compile(r"(8|16)uc([1-4])")  # these give a pixel's size, and not its meaning
_DEPTH = re.compile(r"(16|32|64)[usf]c1")


def image_size(message: Message, encoding: str | None = None) -> tuple[int, int]:
    """Width and height. Makes every check that needs no decoding, and raises InputError if one fails.

    `encoding` says what a frame holds that is labelled only with an OpenCV type, such as 8UC3.
    """
    if type_of(message) == COMPRESSED_IMAGE:
        _stored_encoding(message, encoding)
        return _compressed_size(message)
    _row_bytes(message, _raw_encoding(message.encoding, encoding))
    return message.width, message.height


def to_rgb(message: Message, encoding: str | None = None) -> np.ndarray:
    """uint8 `[height, width, 3]`, which may be a read-only view of the message."""
    width, height = image_size(message, encoding)
    if type_of(message) == COMPRESSED_IMAGE:
        return _decompressed(message, _stored_encoding(message, encoding))
    layout = _raw_encoding(message.encoding, encoding)
    rows = message.data.reshape(-1, _row_bytes(message, layout))
    if layout.planes == 3:  # OpenCV lacks 4:4:4 in this range of levels, so each pixel becomes a pair in 4:2:2
        luma, chroma = rows[:height, :width], rows[height:].reshape(height, -1)[:, : 2 * width]
        pairs = np.stack([luma.repeat(2, axis=1), chroma], axis=2)
        return np.ascontiguousarray(cv2.cvtColor(pairs, cv2.COLOR_YUV2RGB_YUY2)[:, ::2])
    pixels = rows[:, : width * layout.channels * layout.bytes]
    if layout.bytes == 2:
        pixels = pixels[:, (0 if message.is_bigendian else 1) :: 2]  # the high bytes
    pixels = pixels.reshape(-1, width, layout.channels)
    return pixels if layout.conversion is None else cv2.cvtColor(pixels, layout.conversion)


def from_rgb(pixels: np.ndarray, time: int, frame_id: str = "") -> Message:
    height, width, _ = pixels.shape
    return make(
        IMAGE, header=header(time, frame_id), height=height, width=width, encoding="rgb8", step=3 * width, data=pixels
    )


def _raw_encoding(label: str, stated: str | None) -> _Encoding:
    if known := _ENCODINGS.get(label.lower()):
        return known
    if not (opencv := _OPENCV_TYPE.fullmatch(label.lower())):
        raise InputError(f"The encoding '{label}' is not supported. {choices(label, _ENCODINGS)}")
    size = int(opencv[1]) // 8, int(opencv[2])
    fitting = [name for name, it in _ENCODINGS.items() if (it.bytes, it.channels) == size]
    if (name := (stated or "mono8").lower()) not in fitting:
        raise InputError(
            f"The encoding '{label}' is not supported by itself, since it does not say what its channels are. "
            f"Give the camera's 'encoding' in the robot file, as one of: {', '.join(fitting) or 'none'}."
        )
    return _ENCODINGS[name]


def _row_bytes(message: Message, layout: _Encoding) -> int:
    """From one row of the first plane to the next."""
    width, height, step = message.width, message.height, message.step
    if layout.planes > 1 and step == width * layout.planes and len(message.data) == height * step:
        step = width  # the driver has counted all planes into a row
    used = width * layout.channels * layout.bytes
    if not width or not height or step < used or len(message.data) != height * step * layout.planes:
        raise InputError(
            f"The image's {len(message.data)} bytes in rows of {step} do not make {width}x{height} {message.encoding}."
        )
    if layout.channels == 2 and width % 2:
        raise InputError(f"An image in {message.encoding} must have an even width, not {width}.")
    if layout.planes == 1.5 and (width % 2 or height % 2):
        raise InputError(f"An image in {message.encoding} must have an even width and height, not {width}x{height}.")
    return int(step)


def _stored_encoding(message: Message, stated: str | None) -> str:
    """What OpenCV was handed. image_transport's format is "SOURCE; CODEC compressed [STORED]"."""
    source, _, codec = (part.strip() for part in message.format.lower().partition(";"))
    last_word = codec.rpartition("compressed")[2].strip()
    if "depth" in message.format.lower() or (_DEPTH.fullmatch(source) and not last_word.startswith(("bgr", "rgb"))):
        raise InputError(f"The format '{message.format}' is not supported. Compress a colour image.")
    if "compressed" in codec and last_word in _ENCODINGS:
        return last_word
    if stated and _OPENCV_TYPE.fullmatch(source):
        return stated.lower()
    # Mosaics and TIFF files are stored as they came.
    return source if source.startswith("bayer") or "tiff" in codec else "bgr8"


def _decompressed(message: Message, stored: str) -> np.ndarray:
    pixels = cv2.imdecode(message.data, cv2.IMREAD_ANYCOLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    if pixels is None:
        raise InputError("The compressed image is damaged.")
    if pixels.ndim == 3:
        return pixels if stored.startswith("rgb") else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    mosaic = _ENCODINGS[stored].conversion if stored.startswith("bayer") and stored in _ENCODINGS else None
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB if mosaic is None else mosaic)


def _compressed_size(message: Message) -> tuple[int, int]:
    data = message.data.tobytes()
    try:
        with Pillow.open(io.BytesIO(data), formats=("JPEG", "PNG", "TIFF")) as picture:  # reads the header only
            size, is_jpeg = picture.size, picture.format not in ("PNG", "TIFF")
    except (OSError, ValueError, Pillow.DecompressionBombError):
        raise InputError(
            f"The compressed image (format '{message.format}') is neither JPEG nor PNG nor TIFF."
        ) from None
    if is_jpeg and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):  # a decoder would fill the rest with grey
        raise InputError("The JPEG image is cut off.")
    return size
