import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from latentgen.images import pixels
from latentgen.images.pixels import ImageShape

RAMP = np.tile(np.linspace(0, 1, 16), (16, 1))


def through(image, file_format, shape=None, **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    flat = pixels.flatten(Image.open(file), 64)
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
    monkeypatch.setattr(pixels, "MAX_SOURCE_PIXELS", 63)
    with pytest.raises(ValueError, match="past the limit"):
        through(Image.new("L", (8, 8)), "PNG")
