"""What limits a generator's quality, and the command that would help."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from latentgen.config import MAX_SIDE
from latentgen.evaluation.comparison import Scores
from latentgen.evaluation.scores import MAX_COPY_RATE
from latentgen.sampling.sampler import Sampler
from latentgen.storage import Header
from latentgen.workdir.folder import Workdir
from latentgen.workdir.hints import fit_from
from latentgen.workdir.runs import Run

Limit = Literal["autoencoder", "time", "data"]
_SMALL_SET, _OVERFITTED, _MORE = 5000, 1.005, 4


def read_metrics(folder: Path) -> list[Header]:
    """The log's whole lines. A kill or a full disk can cut the last one."""
    records, path = [], folder / "metrics.jsonl"
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):
            records.append(json.loads(line))
    return [record for record in records if isinstance(record, dict) and {"stage", "step"} <= record.keys()]


def verdict(
    work: Workdir, run: Run, sampler: Sampler, scores: Scores, decoded: Scores | None, real: Scores
) -> tuple[Limit, str, str]:
    """The limit, a sentence about it, and a command."""
    examples = work.cache().counts()["train"]
    more_data = work.encode_command()
    if scores.copy_rate > max(2 * MAX_COPY_RATE, 2 * real.copy_rate):
        copied = f"{scores.copy_rate:.0%} of the samples are near-copies of training images"
        return (
            "data",
            f"The amount of data limits quality: {copied}, so add more and encode again.",
            more_data,
        )
    if decoded and decoded.fd - real.fd > max(0, scores.fd - decoded.fd):
        share = min(1, (decoded.fd - real.fd) / max(scores.fd - real.fd, 1e-30))
        sentence = f"The autoencoder limits quality: reconstructions alone have {share:.0%} of the error."
        return (
            "autoencoder",
            sentence,
            work.encode_command(_better(work, sampler) | {"workdir": f"{work.path}-2"}),
        )
    request = run.request()
    whole_budget = not (request["steps"] or request["time_limit"])
    if _overfitted(read_metrics(run.path)) or (whole_budget and examples < _SMALL_SET):
        taught = f"{examples:,} training examples have little more to teach"
        return (
            "data",
            f"The amount of data limits quality: {taught}, so add more and encode again.",
            more_data,
        )
    done = sampler.training["steps"] + sampler.training.get("earlier_steps", 0)
    return (
        "time",
        "Training time limits quality: the generator has not overfitted yet.",
        fit_from(work, run, {"steps": (_MORE - 1) * max(500, done)}),
    )


def _better(work: Workdir, sampler: Sampler) -> dict[str, object]:
    """Options for a better autoencoder."""
    if log := read_metrics(work.autoencoder_training):
        return {"steps": _MORE * max(500, log[-1]["step"])}
    decoder = sampler.required_decoder()
    if decoder.family == "diffusers" and 2 * max(decoder.shape.size) <= MAX_SIDE:
        return {"size": f"{2 * decoder.shape.width}x{2 * decoder.shape.height}"}
    files = ("weights", "encoder-weights", "decoder-weights")
    own = ("size", "revision", "subfolder", "variant", "pixel-range", *files)
    return {**dict.fromkeys(own), "autoencoder": "stabilityai/sd-vae-ft-mse"}


def _overfitted(metrics: Sequence[Header]) -> bool:
    losses = [record["validation_loss"] for record in metrics if "validation_loss" in record]
    return bool(losses) and losses[-1] > _OVERFITTED * min(losses)
