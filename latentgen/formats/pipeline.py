"""A sampler as a diffusers pipeline, with its model card."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from diffusers import DiffusionPipeline, ImagePipelineOutput, ModelMixin
from torch import Tensor

from latentgen import storage
from latentgen.config import check_choice, check_positive
from latentgen.errors import InputError
from latentgen.labels import natural_order
from latentgen.runtime.device import Runtime
from latentgen.sampling.draws import Classes
from latentgen.sampling.location import IN_PIPELINE, file_in, located
from latentgen.sampling.sampler import Sampler

_HUB_OPTIONS = ("revision", "token", "cache_dir", "force_download", "local_files_only")
# diffusers takes a class from the Hub only if the repository has a file that defines it.
_MODULE = """from latentgen.formats import pipeline


class {0}(pipeline.{0}):
    pass
"""
_CARD = """---
library_name: diffusers
pipeline_tag: unconditional-image-generation
tags:
  - latentgen
---

# Image generator

A one-pass generator of images ({shape}), trained with latentgen in the latents of a frozen
{family} autoencoder. Loading it needs the latentgen package.

```python
from diffusers import DiffusionPipeline

pipeline = DiffusionPipeline.from_pretrained("FOLDER_OR_HUB_ID", trust_remote_code=True)
images = pipeline(batch_size=8, seed=0).images
```
{classes}
## Training

{steps:,} steps of the `{recipe}` recipe with `{optimizer}` queries. Its samples have a novelty of
{novelty:.2f} and a copy rate of {copy_rate:.1%}, where unseen real images have 1.00 and 1%. That is a
measurement in latent space, and no guarantee of privacy.

## Limits

The images follow the training set, with its biases. The terms of that set and of the autoencoder may apply.
"""


class SamplerModel(ModelMixin):
    """Holds a sampler's networks, so that a pipeline can move them.

    Its weights stay float32. As its `dtype`, bf16 chooses the precision of the decoder's products.
    """

    def __init__(self, sampler: Sampler) -> None:
        super().__init__()
        self.sampler = sampler
        self.networks = torch.nn.ModuleList(
            [sampler.generator, sampler.normaliser, sampler.required_decoder()]
        )
        self._dtype = torch.float32

    @classmethod
    def from_pretrained(cls, folder: str | Path, **options: Any) -> Self:
        """`folder` is the pipeline's `model`."""
        return cls.opened(file_in(Path(folder).parent), options)

    @classmethod
    def opened(cls, path: Path, options: dict[str, Any]) -> Self:
        model = cls(Sampler.from_file(path, Runtime.choose("cpu")))
        dtype = options.get("dtype") or options.get("torch_dtype")
        return model.to(dtype) if isinstance(dtype, torch.dtype) else model

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    def _apply(self, change: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Every way to move or convert a module comes through here."""
        wanted = change(torch.empty(0, dtype=self._dtype, device=self.device))
        self._dtype = wanted.dtype
        precision = "bf16" if wanted.dtype == torch.bfloat16 else "auto"
        kind = wanted.device.type
        self.sampler.runtime = Runtime.choose(str(wanted.device) if kind == "cuda" else kind, precision)
        return super()._apply(lambda tensor: tensor.to(wanted.device), recurse)


class LatentgenPipeline(DiffusionPipeline):
    def __init__(self, model: SamplerModel) -> None:
        super().__init__()
        self.register_modules(model=model)

    @classmethod
    def from_pretrained(cls, source: str | Path, **options: Any) -> Self:
        """From a folder or a Hub id. It reads the weights alone, and runs none of the folder's code."""
        path = located(Path(source), **{name: options[name] for name in _HUB_OPTIONS if name in options})
        return cls(SamplerModel.opened(path, options))

    def save_pretrained(self, save_directory: str | Path, *, push_to_hub: bool = False, **_: Any) -> None:
        """The folder that `latentgen export` writes, but for a model card that is already there."""
        if push_to_hub:
            raise InputError("Save the pipeline first, and then call its `push_to_hub`.")
        superseded = superseded_files(Path(save_directory))
        for name, data in files(self.model.sampler, half=False).items():
            if not (path := Path(save_directory, name)).exists() or name != "README.md":
                storage.write_bytes(path, data)
        for path in superseded:
            path.unlink(missing_ok=True)

    def __call__(
        self,
        batch_size: int = 1,
        *,
        seed: int | None = None,
        generator: torch.Generator | Sequence[torch.Generator] | None = None,
        classes: Classes = None,
        truncation: float = 1.0,
        output_type: str = "pil",
        return_dict: bool = True,
    ) -> Any:
        """`seed` gives the images of `latentgen sample`. Without it, one is drawn from `generator`.

        With a list of generators, each image depends on its own one alone.
        """
        check_choice("output_type", output_type, ("pil", "np", "pt", "latent"))
        check_positive("batch_size", batch_size)
        sampler: Sampler = self.model.sampler
        if seed is not None or not isinstance(generator, Sequence):
            seed = _seed(generator) if seed is None else seed  # type: ignore[arg-type]
            latents = sampler.latents(batch_size, seed, classes=classes, truncation=truncation)
        elif len(generator) != batch_size:
            raise ValueError(f"There are {len(generator)} generators for a batch_size of {batch_size}.")
        else:
            latents = _one_from_each(sampler, generator, classes, truncation)
        images: Any = latents if output_type == "latent" else sampler.decode(latents).cpu()
        images = images.permute(0, 2, 3, 1).numpy() if output_type in ("np", "pil") else images
        images = self.numpy_to_pil(images) if output_type == "pil" else images
        return ImagePipelineOutput(images) if return_dict else (images,)


def _seed(generator: torch.Generator | None) -> int:
    return int(
        torch.randint(1 << 62, (), generator=generator, device=generator.device if generator else None)
    )


def _one_from_each(
    sampler: Sampler, generators: Sequence[torch.Generator], classes: Classes, truncation: float
) -> Tensor:
    asked = [classes] if isinstance(classes, str | int) else list(classes or ())
    blocks = [
        sampler.draws(_seed(generator), asked and [asked[index % len(asked)]], truncation).block(0, 1)
        for index, generator in enumerate(generators)
    ]
    noises, labels = zip(*blocks, strict=True)
    return sampler.generate(np.concatenate(noises), np.concatenate(labels) if sampler.classes else None).cpu()


def superseded_files(folder: Path) -> list[Path]:
    """The weights of a pipeline of 0.2.0, which have another name and must not outlive their replacement."""
    index = folder / "model_index.json"
    is_earlier = index.is_file() and __name__.encode() in index.read_bytes()
    return [folder / IN_PIPELINE[1]] if is_earlier else []


def files(sampler: Sampler, *, half: bool) -> dict[str, bytes]:
    """The pipeline's folder. Its index comes last, so that an unfinished one does not load."""
    decoder, names = sampler.required_decoder(), json.dumps(sorted(sampler.classes, key=natural_order))
    card = _CARD.format(
        shape=decoder.shape,
        family=decoder.family,
        classes=f"\nPass `classes=` a name or a list of names from:\n\n    {names}\n"
        if sampler.classes
        else "",
        **sampler.training,
    )
    index = {"_class_name": ["pipeline", "LatentgenPipeline"], "model": ["sampler_model", "SamplerModel"]}
    return {
        IN_PIPELINE[0]: sampler.to_bytes(half=half),
        "model/sampler_model.py": _MODULE.format("SamplerModel").encode(),
        "README.md": card.encode(),
        "pipeline.py": _MODULE.format("LatentgenPipeline").encode(),
        "model_index.json": json.dumps(index, indent=2).encode(),
    }
