"""The work folder: what is where, and what it was made from."""

import os
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from latentgen import autoencoders, storage
from latentgen.cache import Cache
from latentgen.config import DEFAULT_WORKDIR, WORKDIR_VARIABLE
from latentgen.errors import InputError, LatentgenError
from latentgen.images.pixels import ImageShape
from latentgen.ranks import SOLO, Ranks
from latentgen.storage import Header

PathLike = str | os.PathLike[str]
MARKER = "latentgen.json"
_ABANDONED_SECONDS = 60


@dataclass
class Settings:
    """What a work folder's latents were made from. All but the paths and the `report` stay fixed.

    `fingerprint` is the hash of an autoencoder that came from this machine. `training` holds the options
    that one trained here was given, and `trained_on` the size of the set that it was trained for.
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


class Workdir:
    def __init__(self, path: PathLike | None) -> None:
        self.path = Path(path or os.environ.get(WORKDIR_VARIABLE) or DEFAULT_WORKDIR).expanduser()
        self.autoencoder_file = self.path / "autoencoder.safetensors"
        self.autoencoder_training = self.path / "autoencoder-training"
        self.reconstructions = self.path / "reconstructions.png"
        self.features, self.report = self.path / "features", self.path / "report.html"
        self.runs = self.path / "runs"

    @property
    def exists(self) -> bool:
        return (self.path / MARKER).is_file()

    def command(self, words: str) -> str:
        """A command line that acts on this folder, for messages."""
        default = Path(os.environ.get(WORKDIR_VARIABLE) or DEFAULT_WORKDIR)
        return f"latentgen {words}" + ("" if self.path == default else f" -w {shlex.quote(str(self.path))}")

    def encode_command(self, more: str = "") -> str:
        """The `encode` that continues this folder."""
        stored = self.settings()
        words = [
            "encode",
            "--latents" * stored.imported,
            shlex.quote(stored.source),
            self.autoencoder_options(),
        ]
        return self.command(" ".join(filter(None, [*words, "--mirror" * stored.mirror, more])))

    def autoencoder_options(self) -> str:
        spec, *qualifiers = (self.settings().autoencoder or "builtin").split(" --")
        return "" if spec == "builtin" else " --".join([f"--autoencoder {shlex.quote(spec)}", *qualifiers])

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
        for leftover in self.path.rglob(storage.PARTIAL_FILES):
            with suppress(FileNotFoundError):  # `eval` writes without the lock.
                if time.time() - leftover.stat().st_mtime > _ABANDONED_SECONDS:
                    leftover.unlink()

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
        """A local one comes sealed."""
        description, weights = storage.read_tensors(self.autoencoder_file, "autoencoder")
        try:
            return autoencoders.rebuild(description, weights, encoder=encoder)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"The weights in {self.autoencoder_file} do not match its header.") from error

    def has_encoder(self) -> bool:
        """Latents can be imported with a sampler's decoder, or with nothing."""
        if not self.autoencoder_file.exists():
            return False
        header, tensors = storage.read_tensors(self.autoencoder_file, "autoencoder")
        return header["family"] == autoencoders.Local.family or any("encoder." in name for name in tensors)

    def decoder(self) -> autoencoders.Autoencoder | None:
        return self.autoencoder(encoder=False) if self.settings().autoencoder else None

    def save_autoencoder(self, autoencoder: autoencoders.Autoencoder) -> None:
        description = autoencoders.describe(autoencoder)
        storage.write_tensors(self.autoencoder_file, "autoencoder", description, autoencoder.stored())
