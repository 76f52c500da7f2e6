"""The errors that users see. Each message says what is wrong, with what, and what to do."""

from importlib.util import find_spec
from typing import Any


class LatentgenError(Exception):
    """The job failed although the request was sound."""

    exit_status = 1


class InputError(LatentgenError):
    """The usage or the input is wrong."""

    exit_status = 2


class GateMissed(LatentgenError):
    """The job was done, and its `result` is not as good as was demanded."""

    exit_status = 3

    def __init__(self, message: str, result: Any) -> None:
        super().__init__(message)
        self.result = result


def require(feature: str, extra: str, *modules: str) -> None:
    """Refuse a `feature` whose optional `modules` are not installed."""
    if not all(map(find_spec, modules)):
        packages = " ".join(module.replace("_", "-") for module in modules)
        raise InputError(f"{feature} needs latentgen's `{extra}` extra. Run `pip install {packages}`.")
