"""Every file of a source is used or counted, and the labels that it carries are found."""

import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

import latentgen
from latentgen import InputError
from tests.pictures import identity, picture, write


def encode(source="set", **options):
    notices = []
    result = latentgen.encode(source, autoencoder=identity(), progress=notices.append, **options)
    return result, " ".join(getattr(event, "text", "") for event in notices)


def pictures(*names):
    write({f"set/{name}": picture(seed) for seed, name in enumerate(names)})


def mask(seed):
    return 255 * (picture(seed)[..., 0] > 128).astype(np.uint8)


def packed(kind):
    return "set" if kind == "folder" else shutil.make_archive("set", kind, "set")


@pytest.mark.parametrize("kind", ["folder", "zip", "gztar"])
def test_every_file_is_used_or_counted(kind):
    pictures("a.jpg", "b.jpg", "images/c.jpg", "no_mask/d.jpg", "mask/d.jpg", ".git/e.png")
    write({f"set/{name}.png": mask(seed) for seed, name in enumerate(["a-masklabel", "masks/c"])})
    first, second = (Image.fromarray(picture(seed)) for seed in (20, 21))
    first.save("set/stack.tif", save_all=True, append_images=[second])
    for name in ("a.txt", "LICENSE", "scan.dcm", "cut.png"):
        Path("set", name).write_text("text")
    result, said = encode(source := packed(kind))
    assert (result.images, result.first_frame_only) == (6, 1)
    assert sorted(Path(entry.path).name for entry in result.skipped) == ["cut.png", "scan.dcm"]
    assert result.ignored == {
        "masks of other images": 2,
        "hidden": 1,
        "of type .txt": 1,
        "with no file type": 1,
    }
    assert "first page" in said
    assert encode(source)[0].first_frame_only == 1
    with pytest.raises(InputError, match=r"does not read \.dcm"):
        encode(source, strict=True)


@pytest.mark.parametrize(
    ("photo", "other"),
    [
        ("test/crack/{}.png", "ground_truth/crack/{}_mask.png"),
        ("Training_Input/{}.jpg", "Training_GroundTruth/{}_segmentation.png"),
        ("segmentation/train/{}.png", "segmentation/train_labels/{}_L.png"),
        ("leftImg8bit/{}.png", "gtFine/{}_labelIds.png"),
        ("normal/{}.png", "with_mask/{}.png"),
    ],
)
def test_masks_are_known_by_name_and_content(photo, other):
    pictures(*map(photo.format, range(5)))
    write({f"set/{other.format(seed)}": mask(seed) for seed in range(5)})
    result, _ = encode()
    assert (result.images, result.ignored, result.classes) == (5, {"masks of other images": 5}, {})
    write({f"set/{other.format(seed)}": picture(seed + 9) for seed in range(5)})
    result, said = encode(workdir="photographs")
    assert (result.images, "named like masks" in said) == (10, not other.endswith(("{}.png", "_L.png")))


def test_a_damaged_shard_or_a_placeholder_is_named():
    pictures("a.png", "b.png")
    Path("shards").mkdir()
    Path("shards/cut.zip").write_bytes(Path(packed("zip")).read_bytes()[:-99])
    write({f"shards/figure{seed}.png": picture(seed) for seed in range(3)})
    with pytest.raises(InputError, match=r"cut\.zip is damaged"):
        encode("shards")
    for name in ("set/c.png", "set.parquet"):
        Path(name).write_text("version https://git-lfs.github.com/spec/v1")
    assert "LFS pointer" in encode()[0].skipped[0].reason
    with pytest.raises(InputError, match="LFS pointer"):
        encode("set.parquet")


def test_folders_are_classes_on_request_whatever_their_names():
    pictures("train/a.png", "test/a.png", "null/a.png")
    assert encode()[0].classes == {}
    assert encode(labels="folders")[0].classes == {"null": 1, "test": 1, "train": 1}


