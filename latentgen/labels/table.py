"""A label for each image, from a table that `--labels` names."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from latentgen.config import LABEL_COLUMNS, check_choice
from latentgen.errors import InputError
from latentgen.labels import class_names
from latentgen.labels.matching import Matcher, looks_like_a_file
from latentgen.labels.rows import Row, read_rows


def by_name(path: Path, column: str | None, root: Path, names: Sequence[str]) -> list[str | None]:
    """Label the images `names` under `root`. The column of file names is the one that finds most of them."""
    rows, matcher = read_rows(path), Matcher(root.resolve(), names)
    files = _file_column(path, rows, matcher)
    rows = [row for row in rows if len(row) > files]
    full = (i for i, row in enumerate(rows) if sum(map(bool, row)) > 1)  # CelebA's begin with a count.
    first = next((i for i in full if looks_like_a_file(rows[i][files]) or matcher.find(rows[i][files])[0]), 0)
    header, rows = _header(rows[:first], len(rows[first]), column), rows[first:]
    labels = _label_column(path, header, rows, column, files)
    chosen: dict[int, tuple[tuple[int, int], str]] = {}
    for row, label in zip(rows, labels, strict=True):
        if label is None:
            continue
        found, fit = matcher.find(row[files])
        if len({names[index].rpartition("/")[0] for index in found}) > 1:
            raise InputError(
                f"In {path}, {row[files]} could be {names[found[0]]} or {names[found[-1]]}. "
                "Put the folder before each file name, or encode one of those folders."
            )
        for index in found:
            earlier, other = chosen.setdefault(index, (fit, label))
            if fit == earlier and label != other:
                raise InputError(f"{path} labels {names[index]} both {other} and {label}. Keep one row.")
            chosen[index] = max((fit, label), (earlier, other))
    return [chosen[index][1] if index in chosen else None for index in range(len(names))]


def by_position(path: Path, column: str | None, count: int) -> list[str | None]:
    """Label `count` examples that have no names, from as many rows in the same order."""
    rows = read_rows(path)
    titled = any(cell.lower() in (*LABEL_COLUMNS, (column or "label").lower()) for cell in rows[0])
    titled = titled or len(rows) == count + 1
    if len(rows) - titled != count:
        raise InputError(
            f"{path} has {len(rows) - titled:,} rows for {count:,} examples. "
            "These have no file names, so the table needs one row for each, in order."
        )
    return _label_column(path, rows[0] if titled else [], rows[titled:], column, None)


def _file_column(path: Path, rows: list[Row], matcher: Matcher) -> int:
    def worth(column: int) -> int:
        found = map(matcher.find, {row[column] for row in rows if len(row) > column})
        return sum(exactness for _, (_, exactness) in found)

    worths = [worth(column) for column in range(max(map(len, rows)))]
    if not any(worths):
        raise InputError(
            f"No column of {path} names any of the images, such as {matcher.names[0]}. "
            f"Its last row begins: {', '.join(rows[-1][:3])[:200]}"
        )
    return worths.index(max(worths))


def _header(above: list[Row], width: int, column: str | None) -> Row:
    """The row of column names, among titles and notes. CelebA's has none for the file names."""

    def likeness(row: Row) -> tuple[bool, int]:
        named = any(
            cell.lower() == column.lower() if column else cell.lower() in LABEL_COLUMNS for cell in row
        )
        return named, sum(map(bool, row))

    header = max(reversed(above), key=likeness, default=[])
    return ["", *header] if len(header) == width - 1 else header


def _label_column(
    path: Path, header: Row, rows: list[Row], column: str | None, files: int | None
) -> list[str | None]:
    width = Counter(map(len, rows)).most_common(1)[0][0]
    if long := next((row for row in rows if any(row[max(width, len(header)) :])), None):
        raise InputError(
            f"In {path}, the row that begins {long[0]} has more cells than the others. "
            "Each row needs a file name and a label, in quotation marks if they hold the separator."
        )
    used = [i for i in range(width) if i != files and any(row[i] for row in rows if len(row) > i)]
    titles = {(header[i] if i < len(header) else "") or str(i + 1): i for i in used}
    lower = {title.lower(): title for title in titles}
    if column is not None:
        title = column if column in titles else lower.get(column.lower(), column)
        check_choice("--label-column", title, titles)
    elif usual := [lower[name] for name in LABEL_COLUMNS if name in lower]:
        title = usual[0]
    elif len(named := [title for title in titles if title in header] or list(titles)) == 1:
        title = named[0]
    elif titles:
        raise InputError(f"{path} has several columns. Give --label-column one of: {', '.join(titles)}.")
    else:
        raise InputError(f"{path} has no column of labels beside the file names.")
    labels = class_names([row[titles[title]] if len(row) > titles[title] else "" for row in rows])
    if set(labels) - {None} == {"1", "-1"} and title in header and title.lower() not in LABEL_COLUMNS:
        return [
            label and (title if label == "1" else f"not-{title}") for label in labels
        ]  # CelebA's attributes.
    return labels
