"""Where the work runs, at what precision, and with which random numbers."""

import ctypes
import hashlib
import os
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn

from latentgen.config import MAX_LATENT_BYTES
from latentgen.errors import InputError
from latentgen.runtime.ranks import SOLO, Ranks

Module = TypeVar("Module", bound=nn.Module)
LARGEST_DRAW = (1 << 31) - 1  # MPS draws 32-bit integers.


@dataclass(frozen=True)
class Runtime:
    """The device that the work runs on, its precision, and the processes that share it.

    `dtype` is the type of matrix products. Weights and sums stay float32.
    """

    device: torch.device
    dtype: torch.dtype
    ranks: Ranks = SOLO

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto", *, distributed: bool = False) -> "Runtime":
        """Make the runtime that --device and --precision ask for.

        If `distributed`, this process takes its part in the job that `torchrun` started, if any.
        """
        ranks, chosen = Ranks.join() if distributed else SOLO, _device(device)
        if ranks.world > 1 and chosen.type == "cuda":
            torch.cuda.set_device(chosen := _device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}"))
        if chosen.type == "cpu":
            _keep_freed_memory()
        if precision == "auto":
            precision = "bf16" if _has_bf16(chosen) else "fp32"
        if precision not in ("bf16", "fp32", "float32"):
            raise InputError(f"--precision {precision} is not known. Use auto, bf16 or fp32.")
        if chosen.type == "cuda" and precision != "bf16":
            torch.backends.cudnn.allow_tf32 = False  # Convolutions would otherwise round to 10 bits.
        return cls(chosen, torch.bfloat16 if precision == "bf16" else torch.float32, ranks)

    @property
    def alone(self) -> "Runtime":
        return replace(self, ranks=SOLO)

    @property
    def latent_bytes(self) -> int:
        """How much of the device's memory the training latents may fill, on every rank alike."""
        if self.device.type == "cuda":
            return self.ranks.least(torch.cuda.get_device_properties(self.device).total_memory // 4)
        return MAX_LATENT_BYTES

    @property
    def tier(self) -> str:
        """The kind of device, which sets the default budgets."""
        fast = self.dtype == torch.bfloat16 and _has_bf16(self.device)
        return self.device.type + "-bf16" * fast

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def place(self, module: Module) -> Module:
        """Move a network to the device, with its convolutions channels-last unless it says otherwise."""
        if not getattr(module, "channels_last", True):
            return module.to(self.device)
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def stream(self, seed: int, *names: object, sharded: bool = False) -> "Stream":
        generator = torch.Generator(self.device).manual_seed(_derive(seed, *names))
        return Stream(generator, self.device, self.ranks if sharded else SOLO)


@dataclass(frozen=True)
class Stream:
    """A seeded source of random tensors, drawn on the device.

    Each of the `ranks` (the processes of a job) draws the whole batch and keeps its own rows, so their number
    does not change the batch.
    """

    generator: torch.Generator
    device: torch.device
    ranks: Ranks = SOLO

    def reseed(self, seed: int, *names: object) -> None:
        """Restart in place, as the stream that `Runtime.stream` makes for this seed and these names."""
        self.generator.manual_seed(_derive(seed, *names))

    def whole(self) -> "Stream":
        """The same stream, for draws that every rank keeps entire."""
        return replace(self, ranks=SOLO)

    def normal(self, count: int, *shape: int) -> Tensor:
        return self._own(torch.randn, count, shape)

    def uniform(self, count: int) -> Tensor:
        return self._own(torch.rand, count, ())

    def indices(self, limit: int, count: int) -> Tensor:
        return self._own(partial(torch.randint, limit), count, ())

    def integers(self, count: int) -> Tensor:
        """Draw integers below `LARGEST_DRAW`, to choose by a limit or by odds that only a tensor holds."""
        return self.indices(LARGEST_DRAW, count)

    def rows(self, table: Tensor, count: int) -> Tensor:
        return table.index_select(0, self.indices(len(table), count))

    def _own(self, draw: Callable[..., Tensor], count: int, shape: tuple[int, ...]) -> Tensor:
        whole = draw((count * self.ranks.world, *shape), generator=self.generator, device=self.device)
        return whole.narrow(0, count * self.ranks.rank, count)


@contextmanager
def seeded(seed: int, *names: object) -> Iterator[None]:
    """Seed the initial weights of networks built inside, and leave the caller's random state alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(_derive(seed, *names))
        yield


def is_out_of_memory(error: RuntimeError) -> bool:
    """Whether the device ran out of memory. The text counts too, since MPS has no class of error for it."""
    return isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)


def batch_scale(device: torch.device) -> float:
    """How many times a CPU's batch of images the device has room for."""
    if device.type == "cuda":
        return min(16.0, torch.cuda.mem_get_info(device)[0] / (1 << 30))
    return 1.0 if device.type == "cpu" else 4.0


def _derive(seed: int, *names: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr((seed, *names)).encode(), digest_size=7).digest())


def _device(name: str) -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if name != "cpu" else []
    present = ["cuda", *present] if present and torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name != "auto" and name not in present:
        raise InputError(f"--device {name} is not available here. Use one of: auto, {', '.join(present)}.")
    return torch.device(present[0] if name == "auto" else name)


def _keep_freed_memory() -> None:
    """Stop glibc handing activations back to the kernel at every step, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # From malloc.h.
        ctypes.CDLL(None).mallopt(trim_threshold, 512 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


def _has_bf16(device: torch.device) -> bool:
    """Whether bf16 products run in hardware. Emulated ones are slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    if device.type != "cpu":
        return False
    if not hasattr(torch.cpu, "get_capabilities"):  # Older torch has only the private probe.
        return torch.cpu._is_avx512_bf16_supported()
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
