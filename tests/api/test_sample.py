import getpass
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import latentgen
from latentgen import InputError, storage


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_the_folder_holds_samples_only_and_matches_the_tensor(trained):
    result = latentgen.sample(5, seed=3)
    assert sorted(contents("samples")) == [f"00000{index}.png" for index in range(5)]
    assert result.sheet == Path("samples-sheet.png")
    tensor, image = latentgen.load(trained).sample(5, seed=3), Image.open("samples/000004.png")
    assert np.array_equal(image, (tensor[4, 0] * 255).round())
    assert (image.info["latentgen-seed"], image.info["latentgen-index"]) == ("3", "4")


def test_an_image_depends_on_its_seed_and_index_alone(trained):
    sampler = latentgen.load(trained)
    assert torch.equal(sampler.sample(150)[:70], sampler.sample(70))
    assert torch.equal(sampler.sample(150)[:1], sampler.sample(1))
    assert len(torch.cat([sampler.latents(100, seed) for seed in (0, 1, -1)]).unique(dim=0)) == 300


def test_files_are_replaced_only_on_request(trained):
    latentgen.sample(3)
    latentgen.sample(6)
    before = contents("samples")
    with pytest.raises(InputError, match="--overwrite"):
        latentgen.sample(9, seed=1)
    assert contents("samples") == before
    latentgen.sample(6, seed=1, overwrite=True)
    assert contents("samples")["000000.png"] != before["000000.png"]


def test_a_users_own_file_is_not_taken_for_a_sheet(trained):
    Image.new("L", (4, 4)).save("samples-sheet.png")
    with pytest.raises(InputError, match=r"samples-sheet\.png exists"):
        latentgen.sample(1)


@pytest.mark.parametrize("file_format", ["jpg", "webp", "npy"])
def test_other_formats_hold_the_same_picture(trained, file_format):
    latentgen.sample(1, format=file_format)
    path = f"samples/000000.{file_format}"
    found = np.load(path)[..., 0] if file_format == "npy" else np.asarray(Image.open(path).convert("L"))
    assert np.abs(found - 255 * latentgen.load(trained).sample(1)[0, 0].numpy()).mean() < 3


def test_export_is_repeatable_private_and_readable(trained, tmp_path):
    mask = os.umask(0o022)
    try:
        data = latentgen.export().path.read_bytes()
    finally:
        os.umask(mask)
    assert Path("sampler.safetensors").stat().st_mode & 0o777 == 0o644
    shutil.move(trained, "moved")
    assert latentgen.export(workdir="moved").bytes == len(data)
    header = data[8 : 8 + int.from_bytes(data[:8], "little")].decode()
    for private in (tmp_path.parent.name, "clothes", "encoder", "to_latent", f"/{getpass.getuser()}"):
        assert private not in header


def test_bad_sampler_files_get_a_clear_error(trained):
    path = latentgen.export().path
    header, tensors = storage.read_tensors(path, "sampler")
    Path("cut").write_bytes(path.read_bytes()[:-100])
    safetensors.torch.save_file({"w": torch.zeros(1)}, "foreign")
    safetensors.torch.save_file(
        {"w": torch.zeros(1)}, "newer", {"latentgen": json.dumps({"kind": "sampler", "format": 99})}
    )
    storage.write_tensors(
        Path("absurd"), "sampler", {**header, "generator": {**header["generator"], "width": 10**8}}, tensors
    )
    messages = {
        "cut": "damaged",
        "foreign": "not a latentgen sampler",
        "newer": "Upgrade",
        "absurd": "do not match",
        "absent": "no file",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=message):
            latentgen.load(name)


def test_truncation_narrows_and_a_path_keeps_the_spread(trained):
    sampler = latentgen.load(trained)
    assert sampler.latents(500, truncation=0.5).std(0).mean() < 0.8 * sampler.latents(500).std(0).mean()
    noise = sampler.draws(frames=4).block(0, 4000)[0]
    assert noise[2::4].std() == pytest.approx(1, abs=0.03)
    assert np.array_equal(noise[4], sampler.draws().block(1, 1)[0][0])
    latentgen.sample(4, truncation=0.5)
    with pytest.raises(InputError, match="--overwrite"):
        latentgen.sample(4)
