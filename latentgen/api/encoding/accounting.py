"""Accounting for every file of a source, so that `encode` can say why some are not used."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from latentgen.api.encoding.latent_file import LatentFile
from latentgen.images.reader import Reader, Skipped
from latentgen.progress import tally
from latentgen.workdir.splits import Placement


@dataclass(frozen=True)
class Account:
    """What became of a source's files.

    Each is one of the usable `images`, or `skipped` as unreadable, or `ignored` for some reason. Of the
    images, `duplicates` are left out, and `near_copies` are used but add nothing to the set's size.
    """

    images: int
    duplicates: int
    near_copies: int
    skipped: list[Skipped]
    ignored: dict[str, int]

    def unused(self) -> dict[str, int]:
        others = {"duplicates": self.duplicates, "near-copies of others": self.near_copies}
        return dict(+Counter({**others, "unreadable": len(self.skipped), **self.ignored}))

    def whereabouts(self) -> str:
        """Sentences on why there are fewer examples than files."""
        if not (counted := tally(self.unused())):
            return "A tenth of the images is kept for testing."
        example = "".join(f" One that is unreadable is {s.path}: {s.reason}." for s in self.skipped[:1])
        advice = " If the near-copies are distinct examples, add --distinct." * bool(self.near_copies)
        return f"Besides the test split, the other files are: {counted}.{example}{advice}"


def account(
    inputs: Reader | LatentFile, keys: Sequence[bytes], placement: Placement, used: np.ndarray
) -> Account:
    """Count what became of the files, in a job on the examples with these `keys`.

    `used` has the positions, in the `placement`, of those that are in use.
    """
    images = sum(len(inputs.indices(key)) for key in set(keys).intersection(placement.keys))
    skipped, ignored = (inputs.skipped, inputs.passed) if isinstance(inputs, Reader) else ({}, {})
    if beyond := sum(
        index not in skipped for key in inputs.keys[len(keys) :] for index in inputs.indices(key)
    ):
        ignored["outside --limit"] = beyond
    near_copies = len(used) - placement.examples(used)
    return Account(images, images - len(used), near_copies, [skipped[i] for i in sorted(skipped)], ignored)
