"""Limits on input, and the expert settings: a `--config` file has one table for each field of `Config`."""

import difflib
import math
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from latentgen.errors import InputError
from latentgen.progress import listing

DEFAULT_WORKDIR = "latentgen-work"
DEFAULT_SAMPLES = "samples"
DEFAULT_EXPORTS = {"safetensors": "sampler.safetensors", "onnx": "sampler.onnx", "diffusers": "pipeline"}
DEFAULT_FEATURES = "dinov2"
WORKDIR_VARIABLE = "LATENTGEN_WORKDIR"

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".apng", ".webp", ".avif", ".heic", ".heif", ".hif"),
    *(".tif", ".tiff", ".bmp", ".gif", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".j2k"),
)
#: Columns that hold the labels unless `--label-column` says otherwise, the likeliest first.
LABEL_COLUMNS = ("label", "labels", "class", "class_name", "category", "fine_label", "target")

MAX_SOURCE_PIXELS, MAX_SOURCE_BYTES = 128_000_000, 1 << 30
MAX_LABEL_BYTES = 1 << 28
MIN_SIDE, MAX_SIDE, MAX_BUILTIN_SIDE = 8, 1024, 256
MAX_DECODED_SIDE = 8192
MAX_LATENT_SIZE = 1 << 18
LONG_JOB_SECONDS = 3600
MIN_TRAINING_EXAMPLES, MIN_VALIDATION_EXAMPLES = 32, 1
MIN_SCORED, MAX_SCORED = 4, 50_000
#: Near-copies are sought among at most this many imported latents.
MAX_COMPARED_LATENTS = 100_000
MAX_CLASSES = 100_000
#: A sampler holds no statistic of fewer images than this, since those could be made out from it.
MIN_CROWD = 6
#: Past these, an autoencoder trains on a fair sample of the images, and latents are read in turns.
MAX_PIXEL_BYTES = MAX_LATENT_BYTES = 1 << 30
MAX_ANIMATION_PIXELS = 1 << 26

Range = tuple[float, float]
Optimizer = Literal["gnn", "mlp", "gaussian", "ncf"]
Recipe = Literal["tuned", "paper"]
Reference = Literal["test", "all"]
Alpha = Literal["keep", "white"]
ImageFormat = Literal["png", "jpg", "webp", "npy"]
ExportFormat = Literal["safetensors", "onnx", "diffusers"]


def _ranged(default: Any, least: float, most: float) -> Any:
    return field(default=default, metadata={"range": (least, most)})


class _Table:
    """Checks each field's type and range."""

    def __post_init__(self) -> None:
        for item in fields(self):  # type: ignore[arg-type]
            value = getattr(self, item.name)
            if item.type is bool:
                valid, wanted = isinstance(value, bool), "true or false"
            elif item.type is str:
                valid, wanted = isinstance(value, str), "a name in quotes"
            else:
                least, most = item.metadata["range"]
                valid = type(value) in (int, item.type) and least <= value <= most
                wanted = f"a {'whole ' if item.type is int else ''}number from {least} to {most}"
            if not valid:
                raise InputError(f"{item.name} must be {wanted}, not {value!r}.")


@dataclass(frozen=True)
class AutoencoderConfig(_Table):
    """The built-in autoencoder. A size of 0 is chosen from the images and the device."""

    latent_size: int = _ranged(0, 0, 4096)
    latent_channels: int = _ranged(0, 0, 256)
    width: int = _ranged(0, 0, 512)
    batch: int = _ranged(0, 0, 4096)
    learning_rate: float = _ranged(3e-3, 0, 1)
    noise: float = _ranged(0.25, 0, 2)
    perceptual: float = _ranged(1.0, 0, 100)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.latent_size and self.latent_channels:
            raise InputError("Set latent_size for a vector latent or latent_channels for a grid, not both.")


