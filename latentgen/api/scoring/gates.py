"""The limits on scores with which a CI job accepts or rejects a generator."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from latentgen.api.scoring.result import Entry
from latentgen.errors import InputError


@dataclass(frozen=True)
class Gates:
    max_fd: float | None
    min_recall: float | None
    max_copy_rate: float | None

    def __post_init__(self) -> None:
        if self.max_fd is not None and not self.max_fd >= 0:
            raise InputError(f"--max-fd must be 0 or more, not {self.max_fd}.")
        for option, share in (("--min-recall", self.min_recall), ("--max-copy-rate", self.max_copy_rate)):
            if share is not None and not 0 <= share <= 1:
                raise InputError(f"{option} is a share from 0 to 1, not {share}. Write 3% as 0.03.")

    def missed(self, entries: Sequence[Entry]) -> list[str]:
        """Every entry has to pass."""
        return [
            f"{entry.name}: {miss}" if len(entries) > 1 else miss
            for entry in entries
            for miss in self._missed(entry)
        ]

    def _missed(self, entry: Entry) -> Iterator[str]:
        if self.max_fd is not None and not entry.fd <= self.max_fd:
            yield f"FD {entry.fd:.4g} is over --max-fd {self.max_fd:g}"
        if self.min_recall is not None and not entry.recall >= self.min_recall:
            yield f"recall {entry.recall:.3f} is under --min-recall {self.min_recall:g}"
        if self.max_copy_rate is not None and not entry.copy_rate <= self.max_copy_rate:
            yield f"copy rate {entry.copy_rate:.3f} is over --max-copy-rate {self.max_copy_rate:g}"
