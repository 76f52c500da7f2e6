"""What `--like` names: pictures, or samples by their number."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image

from latentgen import autoencoders
from latentgen.errors import InputError
from latentgen.images.decoding import Picture, with_picture
from latentgen.images.levels import Reading
from latentgen.images.pixel_art import own_block_side
from latentgen.images.pixels import ImageShape, fit, to_signed
from latentgen.progress import Progress, first_line
from latentgen.sampling import inversion
from latentgen.sampling.draws import Draws
from latentgen.sampling.variations import Anchor, Variations

if TYPE_CHECKING:
    from latentgen.sampling.sampler import Sampler

Subject = int | str | os.PathLike[str] | Image.Image
Like = Subject | Sequence[Subject] | None
USUAL_STRENGTH = 0.5


@dataclass(frozen=True)
class Likeness:
    """With a `path` of so many images, those join the `subjects` and have no `strength`."""

    subjects: Sequence[Subject]
    strength: float | None
    path: int | None

    @classmethod
    def of(cls, like: Like, strength: float | None, path: int | None = None) -> "Likeness | None":
        several = isinstance(like, Sequence) and not isinstance(like, str)
        subjects = list(like) if several else [] if like is None else [like]  # type: ignore[arg-type]
        if strength is not None and (not subjects or path):
            wrong = (
                "and not with --interpolate. Drop it" if path else "which names the picture to vary. Add that"
            )
            raise InputError(f"--strength goes with --like, {wrong}.")
        if strength is not None and not 0 <= strength <= 1:
            raise InputError(f"--strength must be from 0 to 1, not {strength}.")
        if path and len(subjects) == 1:
            raise InputError("A path needs two ends. Give a second --like, or drop --interpolate.")
        return cls(subjects, strength, path) if subjects else None  # type: ignore[arg-type]

    def draws(self, sampler: "Sampler", plain: Draws, progress: Progress) -> Variations:
        """A number means that image of the `plain` draws."""
        anchors = []
        for subject in self.subjects:
            if (index := _number(subject)) is not None:
                noise, labels = plain.block(index, 1)
                anchors.append(Anchor(noise[0], 0 if labels is None else int(labels[0]), 0 * noise[0]))
            else:
                latent = _latent(
                    sampler, _read(subject, sampler.required_decoder().shape, sampler.reading), progress
                )
                anchors += inversion.find_anchors(sampler.generator, latent, plain.asked)
        return Variations(
            plain, anchors, USUAL_STRENGTH if self.strength is None else self.strength, self.path
        )


def _number(subject: Subject) -> int | None:
    if isinstance(subject, int | np.integer):
        if subject < 0:
            raise InputError(f"--like {subject} is no sample's number. They count from 0.")
        return int(subject)
    typed = isinstance(subject, str) and subject.isdecimal() and not Path(subject).is_file()
    return int(str(subject)) if typed else None


def _read(subject: Subject, shape: ImageShape, reading: Reading) -> np.ndarray:
    def pixels(picture: Picture) -> np.ndarray:
        flat = picture.flatten(2 * max(shape.size), reading.levels.get(picture.depth), alpha=shape.has_alpha)
        return fit(flat, shape, crisp=bool(own_block_side(flat)))

    if isinstance(subject, Image.Image):
        return pixels(Picture(subject))
    try:
        with Path(str(subject)).expanduser().open("rb") as file:
            return with_picture(file, None, pixels)
    except Exception as error:  # Decoders share no base class for a bad file.
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(
            f"Cannot read --like {subject}: {cause}. Give a picture, or a sample's number."
        ) from error


def _latent(sampler: "Sampler", pixels: np.ndarray, progress: Progress) -> torch.Tensor:
    """Normalised. An exported sampler has no encoder, so the latent is sought through its decoder."""
    runtime = sampler.runtime
    decoder = sampler.required_decoder()
    image = to_signed(torch.tensor(pixels[None], device=runtime.device))
    whole = decoder if decoder.family == autoencoders.Local.family else sampler.load_encoder()
    if whole is None:
        return inversion.find_latent(decoder, sampler.normaliser, image, progress)
    return sampler.normaliser(autoencoders.encode(runtime.place(whole), image, runtime))
