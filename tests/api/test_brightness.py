"""A set has one scale from stored values to brightness."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

import latentgen
from latentgen import InputError
from tests.pictures import identity, picture, pixels_used, write

SHADES = [picture(seed)[..., 0] / 255 for seed in range(40)]


def encode(source="set", **options):
    return latentgen.encode(source, autoencoder=identity(), precision="fp32", **options)


def save(images, dtype, kind="files", **options):
    if kind == "array":
        np.save("set.npy", np.stack(images).astype(dtype))
        return "set.npy"
    Path("set").mkdir(exist_ok=True)
    for index, image in enumerate(images, len(list(Path("set").iterdir()))):
        tifffile.imwrite(f"set/{index}.tif", image.astype(dtype), **options)
    return "set"


@pytest.mark.parametrize("kind", ["files", "array"])
@pytest.mark.parametrize(("dtype", "peaks"), [("u2", [250, 260, 16_000, 17_000]), ("f4", [15, 20, 31, 33])])
def test_images_keep_their_brightness_relative_to_each_other(kind, dtype, peaks):
    result = encode(save([shade / shade.max() * peaks[i % 4] for i, shade in enumerate(SHADES)], dtype, kind))
    assert list(result.levels.values()) == list(latentgen.info().levels.values()) == [[0, peaks[-1]]]
    found = np.sort(pixels_used().max((1, 2, 3)))
    np.testing.assert_allclose(found, np.repeat(peaks, 10) / peaks[-1] * 255, atol=0.6)


def spoiled(images, value, place):
    images = [image.copy() for image in images]
    for image in images[::2]:
        image[place] = value
    return images


@pytest.mark.parametrize("kind", ["files", "array"])
@pytest.mark.parametrize(
    ("images", "dtype"),
    [
        (spoiled(SHADES, -0.0001, (0, 0)), "f4"),
        ([30_000 + 800 * shade for shade in SHADES], "u2"),
        ([200 + 20 * shade for shade in SHADES], "f4"),
        ([3000 * shade - 1000 for shade in SHADES], "i2"),
        (spoiled([4095 * shade for shade in SHADES], 65_535, (0, 0)), "u2"),
        (spoiled([500 + 300 * shade for shade in SHADES], -9999, np.s_[:8]), "f4"),
        (spoiled(SHADES, -3.4e38, np.s_[:8]), "f4"),
        (spoiled(SHADES, np.nan, np.s_[:8]), "f4"),
    ],
)
def test_the_scale_survives_offsets_outliers_and_missing_data(images, dtype, kind):
    encode(save(images, dtype, kind))
    found, wanted = pixels_used()[:, 0, 8:], 255 * np.stack(SHADES)[:, 8:]
    np.testing.assert_allclose(np.sort(found.mean((1, 2))), np.sort(wanted.mean((1, 2))), atol=1.5)


def test_a_declared_no_data_value_is_black_and_sets_no_level():
    images = spoiled([1000 + 300 * shade for shade in SHADES], 1400, np.s_[:8])
    assert encode(save(images, "f4", extratags=[(42113, "s", 0, "1400")])).levels == {"float": [1000, 1300]}
    assert (pixels_used()[:, 0, :8].max((1, 2)) == 0).sum() == 20


def test_a_small_bright_subject_is_no_outlier():
    images = spoiled([0.05 * shade for shade in SHADES], 0.95, np.s_[:2, :2])
    assert encode(save(images, "f4")).levels == {"float": [0, 1]}


def test_levels_and_bands_apply_to_ordinary_files_too():
    write(
        {
            f"set/{seed}.png": np.dstack([picture(seed) // 17, np.full((32, 32), 255, "u1")])
            for seed in range(4)
        }
    )
    encode(levels="0,15")
    encode(bands="2", workdir="green")
    assert (pixels_used().max(), pixels_used("green").shape[1]) == (255, 1)


def test_one_wild_file_is_clipped_and_pointed_out():
    events = []
    result = encode(save([*SHADES, SHADES[0] * 1e6], "f4"), progress=events.append)
    assert result.levels == {"float": [0, 1]}
    assert any("1 of 41 float images" in getattr(event, "text", "") for event in events)


def test_the_levels_can_be_set_and_then_stay():
    save([1000 * shade for shade in SHADES[:20]], "u2")
    assert encode(levels="0,2000").levels == {"integer": [0, 2000]}
    save([100 * shade for shade in SHADES[20:]], "u2")
    assert encode().encoded == 20
    np.testing.assert_allclose(np.sort(pixels_used().max((1, 2, 3)))[[19, 39]], [12.75, 127.5], atol=0.6)
    with pytest.raises(InputError, match="other --levels"):
        encode(levels=(0, 1000))


def test_masks_of_0_and_1_are_black_and_white_and_distinct():
    write({f"set/{index}.png": (shade > 0.5).astype(np.uint8) for index, shade in enumerate(SHADES)})
    assert encode().duplicates == 0
    assert set(np.unique(pixels_used())) == {0, 255}


def test_eight_bit_images_keep_their_scale_unless_told():
    write({f"set/{index}.png": (shade * 20).astype(np.uint8) for index, shade in enumerate(SHADES)})
    events = []
    assert encode(progress=events.append).levels == {}
    assert any("--levels 0,20" in getattr(event, "text", "") for event in events)
    with pytest.raises(InputError, match="other --levels"):
        encode(levels="0,20")
    encode(levels="0,20", workdir="bright")
    assert (round(pixels_used().max()), pixels_used("bright").max()) == (20, 255)


@pytest.mark.parametrize("count", [2, 4])
def test_an_arrays_last_band_is_alpha_only_if_it_looks_so(count):
    bands = np.stack([np.dstack([picture(seed), picture(seed + 99)])[..., :count] for seed in range(8)])
    np.save("data.npy", bands)
    with pytest.raises(InputError, match=r"transparency or data.*--bands"):
        encode("data.npy")
    encode("data.npy", bands=range(1, count))
    assert pixels_used().mean() == pytest.approx(bands[..., :-1].mean(), abs=0.01)
    bands[..., -1], bands[:, :16, :, -1] = 255, 0
    np.save("sprites.npy", bands)
    encode("sprites.npy", workdir="sprites")
    assert pixels_used("sprites")[:, :, :16].min() == 255


@pytest.mark.parametrize(
    ("size", "wanted", "said"),
    [((808, 52), (124, 8), False), ((26, 404), (8, 124), False), ((900, 8), (256, 8), True)],
)
def test_strips_keep_their_aspect_ratio_or_say_what_is_lost(size, wanted, said, small):
    write({f"set/{seed}.png": picture(seed, size) for seed in range(60)})
    events = []
    result = latentgen.encode("set", steps=1, config=small, device="cpu", progress=events.append)
    assert result.image_shape.size == wanted
    assert any("cropping keeps" in getattr(event, "text", "") for event in events) == said
