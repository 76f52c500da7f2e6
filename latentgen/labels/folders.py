"""Taking classes from folder names, and telling such folders from those that only divide a set into parts."""

import re
from collections import defaultdict
from collections.abc import Sequence

_SPLITS = {
    "train": "train|training|trainval",
    "test": "test|testing|hold_?out|held_?out",
    "validation": "val|valid|validation|dev|eval|evaluation",
    "other": "extra|unlabell?ed|unseen|pred|predict",
}
_PART = re.compile(r"(.*_)?(shard|part|batch|chunk|fold|split|images?|imgs?|data)_?\d+(_of_\d+)?")
_HOLDER = re.compile(r"images?|imgs?|photos|data")
_ARCHIVE = re.compile(r"\.(zip|tgz|tar(\.\w+)?)$", re.I)
_NO_CLASS = re.compile(r"images?|imgs?|hold_?out|unlabell?ed")


def from_folders(names: Sequence[str], *, literally: bool = False) -> list[str | None] | None:
    """Give each image a class: its folder, at the first level that has more than one. None if no level has.

    Unless folders are taken `literally`, those of splits, shards and archives are looked through.
    """
    folders = [name.rpartition("/")[0] for name in names]
    paths = {folder: folder.split("/") for folder in set(folders) if folder}
    shards = set() if literally else _shards(folders, names)
    while paths:
        inside: dict[str, set[str]] = defaultdict(set)
        for first, *rest in paths.values():
            inside[first].update(rest[:1])
        if len(inside) > 1 and (literally or not _only_divide(inside, shards)):
            classes = {name: _ARCHIVE.sub("", name) for name in inside}
            classes = {n: c for n, c in classes.items() if literally or not _NO_CLASS.fullmatch(_words(n))}
            if len(classes) > 1:
                return [classes.get(paths[folder][0]) if folder in paths else None for folder in folders]
        # Copies of a set may lie at several depths, so a class that has surfaced waits for its namesakes.
        waiting = {name for name, own in inside.items() if not own} & set().union(*inside.values())
        paths = {f: p if p[0] in waiting else p[1:] for f, p in paths.items() if p[1:] or p[0] in waiting}
    return None


def split_named(folder: str) -> str | None:
    """The split that a folder such as train2017, testA or seg_val_images stands for."""
    words = _words(folder)
    named = (
        s for s, word in _SPLITS.items() if re.search(rf"(^|_)({word})(set|data|images)?(\d|_|$)", words)
    )
    return next(named, None)


def _only_divide(inside: dict[str, set[str]], shards: set[str]) -> bool:
    """Whether sibling folders are splits or parts of a set, and not classes.

    One telling name is not enough, as in `control` and `test`. Nor is a word that all of them share.
    """
    splits = {name: split for name in inside if (split := split_named(name))}
    parts = {n for n in inside if n in shards or _ARCHIVE.search(n) or _PART.fullmatch(_words(n))}
    holders = {name for name in inside if _HOLDER.fullmatch(_words(name))}
    return (
        any(len(inside[name]) > 1 for name in splits if 4 * len(splits) >= len(inside))
        or (len(set(splits.values())) > 1 and 2 * len(splits) >= len(inside))
        or (bool(parts | holders) and parts | holders | splits.keys() == inside.keys())
    )


def _shards(folders: Sequence[str], names: Sequence[str]) -> set[str]:
    """Find the folders that only number a set's parts.

    They count from 00000, and begin their files' numbers: 00012/img00012345.png, or 01000/01234.png.
    """
    numbered, broken = set[str](), set[str]()
    for folder, name in zip(folders, names, strict=True):
        if (own := folder.rpartition("/")[2]).isdecimal() and len(own) >= 5:
            number = re.search(r"/\D*(\d+)\.\w+$", name)
            start = own.removesuffix("000") if number and len(number[1]) == len(own) else own
            (numbered if number and number[1].startswith(start) else broken).add(own)
    return numbered - broken if any(not own.strip("0") for own in numbered) else set()


def _words(folder: str) -> str:
    return re.sub(r"[\s.-]+|(?<=[a-z])(?=[A-Z])", "_", folder).lower()
