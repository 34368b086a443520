"""Pictures, brought to a size that every provider accepts. This runs in a bounded process."""

import base64
import io
import itertools
import math

from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile

from agent.bounded.child import Damaged, require_memory
from agent.errors import ThreadkeepError

_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP")
_MAX_SIDE_PIXELS = 1_568
_MAX_PIXELS = 80_000_000
_TILE_SIDE_PIXELS = 512
_WEBP_BYTES_PER_PIXEL = 16  # Two canvases, a copy of the frame, and the picture.


def as_data_url(data: bytes) -> str | None:
    """Convert a picture to a JPEG data URL: upright, scaled down, and on white if transparent.

    Return None if the data is no picture. Its metadata, the location included, is left behind.
    """
    try:
        picture = _load_reduced(data)
    except Image.DecompressionBombError:
        raise ThreadkeepError(
            f"It has over {_MAX_PIXELS // 10**6} million pixels. Send a smaller copy."
        ) from None
    except UnidentifiedImageError:
        return None
    except (OSError, ValueError, SyntaxError) as error:
        raise Damaged("The picture is damaged. Send another copy.") from error
    picture.thumbnail((_MAX_SIDE_PIXELS, _MAX_SIDE_PIXELS))
    ImageOps.exif_transpose(picture, in_place=True)
    saved = io.BytesIO()
    picture.save(saved, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(saved.getvalue()).decode()}"


def _load_reduced(data: bytes) -> Image.Image:
    """The picture at under twice its final size, with its orientation as its only metadata."""
    if webp_pixels := _read_webp_pixels(data):  # Its decoder takes memory as soon as it is opened.
        _check_pixels(webp_pixels)
        require_memory(2 * len(data) + _WEBP_BYTES_PER_PIXEL * webp_pixels)
    with Image.open(io.BytesIO(data), formats=_FORMATS) as opened:
        pixels = opened.width * opened.height
        _check_pixels(pixels)
        opened.draft("RGB", (_MAX_SIDE_PIXELS, _MAX_SIDE_PIXELS))  # A JPEG shrinks as it loads.
        require_memory(len(data) + _pixel_bytes(opened) + _decoder_bytes(opened, pixels))
        reduced = _reduce_onto_white(opened)
        orientation = ExifTags.Base.Orientation
        reduced.getexif()[orientation] = opened.getexif().get(orientation, 1)
    return reduced


def _check_pixels(pixels: int) -> None:
    if pixels > _MAX_PIXELS:
        raise Image.DecompressionBombError


def _read_webp_pixels(data: bytes) -> int:
    """How many pixels a WebP picture's header states. Zero for anything else."""

    def side(start: int, bits: int, shift: int = 0) -> int:
        return (int.from_bytes(data[start : start + 4], "little") >> shift) % (1 << bits)

    match data[:4] + data[8:16]:
        case b"RIFFWEBPVP8 ":  # Lossy
            return side(26, 14) * side(28, 14)
        case b"RIFFWEBPVP8L":  # Lossless
            return (side(21, 14) + 1) * (side(21, 14, shift=14) + 1)
        case b"RIFFWEBPVP8X":  # Extended
            return (side(24, 24) + 1) * (side(27, 24) + 1)
    return 0


def _pixel_bytes(picture: Image.Image) -> int:
    """The memory that a picture takes once it is loaded."""
    return picture.width * picture.height * (1 if picture.mode in ("1", "L", "P") else 4)


def _decoder_bytes(picture: Image.Image, pixels: int) -> int:
    """The memory that a decoder needs besides, if it cannot work row by row."""
    if isinstance(picture, JpegImageFile) and picture.info.get("progressive"):
        samples = [across * down for _, across, down, _ in picture.layer]
        return 2 * pixels * sum(samples) // max(1, *samples)  # Every coefficient, at full size.
    return 0


def _reduce_onto_white(picture: Image.Image) -> Image.Image:
    """An opaque RGB copy, smaller by a whole factor.

    It is made tile by tile, because converting the whole would need as much memory again.
    """
    width, height = picture.size
    factor = max(1, max(width, height) // _MAX_SIDE_PIXELS)
    step = factor * math.ceil(_TILE_SIDE_PIXELS / factor)
    reduced = Image.new("RGB", (math.ceil(width / factor), math.ceil(height / factor)), "white")
    for top, left in itertools.product(range(0, height, step), range(0, width, step)):
        box = left, top, min(left + step, width), min(top + step, height)
        tile = picture.crop(box).convert("RGBA").reduce(factor)
        reduced.paste(tile, (left // factor, top // factor), mask=tile)
    return reduced
