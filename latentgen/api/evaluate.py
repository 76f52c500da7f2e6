"""`eval`: how good samples are, whether they copy, and what limits their generator."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from latentgen import storage
from latentgen.api.load import built
from latentgen.api.outputs import publish
from latentgen.api.scoring import whole
from latentgen.api.scoring.advice import Yardsticks, advise, overall
from latentgen.api.scoring.gates import Gates
from latentgen.api.scoring.inputs import Judging
from latentgen.api.scoring.result import Entry, Evaluated
from latentgen.api.scoring.sets import Compared
from latentgen.api.scoring.subjects import Generated, Subject, Supplied
from latentgen.config import DEFAULT_FEATURES, MAX_SCORED, MIN_SCORED, Reference, check_choice
from latentgen.errors import GateMissed, InputError
from latentgen.evaluation import report
from latentgen.evaluation.comparison import compare_whole
from latentgen.evaluation.features import INCEPTION, Features
from latentgen.evaluation.moments import Moments
from latentgen.progress import Notice, Progress, silent
from latentgen.runtime.device import Runtime
from latentgen.workdir.folder import PathLike, Workdir
from latentgen.workdir.runs import Run, finished_run, read_metrics

_ON_CPU = 1000
_ON_GPU = 10_000
# Beside a comparison with the whole set, the verdict rests on this many held-out images.
_VERDICT_LEAST = 32
_VERDICT_MOST = 128


def evaluate(
    n: int | None = None,
    output: PathLike | None = None,
    *,
    workdir: PathLike | None = None,
    name: str | Sequence[str] | None = None,
    images: PathLike | Sequence[PathLike] | None = None,
    autoencoder: str | None = None,
    reference: Reference = "test",
    features: str = DEFAULT_FEATURES,
    feature_weights: PathLike | None = None,
    max_fd: float | None = None,
    min_recall: float | None = None,
    max_copy_rate: float | None = None,
    overwrite: bool = False,
    seed: int = 0,
    device: str = "auto",
    precision: str = "auto",
    progress: Progress = silent,
) -> Evaluated:
    """Score samples against real images, and write a report. A missed gate then raises `GateMissed`.

    The samples are those of the latest run, or of each run in `name` and each source in `images`.
    `reference="all"` compares `n` of them with the whole set, as papers do, in place of the test split.
    """
    if n is not None and not MIN_SCORED <= n <= MAX_SCORED:
        raise InputError(f"-n must be from {MIN_SCORED} to {MAX_SCORED:,}, not {n}.")
    check_choice("--reference", reference, get_args(Reference))
    gates = Gates(max_fd, min_recall, max_copy_rate)
    work = Workdir(workdir)
    runtime = Runtime.choose(device, precision)
    names = [name] if isinstance(name, str) else list(name or ())
    sources = [images] if isinstance(images, str | os.PathLike) else list(images or ())
    runs = [finished_run(work, each) for each in dict.fromkeys(names)]
    if not (runs or sources):
        runs = [finished_run(work, None)]
    cache = work.ready_cache()
    decoder = built(work.decoder(), autoencoder, remembered=True)
    weights = Path(feature_weights).expanduser() if feature_weights else None
    network = Features(features, decoder.shape, runtime, weights) if decoder else None
    judging = Judging(work, cache, decoder and runtime.place(decoder), network, runtime, progress)
    subjects = _subjects(judging, runs, sources, seed)
    count = _count(judging, subjects, n, reference)
    few = min(count, max(_VERDICT_LEAST, min(count // 20, _VERDICT_MOST)))
    sets = Compared(judging, subjects, count if reference == "test" else few, seed)
    path = work.report if output is None else Path(output)
    result = _result(sets, whole.real_moments(judging) if reference == "all" else None, count, gates, path)
    for subject, entry in zip(subjects, result.entries, strict=True):
        if subject.run:
            scores = {key: getattr(entry, key) for key in ("fd", "fid", "precision", "recall", "held_out")}
            subject.run.save_score(scores | {"protocol": result.protocol, "decoder": work.decoder_version()})
    logs = {run.name: read_metrics(run.path) for run in runs}
    page = report.render(result, sets.pictures(), logs, sets.gaps())
    storage.remove_abandoned(path.parent)
    publish(path, [page], overwrite=overwrite or output is None)
    if result.missed:
        raise GateMissed(f"Quality gate missed: {'; '.join(result.missed)}.", result)
    return result


def _subjects(judging: Judging, runs: list[Run], sources: list[PathLike], seed: int) -> list[Subject]:
    """A source is called by the last part of its path, since the report is for passing on."""
    subjects: list[Subject] = [Generated(judging, run, seed) for run in runs]
    for path in dict.fromkeys(Path(source).expanduser() for source in sources):
        name = path.resolve().name
        taken = any(subject.name == name for subject in subjects)
        subjects.append(Supplied(judging, path, f"{name} ({len(subjects) + 1})" if taken else name))
    return subjects


def _count(judging: Judging, subjects: list[Subject], asked: int | None, reference: Reference) -> int:
    """How many samples to score. FD falls with their number, so every subject gives as many."""
    if reference == "all":
        whole.check_possible(judging)
        count = asked or MAX_SCORED
    else:
        count = asked or (_ON_GPU if judging.runtime.device.type == "cuda" else _ON_CPU)
        held_out = min(judging.cache.counts()[split] for split in ("validation", "test"))
        if asked and asked > held_out:
            advice = f"--reference all would score {asked:,} against the whole set."
            judging.progress(Notice(f"The held-out splits allow at most {held_out:,} samples. {advice}"))
        count = min(count, max(held_out, MIN_SCORED))
    for subject in subjects:
        if subject.available and subject.available < count:
            count = subject.available
            judging.progress(Notice(f"Scoring {count:,} samples, since {subject.name} has no more."))
    return count


def _result(sets: Compared, everything: Moments | None, count: int, gates: Gates, path: Path) -> Evaluated:
    """With the moments of `everything`, the comparison with the test split serves only for the verdicts."""
    judging = sets.judging
    network = judging.features
    decoded = None if judging.imported else sets.scores("reconstructions")
    beside = Yardsticks(sets.scores("mixture"), decoded, sets.scores("real"), len(sets.test))
    entries = [_entry(sets, subject, beside, everything, count) for subject in sets.subjects]
    best = min(entries, key=lambda entry: entry.fd)
    kind = "images" if decoded else "decoded latents" if network else "latents"
    count = count if everything else len(sets.test)
    against = f"all {everything.count:,}" if everything else f"{count:,} test"
    seen = f" at {network.shape}; {network}" if network else ", with no decoder"
    return Evaluated(
        **vars(replace(best, verdict=overall(entries, best))),
        entries=entries,
        protocol=f"{'FD' if best.fid is None else 'FID'} of {count:,} samples against {against} {kind}{seen}",
        features=network.name if network else "latent",
        reference=kind,
        split="all" if everything else "test",
        count=count,
        reference_count=everything.count if everything else count,
        mixture=None if everything else beside.mixture,
        reconstructions=None if everything else decoded,
        real=None if everything else beside.real,
        report=path,
        missed=gates.missed(entries),
    )


def _entry(
    sets: Compared, subject: Subject, beside: Yardsticks, everything: Moments | None, count: int
) -> Entry:
    judging = sets.judging
    scores = sets.scores(subject)
    advice = advise(judging, subject, scores, beside)
    if everything:
        scores = compare_whole(whole.sample_moments(subject, count), everything, sets.copying(subject))
    return Entry(
        **vars(scores),
        **vars(advice),
        name=subject.name,
        run=subject.run.name if subject.run else None,
        images=subject.path if isinstance(subject, Supplied) else None,
        fid=scores.fd if judging.features and judging.features.name == INCEPTION else None,
        classes={} if everything else sets.by_class(subject),
        classification=None if everything else sets.classification(subject),
        held_out=not everything and (not subject.run or subject.run.holds_out()),
    )
