"""DINOv2's published weights, in timm's vision transformer."""

import re
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from latentgen.autoencoders.downloads import bound_timeout

PATCH = 14
# From the names of the published weights to timm's.
_NAMES = {
    r"^embeddings\.": "",
    r"position_embeddings": "pos_embed",
    r"patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"attention\.attention": "attn",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}
# The authors' own code, which dgm-eval runs, stretches the positions by this much of a patch too far.
AUTHORS_OFFSET = 0.1


def published(size: str) -> dict[str, Tensor]:
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    bound_timeout()
    return load_file(hf_hub_download(f"facebook/dinov2-{size}", "model.safetensors"))


def build(size: str, stored: dict[str, Tensor], side: int, offset: float) -> Any:
    """The model for images of this `side`. The weights are named as on the Hub, or as its authors do."""
    import timm

    weights = {}
    for name, tensor in stored.items():
        for theirs, own in _NAMES.items():
            name = re.sub(theirs, own, name)
        weights[name] = tensor.float()
    for name in [name for name in weights if ".query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("query", "qkv")] = torch.cat(parts)
    weights.pop("mask_token", None)
    weights["pos_embed"] = _resampled(weights["pos_embed"], side // PATCH + offset)
    with torch.device("meta"):
        model = timm.create_model(
            f"vit_{size}_patch14_dinov2", img_size=side, num_classes=0, weight_init="skip"
        )
    model.load_state_dict(weights, assign=True)
    return model


def _resampled(positions: Tensor, patches: float) -> Tensor:
    """The class token's position, then those of a square grid with this many `patches` a side."""
    stored = round((positions.shape[1] - 1) ** 0.5)
    grid = positions[:, 1:].unflatten(1, (stored, stored)).permute(0, 3, 1, 2)
    grid = functional.interpolate(grid, scale_factor=(patches + 1e-9) / stored, mode="bicubic")
    return torch.cat([positions[:, :1], grid.flatten(2).mT], 1)
