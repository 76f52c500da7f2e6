"""The Inception network of 2015, in whose features papers report FID. Its layers are torch-fidelity's."""

import io
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from latentgen.runtime.device import Runtime

SIDE = 299
# The parts of a convolution and its batch norm: from the names in StyleGAN's file to torch-fidelity's.
_STYLEGAN_PARTS = {"weight": "conv.weight", "beta": "bn.bias", "mean": "bn.running_mean"}
_STYLEGAN_PARTS |= {"var": "bn.running_var"}


def published() -> dict[str, Tensor]:
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3

    return torch.hub.load_state_dict_from_url(URL_INCEPTION_V3, progress=False, weights_only=True)


def arithmetic(runtime: Runtime) -> torch.dtype:
    """FID is compared to two decimals, and bf16 has too few digits for that."""
    reduced = runtime.device.type == "cuda" and runtime.dtype != torch.float32
    return torch.float16 if reduced else torch.float32


def build(weights: dict[str, Tensor], runtime: Runtime) -> Callable[[Tensor], Tensor]:
    """Images (N, 3, H, W) in [0, 1] to features (N, 2048)."""
    model = reference_model(weights)
    for parent in list(model.modules()):
        for name, child in list(parent.named_children()):
            if hasattr(child, "bn"):
                folded = nn.utils.fuse_conv_bn_eval(child.conv, child.bn)
                setattr(parent, name, nn.Sequential(folded, nn.ReLU(inplace=True)))
    first = model.Conv2d_1a_3x3
    first.register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous(memory_format=torch.channels_last))
    model = runtime.place(model)
    dtype = arithmetic(runtime)

    def network(images: Tensor) -> Tensor:
        with torch.autocast(runtime.device.type, torch.float16, enabled=dtype == torch.float16):
            return model((images * 255).round().byte())[0]

    return network


def reference_model(weights: dict[str, Tensor]) -> Any:
    """torch-fidelity's own model, from its weights, pytorch-fid's or StyleGAN's."""
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    class Unloaded(FeatureExtractorInceptionV3):
        def load_state_dict(self, *_: object) -> None:
            """Its constructor would unpickle a file of weights, so it is given an empty one."""

    torch.save({}, nothing := io.BytesIO())
    nothing.seek(0)
    with torch.random.fork_rng(devices=[]):
        model = Unloaded("inception-v3-compat", ["2048"], nothing)
    del model.fc
    if any(name.endswith(".beta") for name in weights):
        weights = _from_stylegan(weights, model)
    nn.Module.load_state_dict(model, {name: t for name, t in weights.items() if not name.startswith("fc.")})
    return model


def _from_stylegan(weights: dict[str, Tensor], model: nn.Module) -> dict[str, Tensor]:
    """Its layers have other names, but come in the same order."""
    theirs = [name.removesuffix(".beta") for name in weights if name.endswith(".beta")]
    ours = [name for name, layer in model.named_modules() if hasattr(layer, "bn")]
    return model.state_dict() | {
        f"{own}.{own_part}": weights[f"{layer}.{part}"]
        for layer, own in zip(theirs, ours, strict=True)
        for part, own_part in _STYLEGAN_PARTS.items()
    }
