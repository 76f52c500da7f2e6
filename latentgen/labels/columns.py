"""Working out which of a table's columns names the files, and which holds the labels.

Where that is in doubt, an error asks the user to name the column.
"""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cache

from latentgen.config import IMAGE_SUFFIXES, LABEL_COLUMNS, check_choice
from latentgen.errors import InputError
from latentgen.labels import class_names
from latentgen.labels.matching import Matcher, is_number, looks_like_a_file
from latentgen.labels.rows import Row, Table

_FILE_TITLE = re.compile(r"(file|image|img|photo|picture)[ _.-]?(name|id|path|no|number)?|path|fname", re.I)
_LIST = re.compile(r"""[\[{].*[\d,'"].*[\]}]""")
_FLAGS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}
_INDEX_TITLE = re.compile(r"|Unnamed: 0|\.\.\.1|X")  # What pandas and R call their row numbers.
# Only these letters, inside Latin words, read the same in all of Windows' Latin code pages.
_CODE_PAGE_MATTERS = re.compile(r"[^ -~áâäçéëíîóôöúüß]|(?<![a-z]|[^ -~])[^ -~]++(?![a-z])", re.I)


@dataclass(frozen=True)
class Asked:
    """The columns that the user named, with `--label-column` and `--file-column`."""

    label: str | None = None
    file: str | None = None


@dataclass(frozen=True)
class Columns:
    """A `table` divided into its `header`, which may be empty, and the `rows` of data under it."""

    table: Table
    header: Row
    rows: list[Row]

    def cells(self, column: int) -> list[str]:
        return [row[column] if len(row) > column else "" for row in self.rows]

    def titles(self) -> dict[int, str]:
        """Each column's title by its index. One with no title goes by its number, if it holds anything."""
        width = max(len(self.header), Counter(map(len, filter(any, self.rows))).most_common(1)[0][0])
        if long := next((row for row in self.rows if any(row[width:])), None):
            raise InputError(
                f"In {self.table.name}, the row that begins {long[0]} has more cells than the others. "
                "Each row needs a file name and a label, in quotation marks if they hold the separator."
            )
        named = dict(enumerate(self.header))
        return {i: named.get(i) or str(i + 1) for i in range(width) if named.get(i) or any(self.cells(i))}


def file_column(table: Table, matcher: Matcher, asked: Asked) -> tuple[Columns, int]:
    """Find the table's header and the column that names the image files. Returns both.

    Names that match images prove a column to be the one. Bare numbers do not, since a row counter finds 1.png
    too.
    """
    rows, finds = list(filter(any, table.rows)), cache(lambda cell: bool(matcher.find(cell).images))
    everything = Columns(table, [], rows)
    hits = [set(filter(finds, set(everything.cells(i)))) for i in range(max(map(len, rows)))]
    if not any(hits):
        raise InputError(
            f"No column of {table.name} names any of the images to label, such as {matcher.names[0]}. "
            f"Its last row begins: {', '.join(rows[-1][:3])[:200]}"
        )
    likeliest = everything.cells(most := hits.index(max(hits, key=len)))
    full = (i for i, row in enumerate(rows) if sum(map(bool, row)) > 1)  # CelebA's begin with a count.
    first = next((i for i in full if looks_like_a_file(likeliest[i]) or finds(likeliest[i])), 0)
    header = _header(rows[:first], asked)
    # CelebA and R give their first column no title.
    if len(header) == len(rows[first]) - 1 > 0 and not (most == 0 and _FILE_TITLE.fullmatch(header[0])):
        header = ["", *header] if rows[first][-1] else header
    columns = Columns(table, header, rows[first:])
    for cell in (cell for row in columns.rows for cell in row if "\n" in cell):
        if any(map(finds, re.split(r"[\n\t;,|]", cell.partition("\n")[2]))):
            raise InputError(
                f"{table.name} has a stray quotation mark, which joins rows of labels at {cell[:40]!r}."
            )
    titles = columns.titles()
    if asked.file is not None:
        return columns, _titled("--file-column", asked.file, titles)
    others = {i: set(columns.cells(i)) for i, title in titles.items() if not is_label_title(title, asked)}
    texts = {i: sum(not is_number(cell) for cell in hits[i]) for i in others}
    rivals = [i for i in others if 2 * texts[i] >= max(map(len, hits))]
    if not rivals:
        named = [i for i in others if _FILE_TITLE.fullmatch(titles[i]) and hits[i]]
        rivals = named or [
            i
            for i, cells in others.items()
            if (hits[i] and 3 * len(cells) > len(columns.rows))
            or _FILE_TITLE.fullmatch(titles[i])
            or any(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells)
        ]
        index = 0 in rivals and columns.header and _INDEX_TITLE.fullmatch(columns.header[0])
        if index and any(len(others[i]) == len(columns.rows) for i in rivals[1:] if hits[i]):
            rivals.remove(0)
        elif "0" in others.get(0, ()) and rivals == [0] and not finds("0"):
            rivals = []  # It may be a counter from 0, where the files count from 1.
        elif len(titles) == 2 and len({len(others[i]) for i in rivals}) == 2:
            rivals = [max(rivals, key=lambda i: len(others[i]))]  # The other one holds the labels.
    rivals = [i for i in rivals if _FILE_TITLE.fullmatch(titles[i]) and hits[i]] or rivals
    if len({tuple(tuple(matcher.find(c).images) for c in columns.cells(i)[:1000]) for i in rivals}) != 1:
        raise InputError(
            f"It is not clear which column of {table.name} names the files, and the labels depend on it. "
            f"Give --file-column one of: {', '.join(titles[i] for i in (rivals or titles))}."
        )
    return columns, rivals[0]


