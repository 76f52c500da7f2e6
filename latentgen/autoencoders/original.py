"""Renaming the weights of a checkpoint from Latent Diffusion's own code, to fit diffusers' AutoencoderKL.

Every tensor keeps a name, so one that diffusers has no place for is noticed and never dropped.
"""

import re
from collections.abc import Mapping

from torch import Tensor

MARKER = "decoder.mid.block_1.conv1.weight"
_RENAMES = {
    r"^(?:en|de)coder\.((?:post_)?quant_conv)": r"\1",  # As in FLUX.2.
    r"\.mid\.attn_1": ".mid_block.attentions.0",
    r"\.mid\.block_1": ".mid_block.resnets.0",
    r"\.mid\.block_2": ".mid_block.resnets.1",
    r"\.(down|up)\.(\d+)": r".\1_blocks.\2",
    r"\.block\.": ".resnets.",
    r"\.attn\.": ".attentions.",
    r"\.(down|up)sample\.": r".\1samplers.0.",
    r"\.nin_shortcut": ".conv_shortcut",
    r"\.norm_out": ".conv_norm_out",
    r"(attentions\.\d+)\.norm": r"\1.group_norm",
    r"(attentions\.\d+)\.([qkv])\.": r"\1.to_\2.",
    r"(attentions\.\d+)\.proj_out": r"\1.to_out.0",
}


def renamed(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    # The original numbers its decoder's levels from the finest, and diffusers from the coarsest.
    last = max(numbers(weights, r"decoder\.up\.(\d+)\."), default=0)
    found = {}
    for name, tensor in weights.items():
        name = re.sub(r"(?<=^decoder\.up\.)\d+", lambda level: str(last - int(level[0])), name)
        for old, new in _RENAMES.items():
            name = re.sub(old, new, name)
        found[name] = tensor.flatten(1) if ".attentions." in name and tensor.ndim > 2 else tensor
    return found


def numbers(weights: Mapping[str, Tensor], pattern: str) -> set[int]:
    return {int(found[1]) for name in weights if (found := re.match(pattern, name))}
