"""A label for each image, from a table."""

from collections.abc import Sequence
from pathlib import Path

from latentgen.errors import InputError
from latentgen.labels import is_blank
from latentgen.labels.columns import Asked, Columns, file_column, is_label_title, label_column
from latentgen.labels.folders import split_named
from latentgen.labels.matching import Matcher, is_number
from latentgen.labels.rows import Row, Table


def by_name(table: Table, asked: Asked, root: Path, names: Sequence[str]) -> list[str | None]:
    """Label the images `names` under `root`. Each takes the row that fits it best, even a blank one."""
    matcher = Matcher(root.resolve(), names)
    columns, files = file_column(table, matcher, asked)
    cells, labels = columns.cells(files), label_column(columns, asked, files)
    splits = {split_named(Path(table.name).stem), split_named(root.resolve().name)} - {None}
    if (
        len(splits) > 1
        and not asked.file
        and all(is_number(cell.rpartition(".")[0] or cell) for cell in cells)
    ):
        raise InputError(
            f"{table.name} and {root} are named for different splits, and both number their images. "
            "If the labels are for these images, confirm it with --file-column."
        )
    matches = list(map(matcher.find, cells))
    # A table that names the source's own folder means other images by its other folders.
    rooted = any(match.rooted for match in matches)
    chosen: dict[int, tuple[tuple[int, int], str | None]] = {}
    for cell, label, (found, fit, ours) in zip(cells, labels, matches, strict=True):
        if label and len({names[index].rpartition("/")[0] for index in found}) > 1:
            raise InputError(
                f"In {table.name}, {cell} could be {names[found[0]]} or {names[found[-1]]}. "
                "Put the folder before each file name, or encode one of those folders."
            )
        for index in () if rooted and ours is False else found:
            earlier, other = chosen.setdefault(index, (fit, label))
            if fit == earlier and label != other:
                both = f"both {other or 'blank'} and {label or 'blank'}"
                raise InputError(f"{table.name} labels {names[index]} {both}. Keep one row.")
            if fit > earlier:
                chosen[index] = fit, label
    if not any(label for _, label in chosen.values()):
        raise InputError(f"{table.name} has no label for any of the images, such as {names[0]}.")
    return [chosen[index][1] if index in chosen else None for index in range(len(names))]


def by_position(table: Table, asked: Asked, count: int) -> list[str | None]:
    """Label `count` examples that have no names, from as many rows in the same order."""
    filled = [number for number, row in enumerate(table.rows) if any(row)]
    rows = table.rows[filled[0] : filled[-1] + 1]
    header = rows.pop(0) if _is_header(rows[0], rows[1:], asked) else []
    if len(filled) - bool(header) == count:  # Blank lines are only spacing.
        rows = list(filter(any, rows))
    if len(rows) != count:
        under = f" under its header, {', '.join(header)[:80]}," if header else ""
        raise InputError(
            f"{table.name} has {len(rows):,} rows{under} for {count:,} examples. These have no file names, "
            "so the table needs the title `label`, then a row for each in order, with NA where there is none."
        )
    columns = Columns(table, header, rows)
    for column, title in columns.titles().items():
        numbers = [int(float(cell)) for cell in columns.cells(column) if is_number(cell) and len(cell) < 12]
        if numbers != (order := sorted(numbers)) and order in ([*range(count)], [*range(1, count + 1)]):
            raise InputError(
                f"The column {title} of {table.name} numbers the examples in another order than its rows. "
                "Sort the labels by it, or delete it if the rows are in the array's order."
            )
    return label_column(columns, asked, None)


def _is_header(first: Row, rest: list[Row], asked: Asked) -> bool:
    """Whether the `first` row holds titles, and not labels.

    Labels recur, or are numbers. A title is neither, or is missing above pandas' row numbers.
    """
    if any(is_label_title(cell, asked) for cell in first):
        return True
    for column, title in enumerate(first):
        cells = [row[column].lstrip("-").casefold() for row in rest if len(row) > column]
        known, title = {cell for cell in cells if not is_blank(cell.upper())}, title.lstrip("-")
        if cells[:3] == ["0", "1", "2"] and len(known) == len(cells) and len(first) > 1 and not title:
            return True
        numbers = all(map(is_number, known))
        odd = (
            not is_number(title)
            if numbers
            else 2 * len(known) <= len(cells) and title.casefold() not in known
        )
        if odd and not is_blank(title):
            return True
    return False
