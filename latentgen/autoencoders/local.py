"""An autoencoder that the user's own callable builds."""

import ast
import importlib
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn import functional

from latentgen.autoencoders.contract import Autoencoder
from latentgen.autoencoders.weights import read_weights
from latentgen.errors import InputError
from latentgen.images.pixels import ImageShape
from latentgen.progress import first_line
from latentgen.runtime.device import seeded
from latentgen.storage import Header

_CALLABLE = re.compile(r"(?P<where>.+?\.py|(?!timm:)\w+(\.\w+)*):(?P<name>\w+(\.\w+)*)(?P<call>\s*\(.*)?")
# The names under which models return what is wanted, the likeliest first.
_LATENT_NAMES = ("latent_dist", "mean", "mu", "embedding", "latents", "latent", "z")
_IMAGE_NAMES = ("sample", "reconstruction", "recon_x", "mean")
_TOLERANCE = 0.02


class Local(Autoencoder):
    """The user's own model, wrapped as an autoencoder.

    Files keep its weights and its `behaviour`, and nothing of its code. Where the model's `encode` returns
    several things, `config["output"]` says which one is the latent.
    """

    family = "local"
    batch_pixels = 1 << 17
    channels_last = False  # Models that call `view` on their activations cannot take it.

    def __init__(self, shape: ImageShape, config: Header, model: nn.Module) -> None:
        super().__init__(shape, config)
        self.model = model.eval().requires_grad_(False)
        methods = hasattr(model, "encode") and hasattr(model, "decode")
        self.halves = [getattr(model, name + ("" if methods else "r")) for name in ("encode", "decode")]

    def outputs(self, images: Tensor) -> list[Any]:
        output = self.halves[0](images.contiguous())
        return list(output) if isinstance(output, tuple | list) else [output]

    def _encode(self, images: Tensor) -> Tensor:
        return tensor_in(self.outputs(images)[self.config.get("output", 0)], _LATENT_NAMES)

    def _decode(self, latents: Tensor) -> Tensor:
        images = tensor_in(self.halves[1](latents.contiguous()), _IMAGE_NAMES)
        # Fully connected decoders give flat rows, and grey ones may leave out the channel axis.
        flat = (
            images.ndim < 4
            and images.shape[1:].numel() == self.channels * self.shape.height * self.shape.width
        )
        return images.reshape(-1, self.channels, self.shape.height, self.shape.width) if flat else images

    @torch.no_grad()
    def behaviour(self) -> list[list[float]]:
        """A fingerprint by which edited code is noticed: a few of each half's outputs for a fixed pattern."""
        pattern = torch.linspace(0, 300, self.shape.numbers, device=self.device).sin()
        with seeded(0):
            latents = self.encode(pattern.view(1, self.shape.channels, self.shape.height, self.shape.width))
            outputs = latents, self.decode(latents)
        return [functional.interpolate(o.float().reshape(1, 1, -1), 32).flatten().tolist() for o in outputs]

    def behaves_as(self, recorded: list[list[float]]) -> bool:
        pairs = zip(torch.tensor(self.behaviour()), torch.tensor(recorded), strict=True)
        return all((now - then).norm() <= _TOLERANCE * then.norm() for now, then in pairs)


class Sealed(Autoencoder):
    """A stored local autoencoder without its code, which the user has yet to name.

    It can be described and exported, but not run.
    """

    family, batch_pixels = Local.family, Local.batch_pixels

    def __init__(self, shape: ImageShape, config: Header, weights: Mapping[str, Tensor]) -> None:
        super().__init__(shape, config)
        self.weights = dict(weights)

    def stored(self) -> dict[str, Tensor]:
        return self.weights

    def refuse(self) -> NoReturn:
        raise InputError(
            "This decoder needs its author's own code, and latentgen runs only code that you name. "
            "Name it as for `encode`, with --autoencoder FILE.py:FUNCTION."
        )

    def _encode(self, images: Tensor) -> Tensor:
        self.refuse()

    def _decode(self, latents: Tensor) -> Tensor:
        self.refuse()

    def opened(self, spec: str, folder: Path | None = None) -> Local:
        """Make it runnable with the code that `spec` names, provided that this builds the same model."""
        local = Local(self.shape, self.config, build(spec, folder))
        needed = local.stored()
        if {name: t.shape for name, t in needed.items()} == {
            name: t.shape for name, t in self.weights.items()
        }:
            for name, tensor in needed.items():
                tensor.detach().copy_(self.weights[name])
            with blamed_on(spec):
                if "behaviour" not in self.config or local.behaves_as(self.config["behaviour"]):
                    return local
        raise InputError(
            f"--autoencoder {spec} builds another model than the one that these latents are for. "
            "Name the original code, or undo the changes to it."
        )


def is_callable_spec(spec: str) -> bool:
    return bool(_CALLABLE.fullmatch(spec))


def absolute(spec: str) -> str:
    where = found["where"] if (found := _CALLABLE.fullmatch(spec)) else ""
    return f"{Path(where).expanduser().resolve()}{spec[len(where) :]}" if where.endswith(".py") else spec