def test_a_table_that_is_not_for_labels_costs_no_others():
    pictures("train/cat/a.png", "train/dog/b.png", "test/c.png")
    Path("set/metadata.csv").write_text("class,count\ncat,1\ndog,1")
    assert encode()[0].classes == {"cat": 1, "dog": 1}
    Path("set/train/metadata.csv").write_text("file_name,label\ncat/a.png,x\ndog/b.png,y")
    Path("set/test/metadata.csv").write_text("file_name,label\nc.png,")
    assert encode()[0].classes == {"x": 1, "y": 1}


@pytest.mark.parametrize(
    ("labels", "names", "classes"),
    [([1, 2, 2], ["a", "b"], {"a": 1, "b": 2}), ([0, 0, 1], ["a", "a", "b"], {"0": 2, "1": 1})],
)
def test_an_arrays_class_names_are_never_off_by_one(labels, names, classes):
    np.savez("set.npz", X_train=[picture(seed) for seed in range(3)], Y_train=labels, class_names=names)
    assert encode("set.npz")[0].classes == classes


def test_links_in_a_tar_are_followed_or_named():
    pictures("store/a.bin.png", "store/b.png")
    Path("set/store/a.bin.png").rename("set/store/a")
    Path("set/soft.png").symlink_to("store/a")
    Path("set/z-hard.png").hardlink_to("set/store/b.png")
    Path("set/lost.png").symlink_to("nowhere.png")
    result, _ = encode(packed("tar"))
    assert (result.images, result.duplicates) == (3, 1)
    assert [(Path(entry.path).name, "link" in entry.reason) for entry in result.skipped] == [
        ("lost.png", True)
    ]


def test_a_folder_of_shards_is_one_source_with_its_cls_labels():
    pictures(*(f"{number}.jpg" for number in range(6)))
    Path("shards").mkdir()
    for shard in range(2):
        parquet.write_table(pa.table({"key": ["a"]}), f"shards/{shard}.parquet")
        with tarfile.open(f"shards/{shard:05d}.tar", "w") as tar:
            for place in range(3):
                Path("label").write_text(f"{shard * place}\n")
                tar.add(f"set/{3 * shard + place}.jpg", f"{place}.jpg")
                tar.add("label", f"{place}.cls")
    result, _ = encode("shards")
    assert (result.images, result.classes) == (6, {"0": 4, "1": 1, "2": 1})
    assert result.ignored == {"of type .cls": 6, "of type .parquet": 2}


FILES = ["00000/img00000000.png", "00000/img00000001.png", "00001/img00001000.png"]
PAIRS = list(zip(FILES, ["b", "a", "a"], strict=True))


@pytest.mark.parametrize("kind", ["folder", "zip"])
@pytest.mark.parametrize(
    ("name", "text", "classes"),
    [
        ("dataset.json", json.dumps({"labels": PAIRS}, indent=1), {"a": 2, "b": 1}),
        ("dataset.json", '{"labels": null}', {}),
        (
            "metadata.jsonl",
            "\n".join(json.dumps({"file_name": f, "label": c}) for f, c in PAIRS),
            {"a": 2, "b": 1},
        ),
        ("metadata.jsonl", "\n".join(json.dumps({"file_name": f, "text": c}) for f, c in PAIRS), {}),
        ("00000/metadata.csv", "file_name,label\nimg00000000.png,b\nimg00000001.png,a", {"a": 1, "b": 1}),
        ("00000/_classes.csv", "filename, a, b\nimg00000000.png, 0, 1\nimg00000001.png, 0, 1", {"b": 2}),
    ],
)
def test_labels_that_the_source_carries_are_used(kind, name, text, classes):
    pictures(*FILES)
    Path("set", name).write_text(text)
    result, said = encode(packed(kind))
    assert (result.classes, "labels" in said) == (classes, False)


