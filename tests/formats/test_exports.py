import json
import sys

import numpy as np
import pytest
import torch

import latentgen
from tests.api.test_autoencoders import save_model


def check_onnx(tmp_path, root):
    runtime, path = pytest.importorskip("onnxruntime"), latentgen.export("sampler.onnx").path
    session, sampler = runtime.InferenceSession(path), latentgen.load("latentgen-work", precision="fp32")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(sampler.classes)
    for count in (1, 5):
        inputs = dict(
            zip((node.name for node in session.get_inputs()), sampler.draws().block(0, count), strict=False)
        )
        np.testing.assert_allclose(session.run(["images"], inputs)[0], sampler.sample(count), atol=1e-3)
    assert not any(str(folder).encode() in path.read_bytes() for folder in (tmp_path, root, sys.prefix))


def test_onnx_with_the_built_in_decoder_and_classes(conditional, tmp_path, root):
    check_onnx(tmp_path, root)
    latentgen.export("sampler.onnx")  # The same bytes count as written.


@pytest.mark.parametrize("kind", ["AutoencoderKL", "local"])
def test_onnx_with_other_decoders(kind, photos, small, tmp_path, root):
    spec = f"{root}/examples/own_autoencoder.py:load" if kind == "local" else save_model(kind)
    latentgen.encode(photos, autoencoder=spec, size=28)
    latentgen.fit(steps=3, config=small)
    check_onnx(tmp_path, root)


def test_half_precision_halves_the_file_and_keeps_the_images(trained):
    whole, half = latentgen.export(), latentgen.export("half.safetensors", half=True)
    assert half.bytes < 0.6 * whole.bytes
    images = [latentgen.load(file.path, precision="fp32").sample(8) for file in (whole, half)]
    torch.testing.assert_close(*images, atol=0.01, rtol=0)
