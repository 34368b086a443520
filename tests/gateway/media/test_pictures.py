"""Scaling pictures down."""

import base64
import io
from functools import partial

import pytest
from PIL import ExifTags, Image

from agent.bounded import child
from agent.bounded.runner import run_bounded
from agent.errors import ThreadkeepError
from gateway.media.decoding import decode_picture
from gateway.media.pictures import _read_webp_pixels, as_data_url


def convert(picture, form="PNG", **options):
    picture.save(saved := io.BytesIO(), form, **options)
    return Image.open(io.BytesIO(base64.b64decode(as_data_url(saved.getvalue()).split(",")[1])))


@pytest.mark.parametrize(
    ("mode", "form"),
    [*((mode, "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")), ("CMYK", "JPEG")],
)
def test_a_picture_is_scaled_down_with_no_seams_between_its_tiles(mode, form):
    picture = Image.new("RGB", (4_801, 601), "black")
    picture.paste("white", (0, 0, 1_000, 601))
    scaled = convert(picture.convert(mode), form).convert("L")
    assert scaled.width == 1_568 and scaled.height in (196, 197)
    assert scaled.crop((0, 0, 300, scaled.height)).getextrema()[0] > 245
    assert scaled.crop((350, 0, *scaled.size)).getextrema()[1] < 10


@pytest.mark.parametrize(("mode", "options"), [("RGBA", {}), ("P", {"transparency": 0})])
def test_what_is_transparent_becomes_white(mode, options):
    assert convert(Image.new(mode, (3_200, 20)), **options).convert("L").getextrema() == (255, 255)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP"])
def test_a_picture_is_turned_upright_and_loses_its_metadata(form):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    exif[ExifTags.Base.Artist] = "Ada"
    scaled = convert(Image.new("RGB", (40, 30)), form, exif=exif, comment="at home")
    assert scaled.size == (30, 40) and not scaled.getexif() and "comment" not in scaled.info


@pytest.mark.parametrize(("form", "options"), [("JPEG", {"progressive": True}), ("WEBP", {})])
def test_a_decoder_that_buffers_the_whole_picture_asks_for_the_memory(monkeypatch, form, options):
    picture = Image.new("RGB", (500, 500))
    monkeypatch.setattr(child, "_memory_limit", child._INTERPRETER_BYTES + 1_500_000)
    assert convert(picture, "JPEG").size == picture.size
    with pytest.raises(MemoryError):
        convert(picture, form, **options)


def test_too_many_pixels_are_refused():
    with pytest.raises(ThreadkeepError, match="80 million pixels"):
        convert(Image.new("1", (9_000, 9_000)))


def webp(size, mode="RGB", **options):
    Image.new(mode, size).save(saved := io.BytesIO(), "WEBP", method=0, **options)
    return saved.getvalue()


def decode_bounded(data):
    return run_bounded(partial(decode_picture, data), owner="a", seconds=60, cure="")


@pytest.mark.parametrize(("mode", "lossless"), [("RGB", False), ("RGB", True), ("RGBA", False)])
def test_the_size_is_read_from_each_kind_of_webp_header(mode, lossless):
    assert _read_webp_pixels(webp((9_001, 7), mode, lossless=lossless)) == 63_007


async def test_a_webp_picture_of_22_million_pixels_is_read():
    assert (await decode_bounded(webp((5_500, 4_000)))).startswith("data:image/jpeg")


async def test_a_webp_picture_that_no_process_can_open_is_too_large_and_not_damaged():
    data = bytearray(webp((16, 16)))
    data[26:30] = (8_000).to_bytes(2, "little") * 2
    with pytest.raises(ThreadkeepError, match="too much memory"):
        await decode_bounded(bytes(data))


async def test_a_picture_that_is_cut_off_is_damaged():
    with pytest.raises(ThreadkeepError, match=r"^The picture is damaged"):
        await decode_bounded(webp((160, 160))[:-20])
