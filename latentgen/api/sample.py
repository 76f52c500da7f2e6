"""`sample`: images or latents from a trained generator, streamed to disk."""

import hashlib
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path
from typing import get_args

import numpy as np

from latentgen import storage
from latentgen.api.load import from_workdir, open_sampler, with_code
from latentgen.api.outputs import SAMPLE_NAME, already_exists, beside, check_room, is_own_file, publish
from latentgen.config import DEFAULT_SAMPLES, MAX_ANIMATION_PIXELS, ImageFormat, check_choice, check_positive
from latentgen.errors import InputError
from latentgen.images import sheets
from latentgen.images.pixels import to_bytes
from latentgen.labels import natural_order
from latentgen.progress import Advance, Notice, Progress, listing, silent
from latentgen.runtime.device import Runtime
from latentgen.sampling.draws import Classes, Draws
from latentgen.sampling.sampler import Sampler
from latentgen.workdir.folder import PathLike, Workdir

_ON_SHEET, _IN_CLASS_ROW, _CLASS_ROWS, _SEARCHED_FOR_ROWS = 64, 8, 32, 512
_FRAMES, _MEASURED = 8, 4
SEED_TAG, CLASS_TAG = "latentgen-seed", "latentgen-class"
_LABEL_LINE = re.compile(rb'\{("file_name": "\d{6,}\.\w+", )?"label": "([^"\\]|\\.)*"\}\n')
_LABEL_BYTES = 64


@dataclass(frozen=True)
class Sampled:
    """`path` is the folder of images, or the file of latents. `labels` lists each one's class."""

    count: int
    seed: int
    path: Path
    sheet: Path | None
    labels: Path | None = None
    animation: Path | None = None


def sample(
    n: int = 64,
    output: PathLike = DEFAULT_SAMPLES,
    *,
    workdir: PathLike | None = None,
    model: PathLike | None = None,
    name: str | None = None,
    autoencoder: str | None = None,
    classes: Classes = None,
    truncation: float = 1.0,
    interpolate: bool = False,
    frames: int | None = None,
    animation: PathLike | None = None,
    format: ImageFormat = "png",
    latents: bool = False,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    distributed: bool = False,
    progress: Progress = silent,
) -> Sampled:
    """Write `n` images into the folder `output` with a contact sheet beside it, or `latents.npy`."""
    check_positive("-n", n)
    check_choice("--format", format, get_args(ImageFormat))
    folder, runtime = Path(output), Runtime.choose(device, precision, distributed=distributed)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give -o a folder.")
    if model is None:
        sampler = from_workdir(Workdir(workdir), name, runtime)
        sampler = sampler if latents else with_code(sampler, autoencoder, remembered=True)
    else:
        sampler = open_sampler(model, name, autoencoder, runtime)
    frames = _FRAMES if frames is None and (interpolate or animation) else frames
    draws, film = sampler.draws(seed, classes, truncation, frames), Path(animation) if animation else None
    if film:
        _check_animation(film, n, sampler, latents=latents)
    job = _Job(sampler, draws, n, folder, overwrite, progress)
    return runtime.ranks.lead(job.latents) if latents else job.images(format, film)


