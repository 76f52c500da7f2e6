from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from latentgen import InputError
from latentgen.images.reader import Reader
from latentgen.images.sources import open_source
from latentgen.progress import silent


def test_a_folder_lists_images_only_and_each_once():
    wanted = ["a.JPG", "b.jpeg", "é [1]/c d.png"]
    for name in [*wanted, ".hidden.png", ".git/x.png", "__MACOSX/a.jpg", "Thumbs.db", "a.txt"]:
        (path := Path("set", name)).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    Path("set/é [1]/loop").symlink_to(Path("set").resolve())
    assert open_source(Path("set")).paths == [Path("set", name) for name in wanted]


@pytest.mark.parametrize(
    "convert",
    [
        lambda x: x,
        lambda x: x.astype(np.int64),
        lambda x: x.astype(np.float32),
        lambda x: x / 255,
        lambda x: x / 127.5 - 1,
        lambda x: x.astype(np.uint16) * 257,
        lambda x: x[:, None],
        lambda x: x[..., None],
        np.asfortranarray,
    ],
)
def test_arrays_give_the_same_pixels_however_they_are_stored(clothes, convert):
    np.savez("set.npz", pictures=convert(clothes[:5]), labels=np.arange(5))
    assert np.array_equal(open_source(Path("set.npz")).open(3), clothes[3])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.zeros((3, 8, 8)), "b": np.zeros((3, 8, 8))}, "holds a, b"),
        ({"images": np.zeros((3, 784))}, "at least 3 axes"),
        ({"images": np.zeros((3, 9, 9, 9))}, "--latents"),
        ({"images": np.full((3, 8, 8), np.nan)}, "NaN"),
        ({"images": np.linspace(-3, 3, 192).reshape(3, 8, 8)}, "black and white are unknown"),
        ({"images": np.array([{}], object)}, "plain NumPy arrays"),
    ],
)
def test_unclear_arrays_are_refused_with_the_cause(arrays, message):
    np.savez("set.npz", **arrays)
    with pytest.raises(InputError, match=message):
        open_source(Path("set.npz"))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [([(40, 60), (80, 120), (60, 90)], (60, 90)), ([(40, 60), (90, 60), (50, 50)], (50, 50))],
)
def test_typical_size_keeps_only_a_shared_aspect_ratio(sizes, expected):
    for index, size in enumerate(sizes):
        Image.new("L", size).save(f"{index}.png")
    reader = Reader(open_source(Path()), strict=True, progress=silent)
    assert reader.typical_size(reader.keys) == expected
