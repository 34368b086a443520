"""Pictures, brought to a size that every provider accepts."""

import base64
import io

from PIL import Image, ImageOps, UnidentifiedImageError

from agent.errors import ThreadkeepError

_FORMATS = ("JPEG", "PNG", "GIF", "WEBP", "BMP")
_MAX_SIDE_PIXELS = 1_568
_MAX_PIXELS = 80_000_000


def as_data_url(data: bytes) -> str | None:
    """Convert a picture to a JPEG data URL: upright, scaled down, and on white if transparent.

    Return None if the data is no picture. Its metadata, the location included, is left behind.
    """
    try:
        with Image.open(io.BytesIO(data), formats=_FORMATS) as opened:
            if opened.width * opened.height > _MAX_PIXELS:
                raise Image.DecompressionBombError
            opened.draft("RGB", (_MAX_SIDE_PIXELS, _MAX_SIDE_PIXELS))
            picture = ImageOps.exif_transpose(opened).convert("RGBA")
    except Image.DecompressionBombError:
        raise ThreadkeepError(f"It has over {_MAX_PIXELS // 10**6} million pixels.") from None
    except UnidentifiedImageError:
        return None
    except (OSError, ValueError, SyntaxError) as error:
        raise ThreadkeepError("The picture is damaged.") from error
    picture.thumbnail((_MAX_SIDE_PIXELS, _MAX_SIDE_PIXELS))
    opaque = Image.new("RGB", picture.size, "white")
    opaque.paste(picture, mask=picture)
    saved = io.BytesIO()
    opaque.save(saved, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(saved.getvalue()).decode()}"