def build(spec: str, folder: Path | None = None) -> nn.Module:
    """Build the user's model, by calling FILE.py:NAME or MODULE:NAME with any arguments in brackets.

    Imports look beside the file, or in `folder` or the current one.
    """
    if not (parts := _CALLABLE.fullmatch(absolute(spec))):
        raise InputError(f"--autoencoder {spec} is not of the form FILE.py:FUNCTION or MODULE:FUNCTION.")
    where, name = parts["where"], parts["name"]
    arguments, keywords = _arguments(spec, parts["call"] or "()")
    if where.endswith(".py") and not Path(where).is_file():
        raise InputError(f"--autoencoder {spec}: there is no file {where}.")
    search = str(Path(where).parent if where.endswith(".py") else folder or Path.cwd())
    sys.path.insert(0, search)
    try:
        with blamed_on(spec), seeded(0, "local"):
            found: Any = (
                _import_file(Path(where)) if where.endswith(".py") else importlib.import_module(where)
            )
            for part in name.split("."):
                found = getattr(found, part)
            if isinstance(found, nn.Module):
                model = found
            else:
                _check_call(spec, found, arguments, keywords)
                model = found(*arguments, **keywords)
    finally:
        sys.path.remove(search)
    halves = (("encode", "decode"), ("encoder", "decoder"))
    if not isinstance(model, nn.Module) or not any(
        all(hasattr(model, half) for half in pair) for pair in halves
    ):
        raise InputError(
            f"--autoencoder {spec} returned a {type(model).__name__}. It must return a torch module with "
            "`encode` and `decode`, or `encoder` and `decoder`."
        )
    return model.cpu().float()


def _arguments(spec: str, call: str) -> tuple[list[Any], dict[str, Any]]:
    """Parse the arguments of a `call`. They must be plain values, and nothing in them is run."""
    try:
        parsed = ast.parse(f"model{call}", mode="eval").body
        if not (isinstance(parsed, ast.Call) and isinstance(parsed.func, ast.Name)):
            raise ValueError(call)
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in parsed.keywords}
        return list(map(ast.literal_eval, parsed.args)), keywords
    except (SyntaxError, ValueError, TypeError) as error:
        raise InputError(
            f"The arguments in --autoencoder {spec} must be plain values, with any text in quotes, "
            """as in 'model.py:Model(size=32, kind="large")'."""
        ) from error


def _check_call(spec: str, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise InputError(
            f"--autoencoder {spec}: {error}. Give its arguments in brackets after its name, as in "
            f"'model.py:Model(size=32)'. It takes: {', '.join(signature.parameters) or 'none'}."
        ) from error


def load_halves(model: nn.Module, files: Mapping[str, Path]) -> None:
    """Fill the model's `encoder` and its `decoder`, each from its own file."""
    if others := [name for name, _ in model.named_parameters() if name.partition(".")[0] not in files]:
        raise InputError(
            f"The model has weights outside its `encoder` and `decoder`, such as {others[0]}, which separate "
            "files would leave untrained. Save its whole state_dict(), and give that as --weights."
        )
    for half, path in files.items():
        option = f"--{half}-weights"
        if not isinstance(part := getattr(model, half, None), nn.Module):
            raise InputError(f"{option} needs a model with a module called `{half}`. Use --weights.")
        load_weights(part, read_weights(path, option), path, option)


def load_weights(
    model: nn.Module, weights: Mapping[str, Tensor], path: Path, option: str = "--weights"
) -> None:
    """Load a user's weights into their model, strictly.

    Every tensor must be there, and no part of the model may have more. A prefix on the names, as DataParallel
    adds, is dropped.
    """
    needed = model.state_dict()
    first = next(iter(needed), "")
    prefixes = [name.removesuffix(first) for name in weights if f".{name}".endswith(f".{first}")]
    prefix = min(
        prefixes, key=lambda start: (sum(start + n not in weights for n in needed), len(start)), default=""
    )
    if missing := [name for name in needed if prefix + name not in weights]:
        raise InputError(
            f"{option} {path} lacks {len(missing)} of the model's tensors, such as {missing[0]}."
        )
    parts = tuple(
        {f"{prefix}{name.partition('.')[0]}." for name in needed}
        | {f"{prefix}{half}coder." for half in ("en", "de")}
    )
    if unused := [
        name for name in weights if name.startswith(parts) and name.removeprefix(prefix) not in needed
    ]:
        raise InputError(
            f"{option} {path} has {len(unused)} tensors that the model lacks, such as {unused[0]}."
        )
    try:
        model.load_state_dict({name: weights[prefix + name] for name in needed})
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise InputError(f"{option} {path} is for another model: {cause}") from error


def tensor_in(output: Any, names: tuple[str, ...] = _LATENT_NAMES) -> Tensor:
    """Pick the wanted tensor out of whatever a model returns.

    That is a tensor itself, a distribution's mean, the first of a tuple, or the part with one of the `names`.
    """
    if isinstance(output, Tensor):
        return output
    if isinstance(output, tuple | list):
        return tensor_in(output[0], names)
    for name in names:
        part = output.get(name) if isinstance(output, Mapping) else getattr(output, name, None)
        if part is not None and not callable(part):
            return tensor_in(part, names)
    raise TypeError(f"it returned a {type(output).__name__}, with no tensor called {' or '.join(names)}")


@contextmanager
def blamed_on(spec: str) -> Iterator[None]:
    """Report whatever the user's code raises as wrong input."""
    try:
        yield
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError):
            raise
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise InputError(f"--autoencoder {spec} failed with {cause} (--debug shows where).") from error


def _import_file(path: Path) -> Any:
    name = f"latentgen_user_{path.stem}"
    found = importlib.util.spec_from_file_location(name, path)
    assert found is not None
    sys.modules[name] = module = importlib.util.module_from_spec(found)  # Dataclasses look their module up.
    # Compiled afresh, since cached bytecode can miss an edit that keeps the size within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module
