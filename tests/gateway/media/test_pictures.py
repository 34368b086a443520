"""Scaling pictures down, in this process."""

import base64
import io

import pytest
from PIL import ExifTags, Image

from agent.bounded import child
from agent.errors import ThreadkeepError
from gateway.media.pictures import as_data_url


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
