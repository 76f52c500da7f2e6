"""Loading a diffusers autoencoder from a Hub id, a folder, a pipeline or a single checkpoint."""

import json
import re
from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Any

from torch import Tensor

from latentgen.autoencoders import original
from latentgen.autoencoders.downloads import bound_timeout, hub_trouble, is_refusal
from latentgen.autoencoders.pretrained import model_class
from latentgen.autoencoders.weights import read_weights
from latentgen.errors import InputError, LatentgenError
from latentgen.progress import first_line
from latentgen.storage import Header

_PREFIXES = ("first_stage_model.", "vae.", "")
_HALVES = re.compile(r"(encoder|decoder|quant_conv|post_quant_conv|quantize)\.")
# The names that diffusers once gave to attention weights, which published files still have.
_ATTENTION = {"query": "to_q", "key": "to_k", "value": "to_v", "proj_attn": "to_out.0"}


def fetch(spec: str, revision: str | None, subfolder: str | None, variant: str | None) -> Any:
    """Load the diffusers autoencoder that `spec` names, frozen.

    Without a `subfolder`, a pipeline's `vae` is tried too, and without a `variant`, `fp16`.
    """
    bound_timeout()
    if spec.endswith(".py"):
        raise InputError(
            f"--autoencoder {spec} names no function. Add the one that builds the model, as in {spec}:load."
        )
    if Path(spec).is_file():
        return _from_checkpoint(Path(spec)).eval().requires_grad_(False)
    if not Path(spec).is_dir() and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", spec):
        raise InputError(
            f"--autoencoder {spec} does not exist. Give `builtin`, a Hub id such as "
            "stabilityai/sd-vae-ft-mse, a folder or checkpoint, timm:NAME, or FILE.py:FUNCTION."
        )
    from diffusers import AutoencoderKL

    failures: list[Exception] = []
    for folder, kind in product(
        [subfolder] if subfolder else [None, "vae"], [variant] if variant else [None, "fp16"]
    ):
        try:
            config = AutoencoderKL.load_config(spec, subfolder=folder, revision=revision)
            model, report = model_class(config.get("_class_name")).from_pretrained(
                spec, subfolder=folder, revision=revision, variant=kind, output_loading_info=True
            )
        except InputError:
            raise
        except Exception as error:  # Each HTTP library has its own.
            failures.append(error)
            if is_refusal(error):
                break
            continue
        _check_whole(spec, report["missing_keys"], report["unexpected_keys"])
        return model.float().eval().requires_grad_(False)
    # Failing to find the weights says more than failing to find a configuration in the other place.
    cause = min(failures, key=lambda error: "config.json" in str(error))
    advice = next(filter(None, map(hub_trouble, failures)), f"Check its files. ({first_line(cause)})")
    raise InputError(f"Cannot load --autoencoder {spec}. {advice}")


def _from_checkpoint(path: Path) -> Any:
    """Load a model from one file, as a `config.json` beside it or else its tensors' shapes describe it."""
    weights = read_weights(path, "--autoencoder")
    prefix = next(
        start for start in _PREFIXES if not start or any(name.startswith(start) for name in weights)
    )
    weights = {
        name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)
    }
    if any(".op_list." in name for name in weights):
        return _original_dc(path, weights)
    if unconverted := original.MARKER in weights:
        weights = original.renamed(weights)
    weights = {
        re.sub(
            rf"(?<=attentions\.0\.)({'|'.join(_ATTENTION)})\b", lambda old: _ATTENTION[old[1]], name
        ): tensor
        for name, tensor in weights.items()
    }
    try:
        beside = path.with_name("config.json")
        config = (
            json.loads(beside.read_bytes()) if beside.is_file() and not unconverted else _kl_config(weights)
        )
        model = model_class(config.get("_class_name")).from_config(config)
        _check_whole(str(path), *model.load_state_dict(weights, strict=False))
    except (KeyError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot tell which autoencoder {path} holds. Put its diffusers config.json beside it, or, for a "
            f"model of your own, give --autoencoder FILE.py:FUNCTION --weights {path}."
        ) from error
    return model


def _kl_config(weights: Mapping[str, Tensor]) -> Header:
    """Work out an AutoencoderKL's configuration from its weights.

    They do not show the activation or the number of groups, but every published one has the defaults.
    """
    if any(name.startswith("quantize.") for name in weights):
        raise ValueError("a quantised model")
    levels = sorted(original.numbers(weights, r"encoder\.down_blocks\.(\d+)\."))

    def attends(half: str, level: int) -> str:
        return "Attn" * (f"{half}_blocks.{level}.attentions.0.to_q.weight" in weights)

    return {
        "_class_name": "AutoencoderKL",
        "in_channels": weights["encoder.conv_in.weight"].shape[1],
        "out_channels": len(weights["decoder.conv_out.weight"]),
        "latent_channels": weights["decoder.conv_in.weight"].shape[1],
        "block_out_channels": [len(weights[f"encoder.down_blocks.{i}.resnets.0.conv1.bias"]) for i in levels],
        "down_block_types": [f"{attends('encoder.down', i)}DownEncoderBlock2D" for i in levels],
        "up_block_types": [f"{attends('decoder.up', i)}UpDecoderBlock2D" for i in levels],
        "layers_per_block": len(original.numbers(weights, r"encoder\.down_blocks\.0\.resnets\.(\d+)\.")),
        "use_quant_conv": "quant_conv.weight" in weights,
        "use_post_quant_conv": "post_quant_conv.weight" in weights,
        "mid_block_add_attention": "encoder.mid_block.attentions.0.to_q.weight" in weights,
    }


def _original_dc(path: Path, weights: Mapping[str, Tensor]) -> Any:
    try:
        model = model_class("AutoencoderDC").from_single_file(dict(weights))
    except OSError as error:
        advice = hub_trouble(error) or first_line(error)
        raise LatentgenError(f"Cannot download the configuration for {path}. {advice}") from error
    # Its tensors are renamed and split on the way, so their numbers are counted.
    given, used = (
        sum(t.numel() for name, t in held.items() if _HALVES.match(name))
        for held in (weights, model.state_dict())
    )
    if given != used:
        raise InputError(
            f"--autoencoder {path} has {given:,} weights, and diffusers' model has a place for {used:,}."
        )
    return model


def _check_whole(spec: str, missing: list[str], unexpected: list[str]) -> None:
    """Refuse weights that do not fill the model exactly.

    A checkpoint may also hold a discriminator or averages, but no spare layer of either half.
    """
    if missing:
        raise InputError(
            f"--autoencoder {spec} lacks {len(missing)} weights, such as {min(missing)}. Download it again."
        )
    if unused := list(filter(_HALVES.match, unexpected)):
        raise InputError(
            f"--autoencoder {spec} has {len(unused)} weights that diffusers' model has no place for, such as "
            f"{min(unused)}. Give its own code, with --autoencoder FILE.py:FUNCTION --weights FILE."
        )
