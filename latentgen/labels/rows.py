"""Reading a file of labels into rows of text: a spreadsheet's CSV, JSON Lines, or CelebA's spaced columns."""

import csv
import io
import json
import re
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import charset_normalizer

from latentgen.config import MAX_LABEL_BYTES
from latentgen.errors import InputError

Row = list[str]
_DELIMITERS = "\t;,|"
_SAMPLED = 1 << 16
# Padding, and comments above JSON.
_LITTER = re.compile(r"\x00|\A(?:(?:#|//).*\n)+(?=[{\[])")


@dataclass(frozen=True)
class Table:
    """A file of labels as text: every row, titles and blank ones included, with its cells stripped.

    `unicode` is False for a file in one of Windows' code pages, which does not say which.
    """

    name: str
    rows: list[Row]
    unicode: bool


def read_table(path: Path) -> Table:
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give --labels a CSV, JSON Lines or text file.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".zip", ".gz", ".mat"):
        raise InputError(f"--labels {path} is a workbook or a packed file. Save its table as plain CSV.")
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise InputError(
            f"--labels {path} is past the limit of {MAX_LABEL_BYTES >> 20} MiB. Drop some columns."
        )
    return parse_table(str(path), path.read_bytes())


def parse_table(name: str, data: bytes) -> Table:
    encodings = ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(data, threshold=1, cp_isolation=encodings).best()
    if decoded is None:
        raise InputError(f"{name} is not text in a usual encoding. Save its labels as CSV in UTF-8.")
    text = _LITTER.sub("", str(decoded).strip("\ufeff\x1a"))
    try:
        rows = _from_json(name, text) if re.match(r'\s*(\[\s*)?\{\s*"', text) else _from_delimited(text)
    except csv.Error as error:
        raise InputError(
            f"{name} has a stray quotation mark, which joins rows of labels ({error})."
        ) from error
    if not any(map(any, rows)):
        raise InputError(f"The table of labels {name} is empty.")
    return Table(name, rows, decoded.encoding != "cp1252")


def _from_json(name: str, text: str) -> list[Row]:
    """Turn JSON into a header and rows.

    It may be objects one after another or in a list, one object that maps names to labels, or StyleGAN's list
    of pairs.
    """
    records, decoder, gap, at = [], json.JSONDecoder(), re.compile(r"[\s,\[\]]*"), 0
    while (at := gap.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            record, end = decoder.raw_decode(text, at)
            if not isinstance(record, dict):
                raise json.JSONDecodeError("Expecting an object", text, at)
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"The labels in {name} are not valid JSON Lines: {error}.") from error
        records.append(record)
        at = end
    if len(records) == 1 and "file_name" not in records[0]:
        pairs = records[0].get("labels", 0)
        if not isinstance(pairs, list | None) or not all(
            isinstance(p, list) and len(p) == 2 for p in pairs or ()
        ):
            pairs = records[0].items()
        records = [{"file": file, "label": label} for file, label in pairs or ()]
    header = list(dict.fromkeys(key for record in records for key in record))
    cells = ([record.get(key) for key in header] for record in records)
    return [header, *(["" if cell is None else str(cell).strip() for cell in row] for row in cells)]


def _from_delimited(text: str) -> list[Row]:
    text = re.sub(r'\A"?sep=."?[\r\n]+', "", text)
    sample = {delimiter: list(filter(any, _split(text[:_SAMPLED], delimiter))) for delimiter in _DELIMITERS}
    regular = {
        delimiter: max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
        for delimiter, rows in sample.items()
    }
    best = max(regular, key=regular.__getitem__)
    if 2 * regular[best] < len(sample[best]):
        spaced = [list(map(sys.intern, line.split())) for line in text.splitlines()]
        # Names do not recur, so these are not one column of labels with spaces in them.
        if 2 * len({tuple(cells) for cells in spaced if len(cells) > 1}) > sum(map(bool, spaced)):
            return spaced
    rows = _split(text, best)
    # An unclosed quotation mark swallows the rest of the file into the last cell.
    if rows and text.count('"') % 2 and "\n" in "".join(rows[-1]):
        raise csv.Error(f"from row {len(rows)}")
    return rows


def _split(text: str, delimiter: str) -> list[Row]:
    csv.field_size_limit(MAX_LABEL_BYTES)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    return [[sys.intern(cell.strip()) for cell in cells] for cells in reader]
