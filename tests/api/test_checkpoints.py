"""A pretrained autoencoder is loaded whole or refused, and a failed download names its cause."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import diffusers
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

from latentgen import InputError
from latentgen.autoencoders import hub, local
from latentgen.autoencoders.weights import read_weights
from tests.api.test_autoencoders import TWO_BLOCKS, original_name, save_model

SIZES = {**TWO_BLOCKS, "block_out_channels": (32, 64), "norm_num_groups": 32}


def original_weights(model):
    names = {"attentions": "attn", "conv_shortcut": "nin_shortcut"}
    weights = {}
    for name, tensor in model.state_dict().items():
        name = ".".join(names.get(part, part) for part in original_name(name).split(".")[1:])
        weights[name] = tensor[..., None, None] if tensor.ndim == 2 else tensor
    return weights


def fetched(weights):
    save_file(weights, "ae.safetensors")
    return hub.fetch("ae.safetensors", None, None, None)


@torch.no_grad()
def test_quant_convs_inside_the_halves_are_used():
    model, images = diffusers.AutoencoderKL(**SIZES), torch.randn(1, 3, 8, 8)
    homes = {"quant_conv": "encoder.", "post_quant_conv": "decoder."}
    weights = {homes.get(name.split(".")[0], "") + name: t for name, t in original_weights(model).items()}
    loaded = fetched(weights | {"bn.running_mean": torch.zeros(4)})
    torch.testing.assert_close(loaded(images).sample, model(images).sample)


@torch.no_grad()
def test_attention_inside_the_levels_is_used_as_the_original_code_does():
    kinds = {"down_block_types": ("DownEncoderBlock2D", "AttnDownEncoderBlock2D")}
    model = diffusers.AutoencoderKL(
        **SIZES | kinds | {"up_block_types": ("AttnUpDecoderBlock2D", "UpDecoderBlock2D")}
    )
    loaded, images = fetched(weights := original_weights(model)), torch.randn(1, 3, 8, 8)
    torch.testing.assert_close(loaded(images).sample, model(images).sample)

    def layer(name):
        return [weights[f"encoder.down.1.attn.0.{name}.{part}"] for part in ("weight", "bias")]

    x = 3 * torch.randn(1, 64, 4, 4)
    q, k, v = (
        functional.conv2d(functional.group_norm(x, 32, *layer("norm"), 1e-6), *layer(n)).flatten(2)
        for n in "qkv"
    )
    mixed = (v @ (q.mT @ k / 8).softmax(2).mT).view(x.shape)
    found = loaded.encoder.down_blocks[1].attentions[0](x)
    torch.testing.assert_close(found, x + functional.conv2d(mixed, *layer("proj_out")), atol=1e-5, rtol=1e-5)


def test_a_layer_with_no_place_is_refused():
    extra = {"decoder.film.weight": torch.ones(1), "loss.discriminator.weight": torch.ones(1)}
    message = r"1 (weights|tensors) .* such as decoder\.film"
    with pytest.raises(InputError, match=message):
        fetched(original_weights(model := diffusers.AutoencoderKL(**SIZES)) | extra)
    with pytest.raises(InputError, match=message):
        local.load_weights(model, model.state_dict() | extra, Path("own.pt"))
    file = f"{save_model('AutoencoderKL')}/diffusion_pytorch_model.safetensors"
    save_file({name: t.clone() for name, t in load_file(file).items()} | extra, file)
    with pytest.raises(InputError, match=message):
        hub.fetch("model", None, None, None)


class Callback:
    def __reduce__(self):
        return exec, ("open('ran', 'w')",)


class AttributeDict(dict):
    pass


def test_a_trainers_checkpoint_gives_its_weights_and_runs_nothing():
    extras = {"callbacks": {Callback: Callback()}, "settings": AttributeDict(rate=np.float64(0.1))}
    torch.save({"state_dict": {"weight": torch.ones(2)}, **extras}, "last.ckpt")
    assert read_weights(Path("last.ckpt"), "--weights")["weight"].tolist() == [1, 1]
    assert not Path("ran").exists()


class Hub(BaseHTTPRequestHandler):
    """Answers as the Hub does for the model that the path names."""

    def do_GET(self):
        status, code = {"gated": (401, "GatedRepo"), "busy": (429, ""), "absent": (401, "RepoNotFound")}.get(
            self.path.removeprefix("/api/models").split("/")[2], (404, "")
        )
        self.send_response(status)
        for header, value in {"X-Error-Code": code, "Retry-After": "0", "Content-Length": "0"}.items():
            self.send_header(header, value)
        self.end_headers()

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


ASK = """
import time, sys
from huggingface_hub import constants
from latentgen import InputError
from latentgen.autoencoders import hub, timm
time.sleep = lambda seconds: None
for name in map(str.strip, sys.stdin):
    constants.HF_HUB_OFFLINE = name == "offline"
    for prefix, load, rest in (("", hub.fetch, [None] * 3), ("hf-hub:", timm.pretrained_model, ["-"])):
        try:
            print(load(f"{prefix}a/{name}", *rest), flush=True)
        except InputError as error:
            print(error, flush=True)
"""


def test_a_failed_download_names_its_cause():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    local_hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1"}
    environment = (
        os.environ | local_hub | {"HF_HOME": "empty", "HF_HUB_CACHE": "empty", "HF_HUB_OFFLINE": "0"}
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with server, subprocess.Popen([sys.executable, "-c", ASK], env=environment, **pipes) as process:

        def check(name, cause):
            print(name, file=process.stdin, flush=True)
            for _ in range(2):
                assert cause in process.stdout.readline()

        check("gated", "It is gated")
        check("busy", "rate-limiting")
        check("absent", "no such model")
        server.shutdown()
        server.server_close()
        check("any", "cannot be reached")
        check("offline", "HF_HUB_OFFLINE")
