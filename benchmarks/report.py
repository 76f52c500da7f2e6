"""Markdown tables, and the hardware that they were measured on."""

import platform
from collections.abc import Iterable, Sequence

import torch

from latentgen.runtime.device import Runtime


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return "\n".join(
        "| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)
    )


def hardware(runtime: Runtime) -> str:
    on_gpu = runtime.device.type == "cuda"
    name = (
        torch.cuda.get_device_name(runtime.device) if on_gpu else f"{runtime.device} ({platform.machine()})"
    )
    return f"{name}, {torch.get_num_threads()} threads, {runtime.dtype}, torch {torch.__version__}"
