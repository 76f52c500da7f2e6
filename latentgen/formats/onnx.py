"""A sampler as one ONNX graph, which runs without torch or latentgen."""

import json
import math

import numpy as np
import onnxruntime
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from latentgen.errors import LatentgenError
from latentgen.images.pixels import from_signed
from latentgen.progress import first_line
from latentgen.sampling.sampler import Sampler

_LEAST_DECIBELS = 40


class _Graph(nn.Module):
    def __init__(self, sampler: Sampler) -> None:
        super().__init__()
        self.generator, self.normaliser, self.decoder = sampler.generator, sampler.normaliser, sampler.decoder

    def forward(self, noise: Tensor, labels: Tensor | None = None) -> Tensor:
        latents = self.normaliser.restore(self.generator(noise, labels))
        return from_signed(self.decoder.decode(latents)) if self.decoder else latents


@torch.no_grad()
def to_bytes(sampler: Sampler) -> bytes:
    """Inputs are `noise` (batch, ...) and, with classes, `labels` (batch,). onnxruntime checks the result."""
    graph = _Graph(sampler).to(memory_format=torch.contiguous_format).eval()
    inputs, batch = _inputs(sampler, 2), torch.export.Dim("batch")
    try:
        program = torch.onnx.export(
            graph,
            tuple(map(torch.from_numpy, inputs.values())),
            input_names=list(inputs),
            output_names=["images" if sampler.decoder else "latents"],
            dynamic_shapes={name: {0: batch} for name in inputs},
            verbose=False,
        )
        assert program
        ClearMetadataAndDocStringPass()(program.model)  # Each node records the source file that it came from.
        program.model.metadata_props["classes"] = json.dumps(list(sampler.classes))
        data = program.model_proto.SerializeToString()
        session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
        found = session.run(None, inputs := _inputs(sampler, 3))[0]
    except Exception as error:  # The exporter and the runtime each have their own.
        cause = first_line(error.__cause__ or error)
        raise LatentgenError(
            f"This decoder cannot be written as one ONNX graph ({cause}). Use --format safetensors."
        ) from error
    expected = graph(*map(torch.from_numpy, inputs.values())).numpy()
    peak = 1.0 if sampler.decoder else float(np.abs(expected).max())
    if not math.sqrt(np.square(found - expected).mean()) <= peak * 10 ** (-_LEAST_DECIBELS / 20):
        raise LatentgenError("The ONNX graph gives other images than the sampler. Use --format safetensors.")
    return data


def _inputs(sampler: Sampler, count: int) -> dict[str, np.ndarray]:
    arrays = zip(("noise", "labels"), sampler.draws().block(0, count), strict=True)
    return {name: array for name, array in arrays if array is not None}
