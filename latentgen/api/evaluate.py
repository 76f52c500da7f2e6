"""`eval`: how good a generator is, what limits it, and whether it copies."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from latentgen import storage
from latentgen.api.load import from_workdir, with_code
from latentgen.api.outputs import publish
from latentgen.api.scoring.advice import Limit, read_metrics, verdict
from latentgen.api.scoring.inputs import Judging
from latentgen.api.scoring.sets import Compared
from latentgen.config import DEFAULT_FEATURES, MAX_SCORED, MIN_SCORED
from latentgen.errors import GateMissed, InputError
from latentgen.evaluation import report
from latentgen.evaluation.classifier import Classification
from latentgen.evaluation.comparison import Scores
from latentgen.evaluation.features import INCEPTION, Features
from latentgen.progress import Progress, silent
from latentgen.runtime.device import Runtime
from latentgen.workdir.folder import PathLike, Workdir
from latentgen.workdir.runs import finished_run

_ON_CPU, _ON_GPU = 1000, 10_000


@dataclass(frozen=True)
class Evaluated(Scores):
    """The generator's scores on `count` samples, and beside them those of three other sets as large.

    `fid` repeats `fd` where the features are Inception's. `classes` has what can be measured for each class.
    `held_out` is False if the run also trained on the test split.
    """

    fid: float | None
    run: str
    features: str
    reference: str
    count: int
    mixture: Scores
    reconstructions: Scores | None
    real: Scores
    classes: dict[str, dict[str, Any]]
    classification: Classification | None
    held_out: bool
    limit: Limit
    verdict: str
    next: str
    report: Path
    missed: list[str]


def evaluate(
    n: int | None = None,
    output: PathLike | None = None,
    *,
    workdir: PathLike | None = None,
    name: str | None = None,
    autoencoder: str | None = None,
    features: str = DEFAULT_FEATURES,
    max_fd: float | None = None,
    min_recall: float | None = None,
    max_copy_rate: float | None = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = silent,
) -> Evaluated:
    """Score a run against held-out images and write its report. A missed gate then raises `GateMissed`."""
    _check_options(n, max_fd, min_recall, max_copy_rate)
    work, runtime = Workdir(workdir), Runtime.choose(device, precision)
    run = finished_run(work, name)
    sampler = with_code(from_workdir(work, run.name, runtime), autoencoder, remembered=True)
    network = Features(features, sampler.decoder.shape, runtime) if sampler.decoder else None
    judging = Judging(work, work.ready_cache(), sampler, network, progress)
    held_out = "all_images" not in run.request()
    most = n or (_ON_GPU if runtime.device.type == "cuda" else _ON_CPU)
    sets = Compared(judging, most, seed, held_out=held_out)
    scores, real = sets.scores("generator"), sets.scores("real")
    decoded = None if judging.imported else sets.scores("reconstructions")
    limit, sentence, command = verdict(work, run, sampler, scores, decoded, real)
    result = Evaluated(
        **vars(scores),
        fid=scores.fd if network and network.name == INCEPTION else None,
        run=run.name,
        features=network.name if network else "latent",
        reference="images" if decoded else "decoded latents" if network else "latents",
        count=len(sets.test),
        mixture=sets.scores("mixture"),
        reconstructions=decoded,
        real=real,
        classes=sets.by_class(),
        classification=sets.classification(),
        held_out=held_out,
        limit=limit,
        verdict=sentence,
        next=command,
        report=work.report if output is None else Path(output),
        missed=_missed(scores, max_fd, min_recall, max_copy_rate),
    )
    page = report.render(result, sets.pictures(), read_metrics(run.path), sets.gaps())
    storage.remove_abandoned(result.report.parent)
    publish(result.report, [page], overwrite=overwrite or output is None)
    if result.missed:
        raise GateMissed(f"Quality gate missed: {'; '.join(result.missed)}.", result)
    return result


def _check_options(
    n: int | None, max_fd: float | None, min_recall: float | None, max_copy_rate: float | None
) -> None:
    if n is not None and not MIN_SCORED <= n <= MAX_SCORED:
        raise InputError(f"-n must be from {MIN_SCORED} to {MAX_SCORED:,}, not {n}.")
    if max_fd is not None and not max_fd >= 0:
        raise InputError(f"--max-fd must be 0 or more, not {max_fd}.")
    for option, share in (("--min-recall", min_recall), ("--max-copy-rate", max_copy_rate)):
        if share is not None and not 0 <= share <= 1:
            raise InputError(f"{option} is a share from 0 to 1, not {share}. Write 3% as 0.03.")


def _missed(
    scores: Scores, max_fd: float | None, min_recall: float | None, max_copy_rate: float | None
) -> list[str]:
    missed = []
    if max_fd is not None and not scores.fd <= max_fd:
        missed.append(f"FD {scores.fd:.4g} is over --max-fd {max_fd:g}")
    if min_recall is not None and not scores.recall >= min_recall:
        missed.append(f"recall {scores.recall:.3f} is under --min-recall {min_recall:g}")
    if max_copy_rate is not None and not scores.copy_rate <= max_copy_rate:
        missed.append(f"copy rate {scores.copy_rate:.3f} is over --max-copy-rate {max_copy_rate:g}")
    return missed