@dataclass(frozen=True)
class _Job:
    sampler: Sampler
    draws: Draws
    n: int
    folder: Path
    overwrite: bool
    progress: Progress

    def latents(self) -> Sampled:
        path, labels = self.folder / "latents.npy", self.folder / "latents-labels.jsonl"
        storage.remove_abandoned(self.folder)
        if self.overwrite or not path.exists():
            check_room(
                self.folder,
                1,
                self.n * (4 * math.prod(self.sampler.latent_shape) + _LABEL_BYTES * bool(self.draws.names)),
            )
        publish(path, self._npy_chunks(), overwrite=self.overwrite)
        return Sampled(self.n, self.draws.seed, path, None, self._write_labels(labels, None, self.n))

    def images(self, file_format: str, film: Path | None) -> Sampled:
        ranks, draws, sheet = self.sampler.runtime.ranks, self.draws, beside(self.folder)
        subject = f"seed {draws.seed} of {self.sampler.identity()}"
        if any(choices := (draws.asked, draws.truncation != 1 and draws.truncation - 1, draws.frames)):
            subject += f" with {hashlib.sha256(repr(choices).encode()).hexdigest()[:16]}"
        total = ranks.lead(lambda: self._make_way(file_format, subject, film))
        wanted = set(range(self.n)) if film else set(chain(*self._rows().values()))
        kept = dict(chain(*ranks.each(lambda: self._write_images(file_format, wanted))))

        def finish() -> Sampled:
            labels = self._write_labels(beside(self.folder, "-labels.jsonl"), file_format, total)
            if total == self.n or not sheet.exists():
                publish(sheet, [self._sheet(kept, subject)], overwrite=True)
            if film:
                data = sheets.animation_bytes([kept[index] for index in range(self.n)], film.suffix[1:])
                publish(film, [data], overwrite=self.overwrite)
            return Sampled(self.n, draws.seed, self.folder, sheet, labels, film)

        return ranks.lead(finish)

    def _make_way(self, file_format: str, subject: str, film: Path | None) -> int:
        """See that the folder will hold one set of samples, and return its size.

        Samples of the same `subject`, which is the generator and the choices, stay whatever -n is.
        """
        folder, sheet = self.folder, beside(self.folder)
        numbered = [path for path in folder.glob("*") if SAMPLE_NAME.fullmatch(path.name)]
        own = [path for path in numbered if is_own_file(path)]
        shows, ending = sheets.read_tag(sheet, sheets.SHEET_TAG), f".{file_format}"
        if not self.overwrite:
            if sheet.exists() and shows != subject:
                raise already_exists(folder if folder.exists() and shows else sheet)
            # With no sheet to vouch for them, one of the samples has to be compared.
            unproven = own and not shows and min(int(path.stem) for path in own) >= self.n
            if unproven or any(path.suffix != ending for path in own):
                raise already_exists(folder)
        foreign = sorted(set(numbered) - set(own))
        in_the_way = [path for path in foreign if path.suffix == ending and int(path.stem) < self.n]
        # Of 0.2.0's samples only PNGs have a tag. A wholly untagged set is known by its sheet.
        untagged_set = shows and not own and file_format != "png"
        if in_the_way and not untagged_set:
            raise InputError(f"latentgen did not write {in_the_way[0]}. Move it away, or give another -o.")
        if in_the_way and not self.overwrite:
            raise already_exists(in_the_way[0])
        self._check_room(file_format, own)
        for place in {folder, sheet.parent, (film or sheet).parent}:
            storage.remove_abandoned(place)
        if staying := sorted(path.name for path in set(foreign) - set(in_the_way)):
            said = f"{folder} also holds {listing(staying, 3)}, which are not known to be samples and stay."
            self.progress(Notice(said))
        if self.overwrite:
            labels = beside(folder, "-labels.jsonl")
            for path in [*own, *[sheet] * bool(shows), *[labels] * _is_own_labels(labels)]:
                path.unlink()
            return self.n
        return max([self.n, *(int(path.stem) + 1 for path in own)])

    def _check_room(self, file_format: str, own: list[Path]) -> None:
        """Only if the images would not fit uncompressed is one made, to see what they really take."""
        decoder = self.sampler.required_decoder()
        freed = sum(path.stat().st_size for path in own)
        try:
            check_room(self.folder, self.n, 2 * decoder.shape.numbers, freed)
        except InputError:
            images = to_bytes(self.sampler.decode(next(self.sampler.latent_batches(_MEASURED, self.draws))))
            sizes = [len(sheets.image_bytes(image, file_format, {})) + _LABEL_BYTES for image in images]
            check_room(self.folder, self.n, sum(sizes) // len(sizes), freed)

    def _write_images(self, file_format: str, wanted: set[int]) -> list[tuple[int, np.ndarray]]:
        """Each batch is compressed while the next is decoded. Returns the `wanted` images."""

        def compress(index: int, image: np.ndarray) -> tuple[int, np.ndarray, bytes]:
            tags = {
                SEED_TAG: str(self.draws.seed),
                sheets.INDEX_TAG: str(index),
                CLASS_TAG: self.draws.name(index),
            }
            return index, image, sheets.image_bytes(image, file_format, {k: v for k, v in tags.items() if v})

        def compress_all(start: int, images: np.ndarray) -> list[tuple[int, np.ndarray, bytes]]:
            return [compress(index, image) for index, image in enumerate(images, start)]

        kept = []
        with ThreadPoolExecutor() as pool:
            batches = (
                [pool.submit(compress_all, start + i, pixels[i : i + 16]) for i in range(0, len(pixels), 16)]
                for start, batch in self.sampler.image_batches(self.n, self.draws)
                for pixels in [to_bytes(batch)]
            )
            for jobs, _ in pairwise(chain(batches, [[]])):
                for index, image, data in chain(*(job.result() for job in jobs)):
                    publish(self.folder / f"{index:06d}.{file_format}", [data], overwrite=self.overwrite)
                    kept += [(index, image.copy())] if index in wanted else []
                self.progress(Advance("Sampling", (index + 1) / self.n, index + 1))
        return kept

    def _rows(self) -> dict[str, list[int]]:
        """The images on the sheet, by class, or under one empty name."""
        draws, rows = self.draws, defaultdict(list)
        if draws.frames or not draws.names:
            return {"": list(range(min(self.n, _ON_SHEET)))}
        for index in range(min(self.n, _SEARCHED_FOR_ROWS)):
            rows[draws.name(index) or ""].append(index)
        names = list(rows) if draws.asked else sorted(rows, key=natural_order)
        longest = max(_IN_CLASS_ROW, min(16, _ON_SHEET // len(names)))
        return {name: rows[name][:longest] for name in names[:_CLASS_ROWS]}

    def _sheet(self, images: dict[int, np.ndarray], subject: str) -> bytes:
        rows = {name: [images[index] for index in row] for name, row in self._rows().items()}
        if "" not in rows:
            return sheets.captioned_sheet_bytes(rows, subject)
        return sheets.sheet_bytes(
            np.stack(rows[""]), subject, self.draws.frames and min(self.draws.frames, self.n, 16)
        )

    def _write_labels(self, path: Path, file_format: str | None, count: int) -> Path | None:
        """List the classes of the first `count` samples, or remove a list that describes earlier ones."""
        if not self.draws.names:
            if _is_own_labels(path):
                path.unlink()
            return None
        places = ({"file_name": f"{i:06d}.{file_format}"} if file_format else {} for i in range(count))
        lines = (
            json.dumps({**place, "label": self.draws.name(i)}) + "\n"
            for i, place in enumerate(places)
            if i < self.n or (self.folder / place["file_name"]).exists()
        )
        publish(path, map(str.encode, lines), overwrite=self.overwrite or _is_own_labels(path))
        return path

    def _npy_chunks(self) -> Iterator[bytes]:
        header, done, shape = io.BytesIO(), 0, (self.n, *self.sampler.latent_shape)
        layout = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(header, layout)
        yield header.getvalue()
        for batch in self.sampler.latent_batches(self.n, self.draws):
            yield batch.cpu().numpy().tobytes()
            done += len(batch)
            self.progress(Advance("Sampling", done / self.n, done, "latents"))


def _is_own_labels(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return all(map(_LABEL_LINE.fullmatch, file))
    return False


def _check_animation(path: Path, n: int, sampler: Sampler, *, latents: bool) -> None:
    if latents or path.suffix.lower() not in (".gif", ".webp"):
        raise InputError(f"--animation {path} must end in .gif or .webp, and cannot go with --latents.")
    shape = sampler.required_decoder().shape
    if n > (most := MAX_ANIMATION_PIXELS // (shape.height * shape.width)):
        raise InputError(f"An animation of this size holds at most {most:,} frames. Give a smaller -n.")
