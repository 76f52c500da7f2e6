"""Images in Parquet files, as the Hugging Face Hub stores them: a column of (bytes, path) pairs."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from latentgen.config import LABEL_COLUMNS, check_choice
from latentgen.errors import InputError
from latentgen.images.sources.contract import Joined, Packed, file_signature

_IMAGE_COLUMNS = ("image", "img", "pixel_values")
_ROWS_AT_ONCE = 32


class Parquet(Joined):
    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        self._tables = [table for table in map(_Table, files) if table.column]
        if not self._tables:
            raise InputError(
                f"{files[0]} has no column of images. It needs bytes, or bytes and path as on the Hub."
            )
        super().__init__(path, self._tables)
        self.passed += {"Parquet tables with no images": len(files) - len(self._tables)}
        names = [name for table in self._tables for name in table.paths()]
        self.names = names if all(names) else None

    def labels(self, column: str | None) -> Sequence[object] | None:
        columns = dict.fromkeys(name for t in self._tables for name in t.schema.names if name != t.column)
        if column is None:
            usual = [name for wanted in LABEL_COLUMNS for name in columns if name.lower() == wanted]
            usual += ["y"] * ("y" in columns and "x" not in columns)
            column = next(iter([*usual, *self._tables[0].classes]), None)
        if column is None:
            return None
        check_choice("--label-column", column, columns)
        labels = [label for table in self._tables for label in table.values(column)]
        # The Hub marks withheld labels with -1, unless that is one of two classes.
        signs = 1 in labels and all(label in (-1, 1, None) for label in labels)
        return labels if signs else [None if label == -1 else label for label in labels]


class _Table(Packed):
    """One Parquet file, read forwards a few rows at a time.

    `classes` has the class names for each column that holds class numbers.
    """

    def __init__(self, path: Path) -> None:
        import pyarrow

        super().__init__(path)
        self.status = path.stat()
        with self._opened() as file:
            self.rows, self.schema = file.metadata.num_rows, file.schema_arrow
        binary = (pyarrow.binary(), pyarrow.large_binary())
        columns = {
            field.name: parts
            for field in self.schema
            if (parts := [part.name for part in field.type] if pyarrow.types.is_struct(field.type) else [])
            == ["bytes", "path"]
            or parts in (["path", "bytes"], ["bytes"])
            or field.type in binary
        }
        self.column = min(columns, key=_unlike_images, default="")
        self._parts = columns.get(self.column, [])
        about = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features") or {}
        self.classes = {name: about["names"] for name, about in features.items() if "names" in about}
        self.close()

    def __len__(self) -> int:
        return self.rows

    def signature(self, index: int) -> bytes | None:
        return file_signature(self.path.name, self.status, index)

    def close(self) -> None:
        self._batches: Iterator[tuple[int, list[bytes | None]]] | None = None
        self._first, self._held = 0, list[bytes | None]()

    def data(self, row: int) -> bytes:
        if self._batches is None or row < self._first:
            self.close()
            self._batches = self._read()
        while row >= self._first + len(self._held):
            self._first, self._held = next(self._batches)
        if (data := self._held[row - self._first]) is None:
            raise ValueError("the row holds no image bytes")
        return data

    def paths(self) -> list[str]:
        return self._values(f"{self.column}.path") if "path" in self._parts else [""] * self.rows

    def values(self, column: str) -> list[object]:
        if column not in self.schema.names:
            return [None] * self.rows
        values, names = self._values(column), self.classes.get(column)
        if names is None:
            return values
        return [names[value] if value in range(len(names)) else None for value in values]

    def _values(self, column: str) -> list[Any]:
        with self._opened() as file:
            return file.read([column]).flatten().column(0).to_pylist()

    def _read(self) -> Iterator[tuple[int, list[bytes | None]]]:
        first = 0
        with self._opened() as file:
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[self.column], use_threads=False):
                cells = batch.column(0).to_pylist()
                yield first, [cell and cell["bytes"] for cell in cells] if self._parts else cells
                first += len(cells)

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        from pyarrow import ArrowException, parquet

        try:
            with parquet.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False) as file:
                yield file
        except (ArrowException, OSError) as error:
            raise InputError(
                f"{self.path} is damaged or is not Parquet. Copy or download it again."
            ) from error


def _unlike_images(column: str) -> tuple[bool, bool]:
    return column.lower() not in _IMAGE_COLUMNS, any(
        word in column.lower() for word in ("mask", "label", "seg")
    )
