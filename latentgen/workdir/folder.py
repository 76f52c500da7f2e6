"""The work folder: what is where, and what it was made from."""

import hashlib
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from latentgen import autoencoders, storage
from latentgen.config import DEFAULT_WORKDIR, WORKDIR_VARIABLE
from latentgen.errors import InputError, LatentgenError
from latentgen.images.levels import BYTES, Reading
from latentgen.images.pixels import ImageShape
from latentgen.runtime.ranks import SOLO, Ranks
from latentgen.storage import Header
from latentgen.workdir.cache import Cache

PathLike = str | os.PathLike[str]
MARKER = "latentgen.json"
_TUNED = "tuned decoder"


@dataclass
class Settings:
    """What a work folder's latents were made from. All but the paths, `options` and `report` stay fixed.

    `fingerprint` is the hash of an autoencoder that came from this machine. For an autoencoder trained here,
    `training` holds the options that it was given, and `trained_on` the size of the set that it was trained
    for. `levels` has black and white for each depth of image, or is None if each file had its own. `options`
    has the command-line options that chose the images and labels last time.
    """

    source: str
    imported: bool
    autoencoder: str | None
    image_shape: ImageShape | None = None
    mirror: bool = False
    fingerprint: str | None = None
    trained_on: int = 0
    training: Header = field(default_factory=dict)
    report: Header = field(default_factory=dict)
    levels: dict[str, list[float]] | None = None
    bands: list[int] | None = None
    distinct: bool = False
    pixel_art: bool = False
    options: dict[str, str] = field(default_factory=dict)

    @property
    def unusual_levels(self) -> dict[str, list[float]]:
        return {
            depth: pair for depth, pair in (self.levels or {}).items() if (depth, pair) != (BYTES, [0, 255])
        }

    @property
    def reading(self) -> Reading:
        levels = {depth: (black, white) for depth, (black, white) in (self.levels or {}).items()}
        return Reading(levels, tuple(self.bands) if self.bands else None, self.pixel_art)

    @property
    def reading_of_others(self) -> Reading:
        """For images from outside the set. 8-bit ones, such as samples, are already as they should look."""
        deep = {depth: pair for depth, pair in self.reading.levels.items() if depth != BYTES}
        return Reading(deep, None, self.pixel_art)