@dataclass(frozen=True)
class NetworkConfig(_Table):
    """The backbone of the denoiser and the generator. A size of 0 is chosen by the plan."""

    backbone: str = "auto"
    width: int = _ranged(0, 0, 8192)
    blocks: int = _ranged(0, 0, 64)
    local_width: int = _ranged(0, 0, 1024)
    batch: int = _ranged(0, 0, 65536)


@dataclass(frozen=True)
class DenoiserConfig(_Table):
    """Stage 1 of the tuned recipe. Each stage's `share` is its weight in the budget."""

    share: float = _ranged(0.4, 0.001, 1)
    learning_rate: float = _ranged(2e-3, 0, 1)
    weight_decay: float = _ranged(0.4, 0, 10)


@dataclass(frozen=True)
class WarmStartConfig(_Table):
    """Stage 2 of the tuned recipe."""

    share: float = _ranged(0.2, 0.001, 1)
    learning_rate: float = _ranged(2e-3, 0, 1)
    solver_steps: int = _ranged(6, 1, 256)
    reuse: int = _ranged(8, 1, 1024)


@dataclass(frozen=True)
class MatchConfig(_Table):
    """Stage 3 of the tuned recipe."""

    share: float = _ranged(0.4, 0, 1)
    learning_rate: float = _ranged(2e-4, 0, 1)
    view_time: float = _ranged(0.82, 0.01, 1)
    least_deviation: float = _ranged(0.6, 0.01, 100)
    most_deviation: float = _ranged(2.0, 0.01, 100)
    query_step: float = _ranged(0.03, 0, 10)
    repulsion: float = _ranged(12.0, 0, 1000)
    steer: bool = True


@dataclass(frozen=True)
class ImageConfig(_Table):
    """The frozen timm network of the image view and of the built-in autoencoder's perceptual loss."""

    view: bool = True
    network: str = "resnet18.a1_in1k"
    weights: str = ""


@dataclass(frozen=True)
class PaperConfig(_Table):
    """The paper recipe."""

    learning_rate: float = _ranged(5e-4, 0, 1)
    query_learning_rate: float = _ranged(1e-3, 0, 1)
    deviation: float = _ranged(1.5, 0.01, 1000)


@dataclass(frozen=True)
class CFConfig(_Table):
    """The CF loss, in both recipes."""

    queries: int = _ranged(256, 2, 8192)
    neighbours: int = _ranged(8, 1, 256)
    amplitude: float = _ranged(1.0, 0, 100)
    phase: float = _ranged(1.0, 0, 100)
    label_reach: float = _ranged(1.0, 0, 100)


@dataclass(frozen=True)
class NeuralConfig(_Table):
    """The network of `--optimizer ncf`."""

    width: int = _ranged(256, 1, 8192)
    critic_steps: int = _ranged(2, 1, 64)
    learning_rate: float = _ranged(1e-3, 0, 1)
    classifier: bool = False


@dataclass(frozen=True)
class ResourcesConfig(_Table):
    """How `fit` uses the machine. A run can be resumed with other values."""

    latent_megabytes: int = _ranged(0, 0, 1 << 24)
    parts: int = _ranged(1, 1, 4096)
    compile: bool = False
    graph: bool = True


@dataclass(frozen=True)
class Config:
    autoencoder: AutoencoderConfig = field(default_factory=AutoencoderConfig)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    denoiser: DenoiserConfig = field(default_factory=DenoiserConfig)
    warm_start: WarmStartConfig = field(default_factory=WarmStartConfig)
    match: MatchConfig = field(default_factory=MatchConfig)
    image: ImageConfig = field(default_factory=ImageConfig)
    paper: PaperConfig = field(default_factory=PaperConfig)
    cf: CFConfig = field(default_factory=CFConfig)
    ncf: NeuralConfig = field(default_factory=NeuralConfig)
    resources: ResourcesConfig = field(default_factory=ResourcesConfig)


