"""The networks in whose features images are compared. Training uses none of them."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from latentgen.autoencoders.downloads import hub_trouble
from latentgen.autoencoders.timm import PREFIX, pretrained_model
from latentgen.config import DEFAULT_FEATURES
from latentgen.errors import LatentgenError, require
from latentgen.images.pixels import ImageShape, opaque
from latentgen.progress import first_line
from latentgen.runtime.device import Runtime

INCEPTION = "inception"
_DINO_REPOSITORY, _DINO_PATCH = "facebook/dinov2-small", 14
# From the names of the published weights to timm's.
_DINO_NAMES = {
    r"^embeddings\.": "",
    r"position_embeddings": "pos_embed",
    r"patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}
_BATCH_PIXELS = 1 << 19


@dataclass
class Features:
    """Images in [0, 1] of one `shape` to rows of features. The network loads when it is first needed.

    Small images are enlarged to half of the side that the network was trained at, and no further.
    """

    name: str
    shape: ImageShape
    runtime: Runtime

    def __post_init__(self) -> None:
        self.name = self.name.removeprefix(PREFIX)
        if self.name == INCEPTION:
            require("--features inception", "fid", "torch_fidelity")

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        network, side = self._network
        parts = (
            opaque(images.to(self.runtime.device))
            .expand(-1, 3, -1, -1)
            .split(max(1, _BATCH_PIXELS // side**2))
        )
        return torch.cat([network(part).float().cpu() for part in parts])

    @cached_property
    def _network(self) -> tuple[Callable[[Tensor], Tensor], int]:
        if self.name == INCEPTION:
            inception = self.runtime.place(_downloaded(_inception, "Inception"))
            return lambda images: inception((images * 255).round().byte())[0], 299
        if self.name == DEFAULT_FEATURES:
            side = _DINO_PATCH * round(self._side(224) / _DINO_PATCH)
            model = _downloaded(lambda: _dinov2(side), _DINO_REPOSITORY)
        else:
            model = pretrained_model(self.name, "--features")
            trained = model.pretrained_cfg["input_size"][-1]
            side = trained if model.pretrained_cfg.get("fixed_input_size") else self._side(trained)
        return for_images(model, side, self.runtime), side

    def _side(self, trained: int) -> int:
        return min(trained, max(trained // 2, *self.shape.size))


def for_images(model: Any, side: int, runtime: Runtime) -> Callable[[Tensor], Tensor]:
    """A timm model, behind the resizing and normalising that it needs."""
    model = runtime.place(model.eval())
    mean, deviation = (
        torch.tensor(model.pretrained_cfg[name], device=runtime.device).view(-1, 1, 1)
        for name in ("mean", "std")
    )

    def network(images: Tensor) -> Tensor:
        pixels = (functional.interpolate(images, side, mode="bilinear", antialias=True) - mean) / deviation
        with runtime.autocast():
            return model(pixels.contiguous(memory_format=torch.channels_last))

    return network


def _dinov2(side: int) -> Any:
    import timm
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    weights = {}
    for name, tensor in load_file(hf_hub_download(_DINO_REPOSITORY, "model.safetensors")).items():
        for published, own in _DINO_NAMES.items():
            name = re.sub(published, own, name)
        weights[name] = tensor
    for name in [name for name in weights if ".query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("query", "qkv")] = torch.cat(parts)
    del weights["mask_token"]
    grid = (side // _DINO_PATCH,) * 2
    weights["pos_embed"] = timm.layers.resample_abs_pos_embed(weights["pos_embed"], grid, antialias=False)
    with torch.device("meta"):
        model = timm.create_model(
            "vit_small_patch14_dinov2", img_size=side, num_classes=0, weight_init="skip"
        )
    model.load_state_dict(weights, assign=True)
    return model


def _inception() -> Any:
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    return FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], verbose=False).eval()


def _downloaded(load: Callable[[], Any], what: str) -> Any:
    try:
        return load()
    except Exception as error:  # Each HTTP library has its own.
        advice = hub_trouble(error) or f"Check the network. ({first_line(error)})"
        raise LatentgenError(f"Cannot download {what}, whose features the scores need. {advice}") from error
