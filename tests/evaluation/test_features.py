import pytest
import torch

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


def test_inception_features_are_torch_fidelitys(monkeypatch, clothes):
    """With random weights in place of the download."""
    module = pytest.importorskip("torch_fidelity.feature_extractor_inceptionv3")
    kind = module.FeatureExtractorInceptionV3
    monkeypatch.setattr(module, "load_state_dict_from_url", lambda *args, **options: {})
    monkeypatch.setattr(kind, "load_state_dict", lambda *args: None)
    pixels = torch.from_numpy(clothes[:2, None])
    with torch.random.fork_rng():
        expected = kind("inception-v3-compat", ["2048"]).eval()(pixels.expand(-1, 3, -1, -1))[0]
    found = Features("inception", ImageShape(1, 28, 28), Runtime.choose("cpu"))(pixels / 255)
    assert (found - expected).norm() < 1e-3 * expected.norm()
