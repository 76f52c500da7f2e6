"""What limits a generator's quality, and the command that would help."""

import json
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from latentgen.api.runs import Run
from latentgen.api.workdir import Workdir
from latentgen.config import MAX_SIDE
from latentgen.evaluation.comparison import Scores
from latentgen.evaluation.scores import MAX_COPY_RATE
from latentgen.sampler import Sampler
from latentgen.storage import Header

Limit = Literal["autoencoder", "time", "data"]
_SMALL_SET, _OVERFITTED, _MORE = 5000, 1.005, 4


def read_metrics(folder: Path) -> list[Header]:
    path = folder / "metrics.jsonl"
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def verdict(
    work: Workdir, run: Run, sampler: Sampler, scores: Scores, decoded: Scores | None, real: Scores
) -> tuple[Limit, str, str]:
    """The limit, a sentence about it, and a command."""
    examples, settings = work.cache().counts()["train"], work.settings()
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
        other = shlex.quote(f"{work.path}-2")
        return (
            "autoencoder",
            sentence,
            f"latentgen encode {shlex.quote(settings.source)} {_better(work, sampler)} -w {other}",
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
    options = (
        f"{'--conditional ' if sampler.classes else ''}--steps {_MORE * max(500, sampler.training['steps'])}"
    )
    return (
        "time",
        "Training time limits quality: the generator has not overfitted yet.",
        work.command(f"fit {options}"),
    )


def _better(work: Workdir, sampler: Sampler) -> str:
    """Options for a better autoencoder."""
    if log := read_metrics(work.autoencoder_training):
        return f"--steps {_MORE * max(500, log[-1]['step'])}"
    decoder = sampler.required_decoder()
    if decoder.family == "diffusers" and 2 * max(decoder.shape.size) <= MAX_SIDE:
        return f"{work.autoencoder_options()} --size {2 * decoder.shape.width}x{2 * decoder.shape.height}"
    return "--autoencoder stabilityai/sd-vae-ft-mse"


def _overfitted(metrics: Sequence[Header]) -> bool:
    losses = [record["validation_loss"] for record in metrics if "validation_loss" in record]
    return bool(losses) and losses[-1] > _OVERFITTED * min(losses)
