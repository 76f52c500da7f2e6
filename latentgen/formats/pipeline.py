"""A sampler as a diffusers pipeline, with its model card."""

import json
from pathlib import Path
from typing import Any

import torch
from diffusers import DiffusionPipeline, ImagePipelineOutput, ModelMixin
from torch import Tensor

from latentgen import storage
from latentgen.labels import natural_order
from latentgen.runtime.device import Runtime
from latentgen.sampling.draws import Classes
from latentgen.sampling.sampler import IN_PIPELINE, Sampler

_WEIGHTS = IN_PIPELINE.name
_MODULE = """from latentgen.formats import pipeline


class LatentgenPipeline(pipeline.LatentgenPipeline):
    pass
"""
_CARD = """---
library_name: diffusers
pipeline_tag: unconditional-image-generation
tags:
  - latentgen
---

# Image generator

A one-pass generator of {shape} images, trained with latentgen in the latents of a frozen
{family} autoencoder. Loading it needs the latentgen package.

```python
from diffusers import DiffusionPipeline

pipeline = DiffusionPipeline.from_pretrained("FOLDER", trust_remote_code=True)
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
    """Holds a sampler's networks, so that a pipeline can move and save them."""

    def __init__(self, sampler: Sampler) -> None:
        super().__init__()
        self.sampler = sampler
        self.networks = torch.nn.ModuleList(
            [sampler.generator, sampler.normaliser, sampler.required_decoder()]
        )

    @classmethod
    def from_pretrained(cls, folder: str | Path, **options: Any) -> "SamplerModel":
        return cls(Sampler.from_file(Path(folder) / _WEIGHTS, Runtime.choose("cpu")))

    def save_pretrained(self, folder: str | Path, **options: Any) -> None:
        storage.write_bytes(Path(folder) / _WEIGHTS, self.sampler.to_bytes())


class LatentgenPipeline(DiffusionPipeline):
    def __init__(self, model: SamplerModel) -> None:
        super().__init__()
        self.register_modules(model=model)

    def __call__(
        self,
        batch_size: int = 1,
        *,
        seed: int | None = None,
        generator: torch.Generator | None = None,
        classes: Classes = None,
        truncation: float = 1.0,
        output_type: str = "pil",
        return_dict: bool = True,
    ) -> Any:
        """`seed` gives the images of `latentgen sample`. Without it, one is drawn from `generator`."""
        if seed is None:
            device = generator.device if generator else None
            seed = int(torch.randint(1 << 62, (), generator=generator, device=device))
        sampler: Sampler = self.model.sampler
        sampler.runtime = Runtime.choose(str(self.device))
        made: Tensor = sampler.sample(batch_size, seed, classes=classes, truncation=truncation)
        images = made if output_type == "pt" else made.permute(0, 2, 3, 1).numpy()
        images = self.numpy_to_pil(images) if output_type == "pil" else images
        return ImagePipelineOutput(images) if return_dict else (images,)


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
    index = {"_class_name": ["pipeline", "LatentgenPipeline"], "model": [__name__, SamplerModel.__name__]}
    return {
        IN_PIPELINE.as_posix(): sampler.to_bytes(half=half),
        "README.md": card.encode(),
        "pipeline.py": _MODULE.encode(),
        "model_index.json": json.dumps(index, indent=2).encode(),
    }
