"""Where an exported sampler's file is: given outright, in a pipeline's folder, or on the Hub."""

import re
from pathlib import Path
from typing import Any

from latentgen.autoencoders.downloads import bound_timeout, hub_trouble
from latentgen.config import DEFAULT_EXPORTS
from latentgen.errors import InputError
from latentgen.progress import first_line

#: Where a pipeline keeps its sampler. diffusers downloads only the first name, and 0.2.0 wrote the second.
IN_PIPELINE = ("model/diffusion_pytorch_model.safetensors", "model/sampler.safetensors")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.safetensors)(?<!\.onnx)")


def file_in(path: Path) -> Path:
    """The sampler in an exported pipeline's folder, or else the path itself."""
    return next((path / name for name in IN_PIPELINE if (path / name).is_file()), path)


def located(path: Path, **options: Any) -> Path:
    """The path itself, or a downloaded file if it is a Hub id. `options` are `hf_hub_download`'s.

    A path whose folder exists is taken for a mistyped one, and is not sent to the Hub.
    """
    if path.parent.exists() or not _HUB_ID.fullmatch(repository := path.as_posix()):
        return path
    from huggingface_hub import errors, hf_hub_download

    bound_timeout()
    problem = "That repository has no pipeline or sampler.safetensors that latentgen exported."
    for name in (*IN_PIPELINE, DEFAULT_EXPORTS["safetensors"]):
        try:
            return Path(hf_hub_download(repository, name, **options))
        except errors.EntryNotFoundError as error:
            problem = hub_trouble(error) or problem
        except Exception as error:  # Each HTTP library has its own.
            problem = hub_trouble(error) or first_line(error)
            break
    raise InputError(f"There is no file or folder {repository}, and it cannot be had from the Hub. {problem}")
