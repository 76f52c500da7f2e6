"""A file of labels as rows of text: CSV as spreadsheets save it, JSON Lines, or CelebA's spaced columns."""

import csv
import io
import json
import re
import sys
from collections import Counter
from pathlib import Path

import charset_normalizer

from latentgen.config import MAX_LABEL_BYTES
from latentgen.errors import InputError

Row = list[str]
_DELIMITERS = "\t;,|"
_SAMPLED = 1 << 16
# Padding, terminal colours, code fences, and comments above JSON.
_LITTER = re.compile(r"\x00|\x1b\[[\d;]*m|^```\w*\r?$|\A(?:(?:#|//).*\n)+(?=[{\[])", re.MULTILINE)


def read_rows(path: Path) -> list[Row]:
    """Every row that is not blank, titles and header included, with its cells stripped."""
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give --labels a CSV, JSON Lines or text file.")
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"--labels {path} is a workbook. Save its sheet as CSV.")
    if path.stat().st_size > MAX_LABEL_BYTES:
        raise InputError(
            f"--labels {path} is past the limit of {MAX_LABEL_BYTES >> 20} MiB. Drop some columns."
        )
    encodings = ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_bytes(path.read_bytes(), threshold=1, cp_isolation=encodings).best()
    if decoded is None:
        raise InputError(f"--labels {path} is not text in a usual encoding. Save it as CSV in UTF-8.")
    text = _LITTER.sub("", str(decoded).strip("\ufeff\x1a"))
    try:
        rows = _from_json(path, text) if re.match(r'\s*(\[\s*)?\{\s*"', text) else _from_delimited(text)
    except csv.Error as error:
        raise InputError(f"--labels {path} has a quotation mark that is never closed ({error}).") from error
    if not rows:
        raise InputError(f"--labels {path} is empty.")
    return rows


def _from_json(path: Path, text: str) -> list[Row]:
    """Objects one after another or in a list, or one object that maps names to labels."""
    records, decoder, gap, at = [], json.JSONDecoder(), re.compile(r"[\s,\[\]]*"), 0
    while (at := gap.match(text, at).end()) < len(text):  # type: ignore[union-attr]
        try:
            record, end = decoder.raw_decode(text, at)
            if not isinstance(record, dict):
                raise json.JSONDecodeError("Expecting an object", text, at)
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"--labels {path} is not valid JSON Lines: {error}.") from error
        records.append(record)
        at = end
    if len(records) == 1:
        records = [{"file": name, "label": label} for name, label in records[0].items()]
    header = list(dict.fromkeys(key for record in records for key in record))
    cells = ([record.get(key) for key in header] for record in records)
    return [header, *(["" if cell is None else str(cell).strip() for cell in row] for row in cells)]


def _from_delimited(text: str) -> list[Row]:
    text = re.sub(r'\A"?sep=."?[\r\n]+', "", text)
    sample = {delimiter: _split(text[:_SAMPLED], delimiter, strict=False) for delimiter in _DELIMITERS}
    regular = {
        delimiter: max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
        for delimiter, rows in sample.items()
    }
    best = max(regular, key=regular.__getitem__)
    if 2 * regular[best] >= len(sample[best]):
        return _split(text, best, strict=True)
    return [list(map(sys.intern, cells)) for line in text.splitlines() if (cells := line.split())]


def _split(text: str, delimiter: str, *, strict: bool) -> list[Row]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    rows = [row for cells in reader if any(row := [sys.intern(cell.strip()) for cell in cells])]
    # An unclosed quotation mark swallows the rest of the file into the last cell.
    if strict and rows and rows[-1][-1].count("\n") > 1 and text.count('"') % 2:
        raise csv.Error(f"after {len(rows) - 1} rows")
    return rows