class Workdir:
    """A work folder: the paths of its files, and access to its settings, cache and autoencoder."""

    def __init__(self, path: PathLike | None) -> None:
        self.path = Path(path or os.environ.get(WORKDIR_VARIABLE) or DEFAULT_WORKDIR).expanduser()
        self.autoencoder_file = self.path / "autoencoder.safetensors"
        self.autoencoder_training = self.path / "autoencoder-training"
        self.tuned_decoder = self.path / "tuned-decoder.safetensors"
        self.decoder_training = self.path / "decoder-training"
        self.originals = self.path / "originals.safetensors"
        self.reconstructions = self.path / "reconstructions.png"
        self.features, self.report = self.path / "features", self.path / "report.html"
        self.runs = self.path / "runs"

    @property
    def exists(self) -> bool:
        return (self.path / MARKER).is_file()

    @property
    def started(self) -> bool:
        """Whether it holds latents or an autoencoder that was trained here, and so has fixed its settings."""
        trained = self.exists and self.settings().trained_on and self.autoencoder_file.exists()
        return bool(trained or (self.exists and any(self.path.glob("cache/shard-*.safetensors"))))

    def command(self, words: str) -> str:
        """A command line that acts on this folder, for messages."""
        default = Path(os.environ.get(WORKDIR_VARIABLE) or DEFAULT_WORKDIR)
        return f"latentgen {words}" + ("" if self.path == default else f" -w {shlex.quote(str(self.path))}")

    def encode_command(self, changes: Mapping[str, object] | None = None) -> str:
        """The `encode` that made this folder, with `changes` to its options. None drops one."""
        stored = self.settings()
        spec, *qualifiers = (stored.autoencoder or "builtin").split(" --")
        options: dict[str, object] = {"autoencoder": None if spec == "builtin" else spec}
        options |= dict(qualifier.split(" ", 1) for qualifier in qualifiers)
        options |= {"mirror": stored.mirror, "distinct": stored.distinct, **stored.options, **(changes or {})}
        source = f"encode {'--latents ' * stored.imported}{shlex.quote(stored.source)}"
        return Workdir(str(options.pop("workdir", self.path))).command(source + option_words(options))

    def check_usable(self) -> None:
        """Refuse a folder that holds someone else's files, which could be overwritten."""
        if self.exists or not self.path.exists():
            return
        if not self.path.is_dir() or any(entry.name[0] != "." for entry in self.path.iterdir()):
            raise InputError(
                f"{self.path} exists and is not a work folder. Give a new or empty folder with -w."
            )

    @contextmanager
    def lock(self, ranks: Ranks = SOLO) -> Iterator[None]:
        """Keep other writers out. Readers need no lock, since every file is replaced atomically."""
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            ranks.lead(lambda: self._acquire(lock))
            yield
        finally:
            lock.release()

    def _acquire(self, lock: BaseFileLock) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise LatentgenError(
                f"Another latentgen command is writing to {self.path}. Wait for it, or use another -w."
            ) from None
        storage.remove_abandoned(self.path, below=True)

    def settings(self) -> Settings:
        stored = storage.read_json(self.path / MARKER, "work folder")
        try:
            shape = stored.pop("image_shape")
            return Settings(**stored, image_shape=shape and ImageShape(**shape))
        except (KeyError, TypeError) as error:
            raise InputError(f"{self.path / MARKER} is damaged. Restore it, or use another -w.") from error

    def save_settings(self, settings: Settings) -> None:
        storage.write_json(self.path / MARKER, "work folder", asdict(settings))

    def cache(self) -> Cache:
        return Cache(self.path / "cache")

    def ready_cache(self) -> Cache:
        """The cache, once `encode` has finished."""
        if self.exists and (cache := self.cache()).ready:
            return cache
        state = "`encode` has not finished" if self.exists else "There are no latents"
        raise InputError(f"{state} in {self.path}. Run `{self.command('encode FOLDER')}` first.")

    def autoencoder(self, *, encoder: bool) -> autoencoders.Autoencoder:
        """Load the folder's autoencoder, with its tuned decoder if it has one.

        One that the user's own code builds comes as `Sealed`, without that code.
        """
        description, weights = storage.read_tensors(self.autoencoder_file, "autoencoder", verify=True)
        if self.tuned_decoder.exists():
            weights |= storage.read_tensors(self.tuned_decoder, _TUNED, verify=True)[1]
        try:
            return autoencoders.rebuild(description, weights, encoder=encoder)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"The weights in {self.autoencoder_file} do not match its header.") from error

    def has_encoder(self) -> bool:
        """Whether it can encode images. Imported latents may have only a sampler's decoder, or nothing."""
        if not self.autoencoder_file.exists():
            return False
        header, tensors = storage.read_tensors(self.autoencoder_file, "autoencoder")
        return header["family"] == autoencoders.Local.family or any("encoder." in name for name in tensors)

    def autoencoder_family(self) -> str | None:
        """The autoencoder's family, read from its header, since building the model can take seconds."""
        stored = self.settings().autoencoder and storage.read_tensors(self.autoencoder_file, "autoencoder")
        return stored[0].get("family") if stored else None

    def decoder(self) -> autoencoders.Autoencoder | None:
        return self.autoencoder(encoder=False) if self.settings().autoencoder else None

    def save_autoencoder(self, autoencoder: autoencoders.Autoencoder) -> None:
        description = autoencoders.describe(autoencoder)
        storage.write_tensors(self.autoencoder_file, "autoencoder", description, autoencoder.stored())

    def save_tuned_decoder(self, autoencoder: autoencoders.Builtin) -> None:
        """Save a tuned decoder in a file of its own.

        The first autoencoder stays, since other work folders may know it by its content.
        """
        tensors = storage.with_prefix("decoder", autoencoder.decoder.state_dict())
        storage.write_tensors(self.tuned_decoder, _TUNED, {}, tensors)

    def decoder_version(self) -> str:
        """A short hash that changes whenever the decoder is tuned, and is empty before that."""
        exists = self.tuned_decoder.exists()
        return hashlib.sha256(self.tuned_decoder.read_bytes()).hexdigest()[:16] if exists else ""


def option_words(options: Mapping[str, object]) -> str:
    """Write options as a shell takes them, each after a space.

    True is a flag, and None and False are left out.
    """
    given = {name: value for name, value in options.items() if value is not None and value is not False}
    return "".join(
        f" --{name}" + ("" if v is True else f" {shlex.quote(str(v))}") for name, v in given.items()
    )
