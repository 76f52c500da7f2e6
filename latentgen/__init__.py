"""Turn a frozen autoencoder and a set of images into a one-pass image generator."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from latentgen.errors import GateMissed, InputError, LatentgenError

if TYPE_CHECKING:
    from latentgen.api.encode import encode
    from latentgen.api.evaluate import evaluate
    from latentgen.api.export import export
    from latentgen.api.fit import fit
    from latentgen.api.info import info
    from latentgen.api.load import load
    from latentgen.api.sample import sample

__all__ = [
    "GateMissed",
    "InputError",
    "LatentgenError",
    "encode",
    "evaluate",
    "export",
    "fit",
    "info",
    "load",
    "sample",
]


def __getattr__(name: str) -> Any:
    """Import each function on first use, so that `latentgen --help` does not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module 'latentgen' has no attribute {name!r}")
    return getattr(import_module(f"latentgen.api.{name}"), name)


def __dir__() -> list[str]:
    return __all__
