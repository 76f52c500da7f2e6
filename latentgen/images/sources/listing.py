"""Sorting the files of a folder or an archive into images, notes (files of labels) and the rest."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from latentgen.config import IMAGE_SUFFIXES

HIDDEN, OWN = "hidden", "written by latentgen"
_NOTE = re.compile(r"(.*/)?(dataset\.json|metadata\.(jsonl|csv)|_classes\.csv|[^/]*\.cls)")
_UNREAD = frozenset(
    """3fr ai arw bpg cr2 cr3 crw czi dcm dds dib dicom dng eps erf exr fit fits hdr icns ico iff jpf jpx jxl
    jxr kra ktx ktx2 lif mha mpo mrc mrw nd2 ndpi nef nii nrrd nrw ora orf pam pcx pef pfm pict psb psd qoi
    raf ras raw rw2 sgi sr2 srw svg svgz svs tga wbmp wmf x3f xbm xcf xpm""".split()  # noqa: SIM905
)


@dataclass
class Listing:
    """A source's files, sorted by what they are.

    `unread` has the reason for each image that cannot be used, and `passed` counts all other files.
    """

    images: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)
    passed: Counter[str] = field(default_factory=Counter)


def sort_files(names: Iterable[str]) -> Listing:
    listing = Listing()
    for name in names:
        stem, _, ending = name.rpartition("/")[2].lower().rpartition(".")
        if any(map(is_hidden, name.split("/"))):
            listing.passed[HIDDEN] += 1
        elif f".{ending}" in IMAGE_SUFFIXES:
            listing.images.append(name)
        elif stem and ending in _UNREAD:
            listing.unread[name] = f"latentgen does not read .{ending} files; convert it to PNG or TIFF"
        else:
            listing.notes += [name] * is_note(name)
            listing.passed[f"of type .{ending}" if stem else "with no file type"] += 1
    return listing


def is_hidden(name: str) -> bool:
    """Whether a file or folder of this name is some tool's own, as Synology's thumbnails are."""
    return name.startswith((".", "__MACOSX", "@eaDir")) and name not in (".", "..")


def is_note(name: str) -> bool:
    return bool(_NOTE.fullmatch(name))
