"""What limits a generator's quality, and the command that would help.

docs/benchmarks.md shows what each piece of advice gained when it was followed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from latentgen.api.scoring.inputs import Judging
from latentgen.api.scoring.result import Entry, Limit
from latentgen.api.scoring.subjects import Generated, Subject
from latentgen.config import MAX_SIDE
from latentgen.evaluation.comparison import Scores
from latentgen.evaluation.scores import MAX_COPY_RATE
from latentgen.evaluation.tables import number
from latentgen.progress import listing
from latentgen.training.plan.sight import LEAST_SIDE
from latentgen.workdir.hints import fit_from
from latentgen.workdir.runs import Run, read_metrics

_OVERFITTED = 1.005
# Shares of the gap to real images. Below the first, more training of the generator gains the most. Above the
# second, it can gain next to nothing.
_MOSTLY_AUTOENCODER = 0.75
_ALL_AUTOENCODER = 0.9
# The advice for more time is to add this many times what has been spent.
_MORE = 3
_LEAST_STEPS = 500
_AMPLE_DECODER_STEPS = 1000


@dataclass(frozen=True)
class Yardsticks:
    """The scores of `count` images from each of three sets, against as many test images."""

    mixture: Scores
    reconstructions: Scores | None
    real: Scores
    count: int


@dataclass(frozen=True)
class Advice:
    beats_mixture: bool
    limit: Limit | None
    verdict: str
    next: str | None


def advise(judging: Judging, subject: Subject, scores: Scores, beside: Yardsticks) -> Advice:
    beats = scores.fd < beside.mixture.fd
    sentences = []
    if not beats:
        figures = f"FD {number(scores.fd)} against {number(beside.mixture.fd)} on {beside.count:,} samples"
        sentences.append(f"{subject.name} loses to a plain Gaussian mixture: {figures}.")
    if not isinstance(subject, Generated):
        return Advice(beats, None, " ".join(sentences) or f"{subject.name} beats a Gaussian mixture.", None)
    limit, sentence, command = _limit(judging, subject, scores, beside, beats=beats)
    return Advice(beats, limit, " ".join([*sentences, sentence]), command)


def overall(entries: Sequence[Entry], best: Entry) -> str:
    """The verdict on several entries: which lose to the mixture, which is best, and what limits that one."""
    if len(entries) == 1:
        return best.verdict
    losers = [entry.name for entry in entries if not entry.beats_mixture]
    lost = [f"A plain Gaussian mixture beats {listing(losers)}."] if losers else []
    second = sorted(entries, key=lambda entry: entry.fd)[1]
    # The upper end of an interval is the estimate plus its margin of error.
    close = best.fd_interval and second.fd <= best.fd_interval[1]
    lead = f", but its lead over {second.name} is within the noise" if close else ""
    return " ".join([*lost, f"{best.name} has the lowest distance{lead}.", best.verdict])


def _limit(
    judging: Judging, subject: Generated, scores: Scores, beside: Yardsticks, *, beats: bool
) -> tuple[Limit, str, str | None]:
    work = judging.work
    run = subject.run
    request = run.request()
    training = subject.sampler.training
    real = beside.real
    if scores.copy_rate > max(2 * MAX_COPY_RATE, 2 * real.copy_rate):
        return _more_data(
            judging, f"{scores.copy_rate:.0%} of the samples are near-copies of training images"
        )
    if not beats and (request["recipe"] == "paper" or request["optimizer"] == "gaussian"):
        changes = {"recipe": "tuned", "optimizer": "gnn", **_longer(run, training)}
        sentence = "The training method limits quality: the default one learns far more in the same time."
        return "recipe", sentence, fit_from(work, run, changes)
    decoded = beside.reconstructions
    share = min(1, (decoded.fd - real.fd) / max(scores.fd - real.fd, 1e-30)) if decoded else 0
    blamed = f"it causes {share:.0%} of the gap to real images"
    if share > _MOSTLY_AUTOENCODER and (command := _better_autoencoder(judging)):
        return "autoencoder", f"The autoencoder limits quality: {blamed}.", command
    if share > _ALL_AUTOENCODER:
        larger = (
            "A new work folder with a larger latent, set under [autoencoder] in --config, would lift that."
        )
        return "autoencoder", f"The autoencoder limits quality: {blamed}. {larger}", None
    # With the image view, the last stage goes on gaining long after the first has stopped.
    if training["kept"] == "parent" or ("image" not in training.get("views", ()) and _overfitted(run)):
        examples = judging.cache.counts()["train"]
        return _more_data(judging, f"{examples:,} training examples have little more to teach")
    sentence = "Training time limits quality: the generator has more to learn from these images."
    return "time", sentence, fit_from(work, run, _longer(run, training))


def _more_data(judging: Judging, reason: str) -> tuple[Limit, str, str]:
    sentence = f"The amount of data limits quality: {reason}, so add more and encode again."
    return "data", sentence, judging.work.encode_command()


def _longer(run: Run, training: dict[str, int]) -> dict[str, object]:
    done = training["steps"] + training.get("earlier_steps", 0)
    return {"steps": _MORE * max(_LEAST_STEPS, done)}


def _better_autoencoder(judging: Judging) -> str | None:
    """Tuning a decoder keeps the cache and the runs, but gains little unless its training was cut short."""
    work = judging.work
    decoder = judging.decoder
    assert decoder
    log = read_metrics(work.autoencoder_training)
    budgeted = work.settings().training.keys() & {"steps", "time-limit"}
    if budgeted and log and log[-1]["step"] < _AMPLE_DECODER_STEPS and not work.tuned_decoder.exists():
        return work.encode_command({"tune-decoder": True})
    if decoder.shape.has_alpha or min(decoder.shape.size) < LEAST_SIDE:  # No pretrained one suits those.
        return None
    elsewhere = {"workdir": f"{work.path}-2"}
    if decoder.family == "diffusers" and 2 * max(decoder.shape.size) <= MAX_SIDE:
        return work.encode_command(
            {"size": f"{2 * decoder.shape.width}x{2 * decoder.shape.height}"} | elsewhere
        )
    files = ("weights", "encoder-weights", "decoder-weights")
    own = ("size", "alpha", "revision", "subfolder", "variant", "pixel-range", *files)
    return work.encode_command({**dict.fromkeys(own), "autoencoder": "stabilityai/sd-vae-ft-mse"} | elsewhere)


def _overfitted(run: Run) -> bool:
    losses = [record["validation_loss"] for record in read_metrics(run.path) if "validation_loss" in record]
    return bool(losses) and losses[-1] > _OVERFITTED * min(losses)
