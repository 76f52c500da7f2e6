import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import latentgen
from latentgen import InputError
from latentgen.progress import Advance
from latentgen.workdir.folder import Workdir
from latentgen.workdir.splits import SPLITS


@pytest.fixture
def encode(small):
    return lambda source="photos", **options: latentgen.encode(
        source, **{"steps": 3, "config": small, **options}
    )


def splits():
    return {split: set(Workdir(None).cache().selected(split)) for split in SPLITS}


def test_the_autoencoder_learns(encoded, clothes):
    mean_image_psnr = 10 * np.log10(255**2 / clothes.var(0).mean())
    assert latentgen.info().psnr > mean_image_psnr + 2
    assert Image.open(encoded / "reconstructions.png").size == (8 * 30 - 2, 8 * 30 - 2)


def test_only_new_or_edited_images_are_encoded_and_splits_stay(photos, encode, clothes):
    first, before = encode(), splits()
    weights = Workdir(None).autoencoder_file.read_bytes()
    assert (first.images, first.encoded, first.image_shape.channels) == (120, 120, 1)
    os.utime(photos / "000.png")
    (photos / "001.png").rename(photos / "renamed.png")
    assert encode().encoded == 0
    for index in range(120, 130):
        Image.fromarray(clothes[index]).save(photos / f"{index}.png")
    assert encode().encoded == 10
    assert all(before[split] <= keys for split, keys in splits().items())
    Image.fromarray(clothes[500]).save(photos / "002.png")
    assert (encode().encoded, encode().images) == (1, 130)
    assert Workdir(None).autoencoder_file.read_bytes() == weights


def test_unused_latents_stay_until_pruned(photos, encode):
    encode()
    assert sum(encode(limit=70).splits.values()) == 70
    assert encode().encoded == 0
    assert encode(limit=70, prune=True).pruned == 50
    assert encode().encoded == 50


def test_copies_are_left_out_and_mirror_images_share_a_split(photos, encode, clothes):
    for index in range(40):
        shutil.copy(photos / f"{index:03d}.png", photos / f"copy{index}.png")
        Image.fromarray(clothes[index]).save(photos / f"resaved{index}.jpg", quality=90)
    result = encode()
    assert (result.images, result.duplicates, sum(result.splits.values())) == (200, 80, 120)
    for index in range(120):
        Image.fromarray(clothes[index][:, ::-1]).save(photos / f"mirrored{index}.png")
    for split, count in encode().splits.items():
        assert 1.8 * result.splits[split] <= count <= 2 * result.splits[split]


def test_unreadable_images_are_named_or_refused(photos, encode):
    (photos / "cut.png").write_bytes((photos / "000.png").read_bytes()[:120])
    (photos / "text.jpg").write_text("not an image")
    (photos / "link.png").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"Cannot read photos.*--strict"):
        encode(strict=True)
    result = encode()
    assert [Path(skipped.path).name for skipped in result.skipped] == ["cut.png", "link.png", "text.jpg"]
    assert result.images == 120


def test_one_colour_image_makes_a_colour_set(photos, encode):
    encode()
    Image.new("RGB", (28, 28), "red").save(photos / "red.png")
    with pytest.raises(InputError, match="grey"):
        encode()
    assert encode(workdir="colour").image_shape.channels == 3


@pytest.mark.parametrize(
    "change", [{"source": "other.npy"}, {"size": 16}, {"autoencoder": "a/b"}, {"mirror": True}, {"steps": 4}]
)
def test_a_used_work_folder_refuses_other_settings(photos, encode, clothes, change):
    np.save("other.npy", clothes[200:300])
    encode()
    with pytest.raises(InputError, match=r"already holds.*-w"):
        encode(**change)


def test_the_source_and_the_work_folder_can_move(photos, encode):
    encode()
    photos.rename("moved")
    Path("latentgen-work").rename("elsewhere")
    assert encode("moved", workdir="elsewhere").encoded == 0


def test_a_parent_folder_is_another_source(photos, encode):
    encode()
    with pytest.raises(InputError, match="another source"):
        encode(".")


def test_an_autoencoder_from_a_small_trial_is_pointed_out(clothes, encode):
    np.save("set.npy", clothes[:500])
    encode("set.npy", limit=100)
    events = []
    encode("set.npy", progress=events.append)
    assert any("made for 100 images" in getattr(event, "text", "") for event in events)


def test_own_outputs_are_not_read_back(photos, encode, small):
    encode(".")
    latentgen.fit(steps=6, config=small)
    latentgen.sample(4)
    assert encode(".").images == 120
    Path("samples-sheet.png").unlink()
    assert encode(".").images == 120


def test_someone_elses_folder_is_not_taken_as_a_work_folder(photos, encode):
    with pytest.raises(InputError, match="not a work folder"):
        encode(workdir=photos)


