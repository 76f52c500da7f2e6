"""An autoencoder made from a pretrained timm model, whose features are reduced to a latent and decoded."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentgen.autoencoders.builtin import Builtin, latent_grid, layout
from latentgen.autoencoders.downloads import bound_timeout, hub_trouble
from latentgen.config import check_choice
from latentgen.errors import InputError
from latentgen.images.pixels import ImageShape
from latentgen.networks.convolutional import Residual
from latentgen.networks.patches import area_means
from latentgen.networks.whitening import Whitening
from latentgen.progress import first_line
from latentgen.storage import Header

PREFIX = "timm:"
_COMPONENTS = 64
# Late layers alone have lost the colours and positions that a decoder needs.
_DEPTHS = (0.25, 0.5, 1.0)
_LEAST_SIDE = 64


class Timm(Builtin):
    """An autoencoder with a frozen timm model for the start of its encoder, and the built-in decoder.

    The frozen part is `backbone`, and a small network after it learns with the decoder. `config["backbone"]`
    says how to build the frozen part. Only encoding needs that, or timm.
    """

    family = "timm"
    batch_pixels = 1 << 17

    def __init__(self, shape: ImageShape, config: Header) -> None:
        super().__init__(shape, config)
        self.backbone: nn.Module = nn.Identity()
        about = config["backbone"]
        width = self.grid[2]
        layers = [nn.Conv2d(_components(about) * len(about["layers"]), width, 1), Residual(width, 1)]
        # A vector latent starts from a coarser grid.
        for _ in range(round(math.log2(max(self.feature_grid) / max(self.grid[:2])))):
            layers += [nn.Conv2d(width, width, 3, 2, 1), Residual(width, 1)]
        self.encoder = nn.Sequential(*layers)

    @property
    def feature_grid(self) -> tuple[int, int]:
        stated = self.config["backbone"].get("grid")  # Files of format 1 leave it out.
        height, width = stated or latent_grid(self.shape, *layout(self.shape, spatial=True))
        return height, width

    def make_backbone(self, model: Any = None) -> "FrozenLayers":
        return FrozenLayers(self.config["backbone"], self.feature_grid, model)

    def _encode(self, images: Tensor) -> Tensor:
        return self.reduce(self.backbone(images))

    def drop_encoder(self) -> None:
        super().drop_encoder()
        self.backbone = nn.Identity()


class FrozenLayers(nn.Module):
    """The frozen part of the encoder, which turns images into features on one `grid`.

    The features are the leading principal components of three of a timm model's layers.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, about: Header, grid: tuple[int, int], model: Any = None) -> None:
        import timm

        super().__init__()
        check_choice("The timm model", about["architecture"], timm.list_models())
        self.grid, self.size, self.layers = grid, about["size"], about["layers"]
        options = {"img_size": about["size"]} if about["resized"] else {}
        self.model = model or timm.create_model(about["architecture"], num_classes=0, **options)
        self.model.eval().requires_grad_(False)
        for name in ("mean", "deviation"):
            self.register_buffer(name, torch.tensor(about[name]).view(-1, 1, 1))
        self.projections = nn.ModuleList(nn.Conv2d(width, _components(about), 1) for width in about["widths"])
        self.projections.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        pairs = zip(self.projections, self.features(images), strict=True)
        return torch.cat([project(features) for project, features in pairs], 1)

    def features(self, images: Tensor) -> list[Tensor]:
        images = functional.interpolate(images, self.size, mode="bilinear", antialias=True)
        pixels = ((images / 2 + 0.5 - self.mean) / self.deviation).contiguous(
            memory_format=torch.channels_last
        )
        layers = _layers(self.model, pixels)
        return [area_means(layers[number], self.grid) for number in self.layers]

    @torch.no_grad()
    def calibrate(self, layers: list[Tensor]) -> None:
        """Fit the projections, so that they whiten `layers`: the `features` of some images."""
        for projection, features in zip(self.projections, layers, strict=True):
            assert isinstance(projection, nn.Conv2d) and projection.bias is not None
            whitening = Whitening.fit(features.movedim(1, -1).flatten(0, 2).cpu().double(), 0.01)
            components = whitening.matrix.flip(1)
            leading = functional.pad(components, (0, projection.out_channels - len(components))).T
            projection.weight.copy_(leading[..., None, None])
            projection.bias.copy_(-leading @ whitening.centre)


def pretrained_model(spec: str, option: str, *, weights: bool = True) -> Any:
    """Load a timm model without its classifier. `option` is the option that named it, for messages."""
    import timm

    bound_timeout()
    name = spec.removeprefix(PREFIX).removeprefix("timm/")
    if ":" not in name:
        check_choice(f"{option}: the timm model", name.partition(".")[0], timm.list_models())
    try:
        return timm.create_model(name, pretrained=weights, num_classes=0).eval()
    except Exception as error:  # timm passes on whatever the download raises.
        advice = hub_trouble(error) or f"Check its name. ({first_line(error)})"
        raise InputError(f"Cannot load {option} {spec}. {advice}") from error


def fetch(spec: str, shape: ImageShape, grid: tuple[int, int]) -> tuple[Any, Header]:
    """Load the timm model for an encoder. Returns it, and the description that `FrozenLayers` needs."""
    import timm

    model = pretrained_model(spec, "--autoencoder")
    if not hasattr(model, "forward_intermediates"):
        raise InputError(f"--autoencoder {spec} does not give its hidden layers. Try timm:resnet18.a1_in1k.")
    data, scale = model.pretrained_cfg, max(1, _LEAST_SIDE / min(shape.size))
    size = [round(side * scale / 32) * 32 for side in (shape.height, shape.width)]
    if resized := isinstance(model, timm.models.VisionTransformer) and hasattr(
        model.patch_embed, "set_input_size"
    ):
        size = [cells * patch for cells, patch in zip(grid, model.patch_embed.patch_size, strict=True)]
        model.set_input_size(tuple(size))
    elif data.get("fixed_input_size"):
        size = list(data["input_size"][1:])
    with torch.no_grad():
        layers = _layers(model, torch.zeros(1, len(data["mean"]), *size))
    chosen = [round(depth * (len(layers) - 1)) for depth in _DEPTHS]
    about = {"architecture": data["architecture"], "size": size, "resized": resized, "layers": chosen}
    widths = [layers[number].shape[1] for number in chosen]
    about |= {"grid": list(grid), "components": _COMPONENTS}
    return model, about | {"widths": widths, "mean": data["mean"], "deviation": data["std"]}


def _components(about: Header) -> int:
    """How many principal components each layer keeps. Files of format 1 leave it out."""
    return about.get("components", 64)


def _layers(model: Any, pixels: Tensor) -> list[Tensor]:
    return model.forward_intermediates(pixels, intermediates_only=True, output_fmt="NCHW")
