"""Training metrics as TensorBoard events."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from latentgen.errors import require
from latentgen.progress import Advance, Notice, Progress


@contextmanager
def logging_to(folder: Path | None, progress: Progress) -> Iterator[Progress]:
    """A progress callback that also writes each new set of metrics into `folder`, if there is one."""
    if folder is None:
        yield progress
        return
    require("--tensorboard", "tensorboard", "tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    written: Mapping[str, float] = {}

    def both(event: Advance | Notice) -> None:
        nonlocal written
        progress(event)
        if isinstance(event, Advance) and event.metrics is not written:
            written = event.metrics
            for name, value in written.items():
                writer.add_scalar(f"{event.task}/{name}", value, event.count)

    with SummaryWriter(str(folder), filename_suffix=".latentgen") as writer:
        yield both
