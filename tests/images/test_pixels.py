import io
import struct
import zlib

import numpy as np
import pytest
import tifffile
from imagecodecs import cms_profile
from PIL import ExifTags, Image, ImageCms
from PIL.PngImagePlugin import PngInfo

from latentgen.images import decoding, pixels
from latentgen.images.pixels import ImageShape

RAMP = np.tile(np.linspace(0, 1, 16), (16, 1))


def flat(data, bands=None, scale=None):
    return decoding.with_picture(io.BytesIO(data), bands, lambda picture: picture.flatten(64, scale))


def saved(image, file_format, **options):
    image.save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def through(image, file_format, shape=None, **options):
    found = flat(saved(image, file_format, **options))
    return pixels.fit(found, shape or ImageShape(3, found.height, found.width)).astype(int)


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
    return np.asarray(flat(b"\x89PNG\r\n\x1a\n" + body), int)


@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_deep_colour_keeps_its_contrast(white):
    colours = np.stack([RAMP, RAMP.T, 1 - RAMP], 2)
    assert np.abs(raw_png((colours * white).astype(">u2"), 16, 16, 2) - colours * 255).max() <= 1


def test_an_interlaced_deep_png_is_read():
    data = bytearray(saved(Image.fromarray(np.full((1, 1), 40_000, np.uint16)), "PNG"))
    data[28] = 1  # One pixel is the same interlaced.
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    assert flat(bytes(data), scale=(0, 65535)).getpixel((0, 0)) == 156


def test_a_transparent_level_of_few_greys_is_white():
    assert raw_png(np.array([[0x35]], np.uint8), 2, 4, 0, [b"tRNS\0\3"])[0, :, 0].tolist() == [255, 85]


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_the_surveyed_size_is_the_upright_one(file_format):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (32, 16)).save(file, file_format, exif=exif)
    assert decoding.with_picture(io.BytesIO(file.getvalue()), None, lambda picture: picture.upright_size) == (
        16,
        32,
    )


COLOURS = np.stack([RAMP, RAMP.T, 1 - RAMP, RAMP.T / 2], 2)


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("dtype", "white"), [("u1", 255), ("u2", 4095), (">u2", 65535), ("f4", 1), ("f8", 1)]
)
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(("bands", "photometric"), [(3, "rgb"), (4, "rgb"), (3, "minisblack")])
def test_tiffs_of_several_bands_keep_their_colours(dtype, white, planar, bands, photometric):
    values = (COLOURS[..., :bands] * white).astype(dtype)
    data = tiff(
        values.transpose(2, 0, 1) if planar else values,
        photometric=photometric,
        planarconfig="separate" if planar else "contig",
        extrasamples=[0] * (bands - (3 if photometric == "rgb" else 1)),
        compression="lzw",
    )
    assert np.abs(np.asarray(flat(data), int) - COLOURS[..., :3] * 255).max() <= 1


def test_bands_that_a_tiff_does_not_explain_are_asked_for():
    data = tiff((COLOURS * 4095).astype("u2"), photometric="minisblack", planarconfig="contig")
    with pytest.raises(ValueError, match=r"4 bands.*--bands"):
        flat(data)
    assert np.abs(np.asarray(flat(data, (3, 2, 1)), int) - COLOURS[..., 2::-1] * 255).max() <= 1


def test_a_deep_tiffs_alpha_turn_and_sense_are_obeyed():
    values = (COLOURS * 65535).astype("u2")
    values[..., 3] = 65535 * (RAMP > 0.5)
    found = np.asarray(flat(tiff(values, photometric="rgb", extrasamples=[2])), int)
    assert np.abs(found - np.where(RAMP[..., None] > 0.5, COLOURS[..., :3] * 255, 255)).max() <= 1
    turned = tiff(values[..., 0], photometric="miniswhite", extratags=[(274, "H", 1, 6)])
    assert np.abs(np.asarray(flat(turned), int) - np.rot90(255 - RAMP * 255, -1)).max() <= 1


def display_p3():
    """sRGB's profile, with Display P3's primaries in place of its own."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {
        b"r": (0.5151, 0.2412, -0.0011),
        b"g": (0.292, 0.6922, 0.0419),
        b"b": (0.1571, 0.0666, 0.7841),
    }
    for name, xyz in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(name + b"XYZ") + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(value * 65536) for value in xyz))
    return bytes(profile)


@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
@pytest.mark.parametrize("file_format", ["PNG", "TIFF", "WEBP"])
def test_a_colour_profile_is_applied(mode, file_format):
    found = through(
        Image.new(mode, (8, 8), (97, 196, 82)), file_format, icc_profile=display_p3(), lossless=True
    )
    assert np.abs(found - [40, 200, 60]).max() <= 4


@pytest.mark.parametrize("profile", [display_p3(), b"junk", cms_profile("gray", gamma=2.2)])
def test_a_profile_that_does_not_fit_is_left_aside(profile):
    red = Image.new("CMYK", (8, 8), (0, 255, 255, 0))
    assert np.abs(through(red, "JPEG", icc_profile=profile) - [255, 0, 0]).max() <= 2


def test_sound_pixels_survive_bad_or_large_metadata():
    image, notes = Image.fromarray((RAMP * 255).astype(np.uint8)), PngInfo()
    notes.add_text("workflow", "x" * (3 << 20), zip=True)
    (small := PngInfo()).add_text("note", "intact")
    jpeg = saved(image, "JPEG", quality=100)
    for data in (
        saved(image, "PNG", pnginfo=notes),
        saved(image, "PNG", icc_profile=bytes(3 << 20)),
        saved(image, "PNG", pnginfo=small).replace(b"intact", b"broken"),
        saved(image, "PNG", exif=b"not EXIF"),
        saved(image, "WEBP", exif=b"not EXIF", lossless=True),
        jpeg[:2] + b"\xff\xe0\0\x06JFIF" + jpeg[2:],
    ):
        assert np.abs(np.asarray(flat(data).convert("L"), int) - image).max() <= 2
    with pytest.raises(OSError, match="truncated"):
        flat(saved(Image.effect_noise((64, 64), 50), "PNG")[:2000])
