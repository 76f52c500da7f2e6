"""What `fit --from` names: a finished run in this work folder, or an exported sampler."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch

from latentgen import storage
from latentgen.autoencoders import Autoencoder, Builtin
from latentgen.config import MIN_CROWD
from latentgen.errors import InputError
from latentgen.networks.backbones import Architecture
from latentgen.progress import Notice, Progress, listing
from latentgen.runtime.device import Runtime, seeded
from latentgen.sampling.location import file_in
from latentgen.sampling.sampler import Sampler
from latentgen.storage import Header
from latentgen.training.checkpoint import Checkpoint
from latentgen.training.parent import Parent
from latentgen.workdir.dataset import Dataset
from latentgen.workdir.folder import PathLike, Workdir
from latentgen.workdir.runs import Run, all_runs

# `export --half` moves a weight by less than this share of it.
_ROUNDING = 2e-3


@dataclass(frozen=True)
class Origin:
    """`name` is as `--from` takes it. `settings` are a run's own, and a file has none."""

    name: str
    sampler: Sampler
    run: Run | None = None
    settings: Header = field(default_factory=dict)

    @classmethod
    def open(cls, work: Workdir, given: PathLike) -> "Origin":
        origin = cls._find(work, given)
        if small := [name for name, size in origin.sampler.classes.items() if size < MIN_CROWD]:
            raise InputError(
                f"{origin.name} holds the mean of each class with under {MIN_CROWD} images, which gives them "
                f"away, and a new run would keep it: {listing(small)}. Drop --from."
            )
        return origin

    @classmethod
    def _find(cls, work: Workdir, given: PathLike) -> "Origin":
        cpu = Runtime.choose("cpu")
        path = Path(given).expanduser()
        runs = {run.name: run for run in all_runs(work)}
        run = runs.get(str(given)) or next(
            (r for r in runs.values() if r.path.resolve() == path.resolve()), None
        )
        if run is None and file_in(path).is_file():
            sampler = Sampler.from_file(path, cpu)
            _check_same_latents(work, path, sampler)
            return cls(str(path.resolve()), sampler)
        if run is None and Workdir(path).exists:
            export = Workdir(path).command("export")
            raise InputError(f"--from {given} is a work folder. Run `{export}`, and give --from that file.")
        if run is None:
            known = listing([name for name, each in runs.items() if each.finished]) or "none"
            raise InputError(
                f"--from {given} is neither a sampler nor a run in {work.path}. Finished runs: {known}."
            )
        if not run.finished:
            raise InputError(
                f"The run {run.name} is not finished. The command that started it will finish it."
            )
        return cls(run.name, Sampler.from_file(run.generator_file, cpu), run, run.request())

    @property
    def steps(self) -> int:
        """All the training that went into it."""
        training = self.sampler.training
        return sum(n for n in (training.get("steps"), training.get("earlier_steps")) if type(n) is int)

    def architecture(self, classes: int, asked: Header) -> Architecture:
        """Its network, for this many classes. `asked` is the [network] table, which cannot resize it."""
        sizes = self.sampler.generator.architecture
        kept = {"backbone": sizes.kind} | {key: getattr(sizes, key) for key in ("width", "blocks")}
        for key, own in (kept | ({"local_width": sizes.local_width} if sizes.local_width else {})).items():
            if asked[key] not in (0, "auto", own):
                raise InputError(
                    f"{self.name} has {key} = {own}, and a run that continues it keeps its network. "
                    f"Remove {key} from [network], or drop --from."
                )
        return replace(sizes, classes=classes)

    def parent(self) -> Parent:
        generator = self.sampler.generator
        learned = self.run.learned() if self.run else None
        if not (self.run and learned and self.run.stage_file("denoiser").exists()):
            return Parent(generator, list(self.sampler.classes))
        with seeded(0):
            denoiser = generator.architecture.build()
        kept = Checkpoint.read(self.run.stage_file("denoiser")).tensors
        denoiser.load_state_dict(storage.under_prefix("stage.best", kept))
        return Parent(generator, list(self.sampler.classes), denoiser, learned.classes)

    def learned_exactly(self, dataset: Dataset) -> bool:
        """Whether it is a run on these very images and labels."""
        labels = dataset.labels_digest() if dataset.names else None
        return (
            self.settings.get("latents") == dataset.cache.digest() and self.settings.get("labels") == labels
        )

    def notice_removed(self, dataset: Dataset, progress: Progress) -> None:
        if self.run and (learned := self.run.learned()) and (gone := learned.missing_from(dataset.train)):
            advice = "The new run keeps what they taught. To be rid of that, drop --from."
            progress(Notice(f"{self.name} learned from {gone:,} images that are no longer in use. {advice}"))


def _check_same_latents(work: Workdir, path: Path, sampler: Sampler) -> None:
    """Without a decoder on both sides, only the shapes can be compared."""
    ours = work.decoder()
    if ours and sampler.decoder and not _same_weights(ours, sampler.decoder):
        raise InputError(
            f"{path} was trained over another autoencoder than that of {work.path}, so its latents mean "
            "something else. Encode into a new work folder, with --autoencoder naming the model or the work "
            "folder that it came from."
        )
    if (shape := work.cache().latent_shape) != sampler.latent_shape:
        size = sampler.decoder and "x".join(map(str, sampler.decoder.shape.size))
        raise InputError(
            f"{path} makes latents of shape {sampler.latent_shape}, and those of {work.path} are {shape}."
            + (f" Encode into a new work folder with --size {size}." if size else "")
        )


def _same_weights(ours: Autoencoder, theirs: Autoencoder) -> bool:
    """A built-in decoder may have been tuned since, in all but its first layer."""
    first, second = (
        each.from_latent.state_dict() if isinstance(each, Builtin) else each.stored()
        for each in (ours, theirs)
    )
    with suppress(RuntimeError):  # Tensors of other shapes.
        return first.keys() == second.keys() and all(
            torch.allclose(tensor.float(), second[name].float(), _ROUNDING, 1e-6)
            for name, tensor in first.items()
        )
    return False
