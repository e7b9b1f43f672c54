"""sensor_msgs' Image and CompressedImage as RGB arrays, and back."""

from __future__ import annotations

import io

import cv2
import numpy as np
from PIL import Image as Pillow

from tt_policy_nodes.errors import InputError, choices
from tt_policy_nodes.messages.codec import Message, header, make, type_of

IMAGE = "sensor_msgs/msg/Image"
COMPRESSED_IMAGE = "sensor_msgs/msg/CompressedImage"

# Bytes in a pixel, and OpenCV's conversion. OpenCV names a Bayer pattern by its second row, ROS by its first.
_ENCODINGS: dict[str, tuple[int, int | None]] = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "mono8": (1, cv2.COLOR_GRAY2RGB),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "bayer_rggb8": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGB2RGB),
}


def image_size(message: Message) -> tuple[int, int]:
    """Width and height. Makes every check that needs no decoding, and raises InputError if one fails."""
    if type_of(message) == COMPRESSED_IMAGE:
        return _compressed_size(message)
    depth, _ = _encoding(message)
    width, height, step = message.width, message.height, message.step
    if not width or not height or step < width * depth or len(message.data) != height * step:
        raise InputError(
            f"The image's {len(message.data)} bytes in rows of {step} do not make {width}x{height} {message.encoding}."
        )
    if depth == 2 and width % 2:
        raise InputError(f"An image in {message.encoding} must have an even width, not {width}.")
    return width, height


def to_rgb(message: Message) -> np.ndarray:
    """uint8 `[height, width, 3]`, which may be a read-only view of the message."""
    width, height = image_size(message)
    if type_of(message) == COMPRESSED_IMAGE:
        pixels = cv2.imdecode(message.data, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        if pixels is None:
            raise InputError("The compressed image is damaged.")
        # image_transport says "rgb8; jpeg compressed bgr8": the last word is the order that OpenCV was handed.
        swapped = message.format.lower().split()[-2:] in (["compressed", "rgb8"], ["compressed", "rgba8"])
        return pixels if swapped else cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    depth, conversion = _encoding(message)
    pixels = message.data.reshape(height, message.step)[:, : width * depth].reshape(height, width, depth)
    return pixels if conversion is None else cv2.cvtColor(pixels, conversion)


def from_rgb(pixels: np.ndarray, time: int, frame_id: str = "") -> Message:
    height, width, _ = pixels.shape
    return make(
        IMAGE, header=header(time, frame_id), height=height, width=width, encoding="rgb8", step=3 * width, data=pixels
    )


def _encoding(message: Message) -> tuple[int, int | None]:
    if (known := _ENCODINGS.get(message.encoding.lower())) is None:
        raise InputError(f"The encoding '{message.encoding}' is not supported. {choices(message.encoding, _ENCODINGS)}")
    return known


def _compressed_size(message: Message) -> tuple[int, int]:
    source = message.format.partition(";")[0].strip().lower()
    if "depth" in message.format.lower() or source.startswith(("bayer", "yuv", "yuyv", "uyvy", "16", "32")):
        raise InputError(f"The format '{message.format}' is not supported. Compress a colour image.")
    data = message.data.tobytes()
    try:
        with Pillow.open(io.BytesIO(data), formats=("JPEG", "PNG")) as picture:  # reads the header only
            size, is_jpeg = picture.size, picture.format != "PNG"
    except (OSError, ValueError, Pillow.DecompressionBombError):
        raise InputError(f"The compressed image (format '{message.format}') is neither JPEG nor PNG.") from None
    if is_jpeg and data.rfind(b"\xff\xd9") < data.rfind(b"\xff\xda"):  # a decoder would fill the rest with grey
        raise InputError("The JPEG image is cut off.")
    return size
