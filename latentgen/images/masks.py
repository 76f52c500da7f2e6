"""Finding segmentation masks among photographs, so that they are not learned.

A file's name alone proves nothing, since people wear masks too.
"""

import re
from collections import defaultdict

import numpy as np

from latentgen.images.decoding import Picture
from latentgen.images.reader import Reader
from latentgen.progress import Notice

_WORD = re.compile(
    r"(?<![a-z])(masks?|masklabel|labels?|seg|gt|ground.?truth|trimaps?|mattes?)(?![a-z])|segmentation|annotation"
)
_SAMPLED, _MOST_COLOURS = 8, 16


def find_masks(reader: Reader) -> list[bytes]:
    """The keys of images that are named as masks are, and have far fewer colours than the other images."""
    names, groups = reader.source.names or (), defaultdict(list)
    for key in reader.keys if names else ():
        path = _spaced(names[reader.indices(key)[0]])
        groups[tuple(found[0] for found in _WORD.finditer(path))].append(key)
    if len(groups) < 2:
        return []
    colours = {
        words: np.median([count for _, count in reader.each(keys[:_SAMPLED], _colours)] or [_MOST_COLOURS])
        for words, keys in groups.items()
    }
    # The group with the fewest such words holds the photographs, as in segmentation/images/a.jpg.
    most = min(_MOST_COLOURS, colours[min(groups, key=len)] / 2)
    for words, keys in groups.items():
        name = names[reader.indices(keys[0])[0]]
        if colours[words] >= most and _WORD.search(_spaced(name.rpartition("/")[2])):
            said = (
                f"{len(keys):,} images are named like masks, such as {name}, but do not look so and are used."
            )
            reader.progress(Notice(said))
    return [key for words, keys in groups.items() if colours[words] < most for key in keys]


def _spaced(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _colours(picture: Picture) -> int:
    """How many colours it takes to cover nine tenths of the image."""
    pixels = np.asarray(picture.flatten(256).convert("RGB"), np.int32) @ [1 << 16, 1 << 8, 1]
    counts = np.sort(np.unique(pixels, return_counts=True)[1])[::-1]
    return int(np.searchsorted(counts.cumsum(), 0.9 * pixels.size)) + 1
