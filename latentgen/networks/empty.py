"""Building a network without its weights, to count them or to check a file's header, which may be damaged."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

import torch
from torch.nn.modules import module
from torch.overrides import TorchFunctionMode


class _Uninitialised(TorchFunctionMode):
    """Random numbers on the meta device cost a second of imports, and would be overwritten anyway."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.nn.init.normal_, torch.Tensor.normal_):
            return args[0] if args else kwargs["tensor"]
        return function(*args, **(kwargs or {}))


@contextmanager
def weightless() -> Iterator[None]:
    """Modules built inside allocate nothing."""
    with torch.device("meta"), _Uninitialised():
        yield


@contextmanager
def within_weights(tensors: int) -> Iterator[None]:
    """Like `weightless`, but also stops a damaged header from building a huge network.

    It raises ValueError once there are far more modules than a file with this many `tensors` could fill.
    """
    built, thread = count(), threading.get_ident()

    def counted(*_: object) -> None:
        if threading.get_ident() == thread and next(built) > 8 * tensors + 2000:
            raise ValueError("far more layers than weights")

    with module.register_module_module_registration_hook(counted), weightless():
        yield