def test_labels_that_nobody_asked_for_do_not_stop_encode():
    images = np.stack([picture(seed) for seed in range(9)])
    np.savez("set.npz", train_images=images[:6], val_images=images[6:], train_labels=np.ones((6, 14)))
    result, said = encode("set.npz")
    assert (result.images, result.classes, result.ignored) == (6, {}, {"in the file's other arrays": 3})
    assert "(6, 14)" in said
    with pytest.raises(InputError, match=r"\(6, 14\)"):
        encode("set.npz", label_column="train_labels")


@pytest.mark.parametrize(
    ("labels", "classes"), [([0, 1, -1], {"0": 1, "1": 1}), ([-1] * 3, {}), ([1, -1, 1], {"-1": 1, "1": 2})]
)
def test_parquets_minus_one_is_a_withheld_label(labels, classes):
    pictures(*FILES)
    parquet.write_table(
        pa.table({"image": [Path("set", name).read_bytes() for name in FILES], "label": labels}),
        "set.parquet",
    )
    assert encode("set.parquet")[0].classes == classes


@pytest.mark.parametrize(("encoding", "classes"), [("utf-8", {"кот": 1, "пёс": 1}), ("cp866", {})])
def test_unflagged_zip_names_are_read_as_utf_8_or_not_used(encoding, classes):
    pictures("0.png", "1.png")
    names = {
        name.encode(encoding): letter * len(name.encode(encoding))
        for name, letter in (("кот", "@"), ("пёс", "$"))
    }
    with zipfile.ZipFile("set.zip", "w") as archive:
        for number, stand_in in enumerate(names.values()):
            archive.write(f"set/{number}.png", f"{stand_in}/{number}.png")
    for name, stand_in in names.items():
        Path("set.zip").write_bytes(Path("set.zip").read_bytes().replace(stand_in.encode(), name))
    result, said = encode("set.zip")
    assert (result.images, result.classes, "UTF-8" in said) == (2, classes, not classes)


def test_our_own_samples_are_never_taken_in_beside_other_images(photos, trained):
    for kind in ("png", "jpg", "webp"):
        latentgen.sample(
            3, f"photos/{kind}", format=kind, animation=f"photos/{kind}.{'webp' if kind == 'webp' else 'gif'}"
        )
        Path(f"photos/{kind}/000000.{kind}").rename(f"photos/{kind}/best.{kind}")
    Path("photos/png/desktop.ini").touch()
    shutil.move("photos/jpg/000001.jpg", "photos/favourite.jpg")
    result, _ = encode(photos, workdir="second")
    assert (result.images, result.classes, result.ignored["written by latentgen"]) == (120, {}, 15)
    assert encode("photos/png", workdir="third")[0].images == 3


def test_too_few_examples_says_where_the_others_went():
    pictures(*(f"{number}.png" for number in range(20)))
    for number in range(20):
        shutil.copy(f"set/{number}.png", f"set/copy{number}.png")
        Path(f"set/{number}.heic").touch()
    with pytest.raises(InputError, match=r"Too few.*20 duplicates, 20 unreadable.*not an image"):
        latentgen.encode("set", steps=1)
    encode()
    with pytest.raises(InputError, match=r"Too few.*20 duplicates, 20 unreadable"):
        latentgen.fit()


MEASURE = """
import re, pathlib
from latentgen.images import reader, pixels, sources
reader.reading_threads = lambda: 8
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
images, before = reader.Reader(sources.open_source(pathlib.Path("set")), strict=True, progress=print), peak()
assert not images.all_grey(images.keys)
assert len(images.read(images.keys, pixels.ImageShape(3, 64, 64))[0]) == 4
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_huge_images_are_decoded_one_at_a_time():
    Path("set").mkdir()
    Image.new("RGBA", (9000, 9000), (200, 0, 0, 128)).save("huge.png", compress_level=1)
    for number in range(4):
        Path(f"set/{number}.png").write_bytes(Path("huge.png").read_bytes() + bytes(number))
    done = subprocess.run([sys.executable, "-c", MEASURE], capture_output=True, text=True, check=True)
    assert int(done.stdout.split()[-1]) < 1.3e9  # Each takes 0.65 GB.