def load_config(source: "Config | str | Path | None", base: Config | None = None) -> Config:
    """The `base` settings or the defaults, overridden by the TOML file at `source`."""
    config = base or Config()
    if source is None or isinstance(source, Config):
        return source or config
    try:
        for name, values in tomllib.loads(Path(source).read_text("utf-8-sig")).items():
            check_choice("the table", name, vars(config))
            if not isinstance(values, dict):
                raise InputError(f"{name} must be a table, written [{name}].")
            for key in values:
                check_choice(f"the [{name}] key", key, vars(getattr(config, name)))
            config = replace(config, **{name: replace(getattr(config, name), **values)})
    except (OSError, ValueError, InputError) as error:
        raise InputError(f"--config {source}: {getattr(error, 'strerror', error)}") from error
    return config


def check_choice(what: str, value: str, choices: Iterable[str]) -> None:
    if value not in (known := list(choices)):
        folded = {choice.casefold(): choice for choice in known}
        near = difflib.get_close_matches(value.casefold(), folded, n=1)
        advice = f"Did you mean {folded[near[0]]}?" if near else f"Use one of: {listing(known, 30)}."
        raise InputError(f"{what} {value} is not known. {advice}")


def check_positive(option: str, value: int | None) -> None:
    if value is not None and value < 1:
        raise InputError(f"{option} must be at least 1, not {value}.")


def check_enough(counts: Mapping[str, int], others: str) -> None:
    """Refuse splits too small to learn from, or to tell learning from copying. `others` says where the
    rest of the images went."""
    if counts["train"] < MIN_TRAINING_EXAMPLES or counts["validation"] < MIN_VALIDATION_EXAMPLES:
        raise InputError(
            f"Too few distinct examples: {counts['train']} for training and {counts['validation']} for "
            f"validation, where the least is {MIN_TRAINING_EXAMPLES} and {MIN_VALIDATION_EXAMPLES}. "
            f"{others} Add more; a few hundred is a practical start."
        )


def parse_budget(steps: int | None, time_limit: str | float | None) -> float | None:
    """Check `--steps` against `--time-limit`, and return the latter in seconds."""
    check_positive("--steps", steps)
    if time_limit is None:
        return None
    if steps is not None:
        raise InputError("Give --steps or --time-limit, not both.")
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(s|sec|m|min|h|)\s*", str(time_limit).lower())
    seconds = float(match[1]) * {"m": 60, "h": 3600}.get(match[2][:1], 1) if match else 0
    if not 0 < seconds < math.inf:
        raise InputError(f"--time-limit {time_limit} is not a duration. Write it like 90s, 10m or 2h.")
    return seconds


def parse_size(size: int | str | tuple[int, int]) -> tuple[int, int]:
    """`--size` as width and height."""
    text = "x".join(map(str, size)) if isinstance(size, tuple) else str(size)
    match = re.fullmatch(r"\s*(\d{1,9})(?:\s*[x×]\s*(\d{1,9}))?\s*", text.lower())
    sides = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
    if not MIN_SIDE <= min(sides) <= max(sides) <= MAX_SIDE:
        raise InputError(f"--size {text} must be N or WxH, with sides from {MIN_SIDE} to {MAX_SIDE}.")
    return sides


def parse_range(option: str, given: str | Range | None) -> Range | None:
    """The values of black and white."""
    if given is None:
        return None
    text = given if isinstance(given, str) else ",".join(map(str, given))
    with suppress(ValueError):
        black, white = map(float, text.strip("[]() ").split(","))
        if -math.inf < black < white < math.inf:
            return black, white
    raise InputError(f"{option} {text} must be the values of black and white, such as 0,1 or -1,1.")


def parse_bands(given: str | Sequence[int] | None) -> tuple[int, ...] | None:
    """`--bands` as numbers that count from 1."""
    if given is None:
        return None
    text = given if isinstance(given, str) else ",".join(map(str, given))
    if not re.fullmatch(r"([1-9]\d{0,4},){0,3}[1-9]\d{0,4}", text := text.replace(" ", "")):
        raise InputError(f"--bands {text} must be up to four band numbers, from 1, such as 1 or 3,2,1.")
    return tuple(map(int, text.split(",")))
