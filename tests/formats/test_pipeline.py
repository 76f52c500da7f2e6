"""The diffusers export."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import latentgen
from latentgen import InputError
from latentgen.formats.pipeline import LatentgenPipeline
from tests.hub import serving

LOAD_EVERY_WAY = """
import diffusers, numpy, pytest, torch, latentgen
from latentgen.formats.pipeline import LatentgenPipeline

def load(source, **options):
    return diffusers.DiffusionPipeline.from_pretrained(source, trust_remote_code=True, **options)

load("me/model").save_pretrained("again")
pipelines = [load("me/model"), load("again"), load("earlier"), LatentgenPipeline.from_pretrained("me/model")]
pipelines.append(load("pipeline", torch_dtype=torch.bfloat16))
assert pipelines[-1].dtype == torch.bfloat16
made = [pipeline(2, seed=5, classes="bag", output_type="pt").images for pipeline in pipelines]
made += [latentgen.load(source).sample(2, 5, classes="bag") for source in ("me/model", "again", "earlier")]
numpy.save("made.npy", torch.stack(made))
with pytest.raises(latentgen.InputError, match="no file or folder me/other.*no such model"):
    latentgen.load("me/other")
"""


def write_as_first_released(folder):
    """The layout of 0.2.0."""
    latentgen.export(f"{folder}/model/sampler.safetensors")
    code = (
        "from latentgen.formats import pipeline\nclass LatentgenPipeline(pipeline.LatentgenPipeline): pass\n"
    )
    Path(folder, "pipeline.py").write_text(code)
    model = ["latentgen.formats.pipeline", "SamplerModel"]
    index = {"_class_name": ["pipeline", "LatentgenPipeline"], "model": model}
    Path(folder, "model_index.json").write_text(json.dumps(index))


def test_it_loads_from_the_hub_after_saving_and_in_the_earlier_layout(conditional, tmp_path):
    folder = latentgen.export(format="diffusers").path
    assert "sneaker" in (folder / "README.md").read_text()
    write_as_first_released("earlier")
    expected = latentgen.load(conditional).sample(2, 5, classes="bag")
    others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    with serving(folder) as address:
        environment = others | {"HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": address}
        subprocess.run([sys.executable, "-c", LOAD_EVERY_WAY], check=True, env=environment)
    assert np.abs(np.load("made.npy") - expected.numpy()).max() < 0.05


def test_it_is_called_like_any_other(conditional):
    pipeline = LatentgenPipeline.from_pretrained(latentgen.export(format="diffusers").path)

    def images(*seeds):
        generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        return pipeline(len(seeds), generator=generators, output_type="np").images

    three = images(1, 2, 3)
    np.testing.assert_allclose(three[[2, 0]], images(3, 1), atol=0.02)
    assert np.abs(three[0] - three[1]).max() > 0.2
    latents = pipeline(3, seed=4, output_type="latent").images
    assert torch.equal(latents, latentgen.load(conditional).latents(3, 4))
    assert pipeline.to(torch.bfloat16)(2).images[1].size == (28, 28)
    with pytest.raises(ValueError, match="2 generators"):
        pipeline(3, generator=[torch.Generator()] * 2)
    with pytest.raises(InputError, match="output_type"):
        pipeline(output_type="gif")


def test_overwriting_an_earlier_export_leaves_none_of_its_weights(trained):
    write_as_first_released("pipeline")
    latentgen.export(format="diffusers", overwrite=True)
    assert len(list(Path("pipeline").rglob("*.safetensors"))) == 1


def test_a_folder_in_the_way_is_left_whole(trained):
    Path("mine").mkdir()
    Path("mine/README.md").write_text("notes")
    with pytest.raises(InputError, match="--overwrite"):
        latentgen.export("mine", format="diffusers")
    assert [path.name for path in Path("mine").iterdir()] == ["README.md"]
