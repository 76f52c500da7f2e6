import gc
import os

os.environ.setdefault("GOMP_SPINCOUNT", "2000")
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")

import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image

import latentgen
from latentgen.autoencoders.downloads import bound_timeout
from latentgen.config import AutoencoderConfig, CFConfig, Config, ImageConfig, NetworkConfig

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

bound_timeout()
gc.set_threshold(20_000)  # As the command line does.

ROOT = Path(__file__).parents[1]
SMALL = Config(
    autoencoder=AutoencoderConfig(width=8, latent_size=16, batch=32, perceptual=0.0),
    network=NetworkConfig(width=32, blocks=2, local_width=16, batch=64),
    cf=CFConfig(queries=32),
    image=ImageConfig(view=False),
)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Every test starts in an empty folder, with the same random state."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("LATENTGEN_WORKDIR", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    torch.manual_seed(0)
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # A shell starts background jobs with it ignored.


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def small():
    return SMALL


@pytest.fixture(scope="session")
def clothes():
    return np.load(ROOT / "examples" / "fashion-mnist.npz")["images"]


@pytest.fixture
def photos(clothes):
    """A folder of 120 PNG files."""
    folder = Path("photos")
    folder.mkdir()
    for index, image in enumerate(clothes[:120]):
        Image.fromarray(image).save(folder / f"{index:03d}.png")
    return folder


@pytest.fixture(scope="session")
def _prepared(tmp_path_factory, clothes):
    folder = tmp_path_factory.mktemp("prepared")
    np.save(folder / "clothes.npy", clothes[:600])
    latentgen.encode(
        folder / "clothes.npy", workdir=folder / "encoded", steps=150, config=SMALL, device="cpu"
    )
    shutil.copytree(folder / "encoded", folder / "trained")
    latentgen.fit(workdir=folder / "trained", steps=90, config=SMALL, device="cpu")
    return folder


@pytest.fixture
def encoded(_prepared):
    """The default work folder, after `encode`."""
    return shutil.copytree(_prepared / "encoded", Path("latentgen-work"))


@pytest.fixture
def trained(_prepared):
    """The default work folder, after `fit`."""
    return shutil.copytree(_prepared / "trained", Path("latentgen-work"))


@pytest.fixture(scope="session")
def _with_classes(tmp_path_factory):
    """Four kinds of clothes, one with a name that must stay text."""
    folder, data = tmp_path_factory.mktemp("classes"), np.load(ROOT / "examples" / "fashion-mnist.npz")
    names = np.array(["", "trouser", "<b>pullover</b>", "", "", "", "", "sneaker", "bag", ""])[data["labels"]]
    rows = np.flatnonzero(names)[:1500]
    np.savez(folder / "clothes.npz", images=data["images"][rows], labels=names[rows])
    options = {"workdir": folder / "work", "config": SMALL, "device": "cpu"}
    latentgen.encode(folder / "clothes.npz", steps=200, **options)
    latentgen.fit(steps=600, conditional=True, **options)
    return folder / "work"


@pytest.fixture
def conditional(_with_classes):
    """The default work folder, after `fit --conditional`."""
    return shutil.copytree(_with_classes, Path("latentgen-work"))


@pytest.fixture(scope="session")
def download():
    def weights(repository):
        try:
            pytest.importorskip("huggingface_hub").hf_hub_download(repository, "model.safetensors")
        except OSError:
            pytest.skip(f"{repository} cannot be downloaded")
        return repository

    return weights
