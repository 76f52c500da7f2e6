"""Writing one set of samples, with its sheet and its labels."""

import hashlib
import io
import math
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from latentgen import storage
from latentgen.api.outputs import already_exists, beside, check_room, is_own_file, publish
from latentgen.api.sampling.layout import Layout, is_own_labels, label_lines
from latentgen.errors import InputError
from latentgen.images import sheets
from latentgen.images.pixels import to_bytes
from latentgen.labels import natural_order
from latentgen.progress import Advance, Notice, Progress, listing
from latentgen.sampling.draws import Draws
from latentgen.sampling.sampler import Sampler

_ON_SHEET, _IN_CLASS_ROW, _CLASS_ROWS, _SEARCHED_FOR_ROWS = 64, 8, 32, 512
_MEASURED = 4
SEED_TAG, CLASS_TAG = "latentgen-seed", "latentgen-class"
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


@dataclass(frozen=True)
class Writer:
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

    def images(self, layout: Layout, film: Path | None) -> Sampled:
        ranks, draws, sheet = self.sampler.runtime.ranks, self.draws, beside(self.folder)
        subject = f"seed {draws.seed} of {self.sampler.identity()}"
        if any(choices := draws.choices()):
            subject += f" with {hashlib.sha256(repr(choices).encode()).hexdigest()[:16]}"
        total = ranks.lead(lambda: self._make_way(layout, subject, film))
        wanted = set(range(self.n)) if film else set(chain(*self._rows().values()))
        kept = dict(chain(*ranks.each(lambda: self._write_images(layout, wanted))))

        def finish() -> Sampled:
            labels = self._write_labels(layout.labels, layout, total)
            if total == self.n or not sheet.exists():
                publish(sheet, [self._sheet(kept, subject)], overwrite=True)
            if film:
                data = sheets.animation_bytes([kept[index] for index in range(self.n)], film.suffix[1:])
                publish(film, [data], overwrite=self.overwrite)
            return Sampled(self.n, draws.seed, self.folder, sheet, labels, film)

        return ranks.lead(finish)

    def _make_way(self, layout: Layout, subject: str, film: Path | None) -> int:
        """See that the folder will hold one set of samples, and return its size.

        Samples of the same `subject`, which is the generator and the choices, stay whatever -n is.
        """
        folder, sheet = self.folder, beside(self.folder)
        numbered = layout.numbered()
        own = [path for path in numbered if is_own_file(path)]
        shows = sheets.read_tag(sheet, sheets.SHEET_TAG)
        if not self.overwrite:
            if sheet.exists() and shows != subject:
                raise already_exists(folder if folder.exists() and shows else sheet)
            # With no sheet to vouch for them, one of the samples has to be compared.
            unproven = own and not shows and min(int(path.stem) for path in own) >= self.n
            if unproven or not all(map(layout.has_place_for, own)):
                raise already_exists(folder)
        foreign = sorted(set(numbered) - set(own))
        in_the_way = [path for path in foreign if layout.has_place_for(path) and int(path.stem) < self.n]
        # Of 0.2.0's samples only PNGs have a tag. A wholly untagged set is known by its sheet.
        untagged_set = shows and not own and layout.file_format != "png"
        if in_the_way and not untagged_set:
            raise InputError(f"latentgen did not write {in_the_way[0]}. Move it away, or give another -o.")
        if in_the_way and not self.overwrite:
            raise already_exists(in_the_way[0])
        self._check_room(layout.file_format, own)
        for place in {folder, *(path.parent for path in own), sheet.parent, (film or sheet).parent}:
            storage.remove_abandoned(place)
        if staying := sorted(path.name for path in set(foreign) - set(in_the_way)):
            said = f"{folder} also holds {listing(staying, 3)}, which are not known to be samples and stay."
            self.progress(Notice(said))
        if self.overwrite:
            labels = layout.labels
            for path in [*own, *[sheet] * bool(shows), *[labels] * is_own_labels(labels)]:
                path.unlink()
            for subfolder in {path.parent for path in own} - {folder}:
                with suppress(OSError):  # An empty one would count as a class.
                    subfolder.rmdir()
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

    def _write_images(self, layout: Layout, wanted: set[int]) -> list[tuple[int, np.ndarray]]:
        """Each batch is compressed while the next is decoded. Returns the `wanted` images."""

        def compress(index: int, image: np.ndarray) -> tuple[int, np.ndarray, bytes]:
            tags = {
                SEED_TAG: str(self.draws.seed),
                sheets.INDEX_TAG: str(index),
                CLASS_TAG: self.draws.name(index),
            }
            known = {name: value for name, value in tags.items() if value}
            return index, image, sheets.image_bytes(image, layout.file_format, known)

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
                    publish(self.folder / layout.name(index), [data], overwrite=self.overwrite)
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

    def _write_labels(self, path: Path, layout: Layout | None, count: int) -> Path | None:
        """List the classes of the first `count` samples, or remove a list that describes earlier ones."""
        if not self.draws.names:
            if is_own_labels(path):
                path.unlink()
            return None
        pairs = (
            (layout.name(index) if layout else None, self.draws.name(index))
            for index in range(count)
            if index < self.n or (layout and (self.folder / layout.name(index)).exists())
        )
        publish(path, label_lines(pairs), overwrite=self.overwrite or is_own_labels(path))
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
