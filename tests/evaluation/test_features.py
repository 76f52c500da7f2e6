import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

from latentgen import InputError
from latentgen.autoencoders.weights import read_weights
from latentgen.evaluation import features
from latentgen.evaluation.features import Features
from latentgen.images.pixels import ImageShape
from latentgen.runtime.device import Runtime


def test_dinov2_features_are_those_of_the_published_model(download, clothes):
    model = pytest.importorskip("transformers").AutoModel.from_pretrained(download("facebook/dinov2-small"))
    images = torch.nn.functional.interpolate(torch.from_numpy(clothes[:2, None]) / 255, 224, mode="bilinear")
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = model((images - mean) / deviation).pooler_output
    found = Features("dinov2", ImageShape(1, 224, 224), Runtime.choose("cpu", "fp32"))(images)
    assert (found - expected).norm() < 1e-3 * expected.norm()


def test_dinov2_large_resizes_and_places_its_patches_as_dgm_eval_does(download, clothes, monkeypatch):
    """The small model stands in for the large one, and is given as a file."""
    model = pytest.importorskip("transformers").AutoModel.from_pretrained(download("facebook/dinov2-small"))
    save_file({name: t.clone() for name, t in features.dinov2.published("small").items()}, "copy.safetensors")
    stored = load_file("copy.safetensors")["embeddings.position_embeddings"]
    grid = nn.functional.interpolate(
        stored[:, 1:].mT.reshape(1, -1, 37, 37), scale_factor=16.1 / 37, mode="bicubic"
    )
    positions = torch.cat([stored[:, :1], grid.flatten(2).mT], 1)
    monkeypatch.setattr(model.embeddings, "interpolate_pos_encoding", lambda *_: positions)
    large = np.stack([Image.fromarray(each).resize((224, 224), Image.BICUBIC) for each in clothes[:2]])
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = model((torch.from_numpy(large[:, None]) / 255 - mean) / deviation).pooler_output
    monkeypatch.setitem(features._DINOV2_SIZES, "dinov2-large", "small")
    network = Features(
        "dinov2-large", ImageShape(1, 28, 28), Runtime.choose("cpu", "fp32"), Path("copy.safetensors")
    )
    assert (network(torch.from_numpy(clothes[:2, None]) / 255) - expected).norm() < 5e-3 * expected.norm()
    assert str(network) == "DINOv2 ViT-L/14 at 224 px, bicubic, float32"


def test_inception_features_from_a_file_are_torch_fidelitys(monkeypatch, clothes):
    """With random weights. `benchmarks.fid` does the same with the real ones."""
    module = pytest.importorskip("torch_fidelity.feature_extractor_inceptionv3")
    with monkeypatch.context() as patched:
        patched.setattr(module, "load_state_dict_from_url", lambda *args, **options: {})
        patched.setattr(module.FeatureExtractorInceptionV3, "load_state_dict", lambda *args: None)
        model = module.FeatureExtractorInceptionV3("inception-v3-compat", ["2048"]).eval()
    for name, tensor in model.state_dict().items():
        if name.endswith("conv.weight"):
            nn.init.kaiming_normal_(tensor)
        elif name.endswith(("bias", "running_mean")):
            tensor.normal_(std=0.1)
    torch.save(model.state_dict(), "inception.pth")
    pixels = torch.from_numpy(clothes[:2, None])
    expected = model(pixels.expand(-1, 3, -1, -1))[0]
    found = Features("inception", ImageShape(1, 28, 28), Runtime.choose("cpu"), Path("inception.pth"))(
        pixels / 255
    )
    assert (found - expected).norm() < 1e-3 * (expected[0] - expected[1]).norm()
    torch.save({"weight": torch.ones(3)}, "other.pth")
    with pytest.raises(InputError, match="does not hold the weights of --features inception"):
        Features("inception", ImageShape(1, 28, 28), Runtime.choose("cpu"), Path("other.pth"))(pixels / 255)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_torchscript_file_gives_its_tensors_and_runs_nothing():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4).bfloat16())
    model.register_buffer("mask", torch.ones(0, dtype=torch.bool))
    torch.jit.script(model).save("model.pt")
    torch.testing.assert_close(read_weights(Path("model.pt"), "--weights"), dict(model.state_dict()))
    with zipfile.ZipFile("hostile.pt", "w") as archive:
        archive.writestr("m/constants.pkl", b"")
        archive.writestr("m/data.pkl", b"cos\nmkdir\n(Vran\ntR.")
    with pytest.raises(InputError, match="holds no state dict"):
        read_weights(Path("hostile.pt"), "--weights")
    assert not Path("ran").exists()


def test_a_timeout_of_years_does_not_stop_a_download(download, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    download("facebook/dinov2-small")
    monkeypatch.setattr(hub.constants, "HF_HUB_ETAG_TIMEOUT", 10**10)
    getattr(hub, "close_session", lambda: None)()  # It is a new connection that overflows.
    assert "layernorm.weight" in features.dinov2.published("small")
