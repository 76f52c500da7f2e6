import io
import struct
import zlib

import numpy as np
import pytest
from PIL import ExifTags, Image

from latentgen.images import decoding, pixels
from latentgen.images.pixels import ImageShape

RAMP = np.tile(np.linspace(0, 1, 16), (16, 1))


def through(image, file_format, shape=None, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    flat = decoding.flatten(decoding.open_image(file), 64)
    return pixels.fit(flat, shape or ImageShape(3, flat.height, flat.width)).astype(int)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_rotation_is_applied(file_format):
    upright = np.zeros((32, 16), np.uint8)
    upright[:16] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    found = through(Image.fromarray(np.rot90(upright)), file_format, exif=exif)
    assert np.abs(found[..., 0] - upright).mean() < 3


def test_transparent_pixels_are_white_not_their_hidden_colour():
    assert (through(Image.new("RGBA", (8, 8), (255, 0, 0, 0)), "PNG") == 255).all()
    assert (through(Image.new("P", (8, 8), 0), "GIF", transparency=0) == 255).all()


@pytest.mark.parametrize(
    ("values", "file_format"),
    [
        ((RAMP * 65535).astype(np.uint16), "PNG"),
        ((RAMP * 4095).astype(np.uint16), "TIFF"),
        (RAMP.astype(np.float32), "TIFF"),
        ((RAMP * 255).astype(np.float32), "TIFF"),
        ((RAMP * 2000 - 1000).astype(np.int32), "TIFF"),
    ],
)
def test_deep_images_keep_their_contrast(values, file_format):
    assert np.abs(through(Image.fromarray(values), file_format)[..., 0] - RAMP * 255).max() <= 1


def test_cmyk_keeps_its_colour():
    assert np.abs(through(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG") - [255, 0, 0]).max() <= 2


def test_resizing_crops_the_centre_and_antialiases():
    wide = np.zeros((64, 192), np.uint8)
    wide[:, 48:144:2] = 255
    assert np.abs(through(Image.fromarray(wide), "PNG", ImageShape(1, 8, 8)) - 127.5).max() < 6


def test_a_huge_image_is_refused_before_decoding(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_SOURCE_PIXELS", 63)
    with pytest.raises(ValueError, match="past the limit"):
        through(Image.new("L", (8, 8)), "PNG")


def raw_png(rows, width, depth, colour_type, extra=()):
    """Pillow cannot write these."""
    header = struct.pack(">IIBBBBB", width, len(rows), depth, colour_type, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    chunks = [b"IHDR" + header, *extra, b"IDAT" + data, b"IEND"]
    body = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return np.asarray(decoding.flatten(decoding.open_image(io.BytesIO(b"\x89PNG\r\n\x1a\n" + body)), 64), int)


@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_deep_colour_keeps_its_contrast(white):
    colours = np.stack([RAMP, RAMP.T, 1 - RAMP], 2)
    assert np.abs(raw_png((colours * white).astype(">u2"), 16, 16, 2) - colours * 255).max() <= 1


def test_a_transparent_level_of_few_greys_is_white():
    assert raw_png(np.array([[0x35]], np.uint8), 2, 4, 0, [b"tRNS\0\3"])[0, :, 0].tolist() == [255, 85]


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_the_surveyed_size_is_the_upright_one(file_format):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (32, 16)).save(file, file_format, exif=exif)
    assert decoding.upright_size(decoding.open_image(file)) == (16, 32)
