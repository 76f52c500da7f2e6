import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

from latentgen import InputError
from latentgen.images.pixels import ImageShape
from latentgen.images.reader import Reader
from latentgen.images.sources import open_source
from latentgen.progress import silent


def test_a_folder_lists_images_only_and_each_once():
    wanted = ["a.JPG", "b.jpeg", "é [1]/c d.png"]
    for name in [*wanted, ".hidden.png", ".git/x.png", "__MACOSX/a.jpg", "Thumbs.db", "a.txt"]:
        (path := Path("set", name)).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    Path("set/é [1]/loop").symlink_to(Path("set").resolve())
    assert open_source(Path("set")).names == wanted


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
    assert np.array_equal(open_source(Path("set.npz")).fetch(3).image, clothes[3])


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


def read_all(path):
    reader = Reader(open_source(Path(path)), strict=True, progress=silent)
    keys, pixels = reader.read(reader.keys, ImageShape(1, 28, 28))
    return dict(zip(keys, map(bytes, pixels), strict=True))


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_gives_what_its_folder_does(photos, kind):
    (photos / "__MACOSX").mkdir()
    (photos / "__MACOSX" / "000.png").write_text("a resource fork")
    (photos / "._001.png").write_text("another")
    archive = shutil.make_archive("set", kind, ".", photos)
    assert read_all(archive) == read_all(photos)
    assert sorted(open_source(Path(archive)).names)[0] == "photos/000.png"


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
@pytest.mark.parametrize("share", [0.3, 0.5])
def test_a_cut_archive_is_refused(photos, kind, share):
    archive = Path(shutil.make_archive("set", kind, photos))
    archive.write_bytes(archive.read_bytes()[: int(archive.stat().st_size * share) // 512 * 512])
    with pytest.raises(InputError, match="damaged"):
        open_source(archive)


def test_hub_parquet_gives_images_and_named_labels(photos):
    files = sorted(photos.iterdir())
    features = {"image": {"_type": "Image"}, "label": {"names": ["coat", "bag"], "_type": "ClassLabel"}}
    Path("repo/data").mkdir(parents=True)
    Image.new("L", (8, 8)).save("repo/preview.png")
    for name, part, labels in (("a", files[:70], [0, 1] * 35), ("b", files[70:], [-1] * 50)):
        table = pa.table({"image": [{"bytes": f.read_bytes(), "path": None} for f in part], "label": labels})
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
        parquet.write_table(table, f"repo/data/{name}.parquet", row_group_size=25)
    assert read_all("repo") == read_all(photos)
    assert open_source(Path("repo")).labels(None) == ["coat", "bag"] * 35 + [None] * 50
    assert len(read_all("repo/data/b.parquet")) == 50


def test_parquet_without_images_is_refused_unless_it_is_a_folders_notes(photos):
    parquet.write_table(pa.table({"text": ["a"]}), photos / "notes.parquet")
    assert len(open_source(photos)) == 120
    with pytest.raises(InputError, match="no column of images"):
        open_source(photos / "notes.parquet")


def test_heic_is_read(root):
    reader = Reader(open_source(root / "tests" / "images" / "heic"), strict=True, progress=silent)
    image = reader.read(reader.keys, ImageShape(3, *reader.typical_size(reader.keys)[::-1]))[1][0]
    assert np.abs(image[8, [4, 28]] - np.array([[255, 0, 0], [0, 0, 255]])).max() < 8


def test_unchanged_files_are_not_hashed_and_edited_ones_are(photos, monkeypatch):
    monkeypatch.setattr("latentgen.images.sources.contract._SETTLING_NANOSECONDS", 0)
    signed = Reader(open_source(photos), strict=True, progress=silent).signed
    stale = {bytes(signed[i : i + 16]): i.to_bytes(16) for i in range(0, len(signed), 32)}
    before = (file := photos / "007.png").stat()
    time.sleep(0.02)
    file.write_bytes(file.read_bytes()[::-1])
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    reader = Reader(open_source(photos), strict=True, progress=silent, known=stale)
    assert [reader.indices(key) for key in set(reader.keys) - set(stale.values())] == [[7]]