def label_column(columns: Columns, asked: Asked, files: int | None) -> list[str | None]:
    """Find the column of labels, and return each row's class. `files` is the column of file names, if any."""
    name, titles = columns.table.name, columns.titles()
    titles.pop(files, None)  # type: ignore[arg-type]
    named = [i for i, title in titles.items() if title in columns.header] or list(titles)
    usual = [i for i in named if titles[i].lower() in LABEL_COLUMNS]
    flags = len(named) > 1 and _one_hot({titles[i]: columns.cells(i) for i in named})
    likely = [i for i in usual if titles[i].lower() in LABEL_COLUMNS[:2]] or (not flags and usual) or named
    if asked.label is not None:
        likely = [_titled("--label-column", asked.label, titles)]
    if not likely:
        raise InputError(f"{name} has no column of labels beside the file names.")
    title, cells = titles[likely[0]], columns.cells(likely[0])
    if len(likely) > 1 and not (cells := flags or []):
        raise InputError(
            f"{name} has several columns. Give --label-column one of: {', '.join(titles.values())}."
        )
    for cell in set(cells):
        if "\n" in cell or _LIST.fullmatch(cell):
            raise InputError(
                f"In {name}, {cell[:40]!r} is not one label. Check for a stray quotation mark or a list."
            )
        if not columns.table.unicode and _CODE_PAGE_MATTERS.search(cell):
            raise InputError(
                f"{name} is not in UTF-8, so its labels' encoding is unknown. Save it as CSV UTF-8."
            )
    if not any(labels := class_names(cells)):
        raise InputError(f"The column {title} of {name} is empty. Fill it, or give another --label-column.")
    if set(labels) - {None} == {"1", "-1"} and title in columns.header and not is_label_title(title, Asked()):
        return [label and (title if label == "1" else f"not-{title}") for label in labels]  # As in CelebA.
    return labels


def is_label_title(cell: str, asked: Asked) -> bool:
    return cell.lower() == asked.label.lower() if asked.label else cell.lower() in LABEL_COLUMNS


def _header(above: list[Row], asked: Asked) -> Row:
    """The row of column names, among titles and notes."""

    def likeness(row: Row) -> tuple[bool, int]:
        return any(is_label_title(cell, asked) for cell in row), sum(map(bool, row))

    return max(reversed(above), key=likeness, default=[])


def _titled(option: str, wanted: str, titles: dict[int, str]) -> int:
    found = [i for i, title in titles.items() if title == wanted]
    found = found or [i for i, title in titles.items() if title.lower() == wanted.lower()]
    if not found:
        check_choice(option, wanted, titles.values())
    return found[0]


def _one_hot(columns: dict[str, list[str]]) -> list[str]:
    """The title of each row's one column that holds a 1, or nothing if the table is not of that kind."""
    if any(cell.lower() not in _FLAGS for cells in columns.values() for cell in set(cells)):
        return []
    rows = zip(*columns.values(), strict=True)
    chosen = [
        [title for title, cell in zip(columns, row, strict=True) if _FLAGS[cell.lower()]] for row in rows
    ]
    if max(map(len, chosen)) > 1 or 2 * sum(map(len, chosen)) <= len(chosen):
        return []
    return ["" if titles == ["Unlabeled"] else "".join(titles) for titles in chosen]  # Roboflow's word.