def test_too_few_images_are_refused_and_more_can_follow(photos, encode):
    with pytest.raises(InputError, match="Too few"):
        encode(limit=10)
    assert encode(size=16).images == 120


def test_mirror_caches_both_views(photos, encode):
    encode(mirror=True, steps=30)
    latents = Workdir(None).cache().latents("train")
    assert latents.shape[1:] == (2, 16)
    assert not torch.allclose(latents[:, 0], latents[:, 1])


def test_interrupted_training_resumes_to_the_same_autoencoder(photos, encode):
    def interrupt(event):
        if isinstance(event, Advance) and event.unit == "steps" and event.count == 4:
            signal.raise_signal(signal.SIGINT)

    encode(steps=10, workdir="whole", device="cpu")
    with pytest.raises(KeyboardInterrupt):
        encode(steps=10, device="cpu", progress=interrupt)
    events = []
    encode(steps=10, device="cpu", progress=events.append)
    assert any("resuming at step 4" in getattr(event, "text", "") for event in events)
    assert Workdir(None).autoencoder_file.read_bytes() == Workdir("whole").autoencoder_file.read_bytes()


def test_imported_latents_are_stored_exactly():
    latents = np.random.default_rng(0).normal(size=(300, 3, 5)).astype(np.float32)
    np.save("z.npy", latents)
    assert latentgen.encode(latents="z.npy").latent_shape == (3, 5)
    stored = torch.cat([Workdir(None).cache().latents(split) for split in SPLITS]).flatten(1)
    assert sorted(stored.tolist()) == sorted(latents.reshape(300, -1).tolist())


def test_imported_latents_must_be_finite():
    np.save("z.npy", np.where(np.arange(100)[:, None] == 17, np.inf, np.ones((100, 4))))
    with pytest.raises(InputError, match="Row 17"):
        latentgen.encode(latents="z.npy")
    assert not Path("latentgen-work").exists()


def test_labels_come_from_folders_and_a_table_replaces_them_for_good(photos, encode):
    for file in sorted(photos.iterdir())[:118]:
        (folder := photos / ("odd" if int(file.stem) % 2 else "even")).mkdir(exist_ok=True)
        file.rename(folder / file.name)
    shutil.copy(photos / "odd" / "001.png", photos / "even" / "copy.png")
    result = encode()
    assert result.classes == {"even": 59, "odd": 58}
    assert {Path(entry.path).stem for entry in result.unlabelled} == {"118", "119", "001", "copy"}
    Path("labels.csv").write_text("".join(f"{index:03d}.png,{index // 100}\n" for index in range(120)))
    assert encode(labels="labels.csv").classes == {"0": 101, "1": 20}
    assert (encode().classes, encode().unlabelled) == ({"0": 101, "1": 20}, [])


def test_labels_come_from_arrays(clothes, encode):
    np.savez("set.npz", images=clothes[:90], labels=np.arange(90) % 2, class_names=["left", "right"])
    assert encode("set.npz").classes == {"left": 45, "right": 45}
    np.save("y.npy", np.eye(3)[np.arange(90) % 3])
    assert encode("set.npz", labels="y.npy").classes == {"0": 30, "1": 30, "2": 30}
    np.save("y.npy", np.arange(89))
    with pytest.raises(InputError, match="each of the 90"):
        encode("set.npz", labels="y.npy")


def test_interrupted_encoding_continues(photos, encode, monkeypatch):
    def interrupt(event):
        if isinstance(event, Advance) and event.task == "Encoding" and event.count > 64:
            raise KeyboardInterrupt

    monkeypatch.setattr("latentgen.api.encoding.ingest._BATCHES_IN_SHARD", 1)
    with pytest.raises(KeyboardInterrupt):
        encode(progress=interrupt)
    assert encode().encoded == 120 - 64


def test_aligned_subjects_get_a_vector_latent_and_others_a_grid(clothes):
    padded = np.pad(clothes[:200], ((0, 0), (2, 2), (2, 2)))
    shifts = np.random.default_rng(0).integers(32, size=(200, 2))
    np.save("aligned.npy", padded)
    np.save("loose.npy", [np.roll(image, shift, (0, 1)) for image, shift in zip(padded, shifts, strict=True)])
    assert len(latentgen.encode("aligned.npy", steps=1, workdir="a").latent_shape) == 1
    assert latentgen.encode("loose.npy", steps=1, workdir="b").latent_shape == (4, 8, 8)


def test_a_key_that_is_asked_for_twice_gets_its_latent_twice(encoded):
    cache = Workdir(encoded).cache()
    first, second = cache.selected("train")[:2]
    assert cache.gather([first, second, first]).equal(cache.gather([first, second])[[0, 1, 0]])
