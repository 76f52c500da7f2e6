"""Whether a finished run went wrong, from the held-out checks in its log."""

from dataclasses import dataclass

from latentgen.evaluation.scores import Copying
from latentgen.storage import Header
from latentgen.workdir.runs import Run, read_metrics

_FALLBACKS = {
    "gaussian": "a Gaussian fit of the latents",
    "warm-start": "the warm start",
    "parent": "the generator that it started from",
}
# Samples that vary less than this share of what real latents do have collapsed.
_LEAST_SPREAD = 0.5
# A score is clearly worse than another beyond this share of it, plus the noise of a score near zero.
_MARGIN = 0.15
_NOISE = 0.1
# A trial run of a few steps often ends a little worse, which says nothing about its settings.
_TRIAL_STEPS = 300
_TRIAL_LENIENCE = 10
_REMEDY = "Try another --seed, more --steps, or lower learning rates with --config."


@dataclass(frozen=True)
class Outcome:
    """A run has a `failure` if it learned nothing of use. `warnings` are about one that can still be used."""

    failure: str | None
    warnings: list[str]

    @classmethod
    def of(cls, run: Run, dimensions: int) -> "Outcome":
        training = run.training()
        checks = [record for record in read_metrics(run.path) if "gaussian_score" in record]
        kept = next((c for c in checks if c["validation_score"] == training["validation_score"]), None)
        lenience = _TRIAL_LENIENCE if training["steps"] < _TRIAL_STEPS else 1
        fault = _fault(checks[-1], lenience) if checks else None
        if kept and (own := _fault(kept, lenience)):
            return cls(f"{run.name} failed: {own}. {_REMEDY}", [])
        if fault and training["kept"] == "gaussian":
            return cls(f"{run.name} failed: {fault}. It holds only {_FALLBACKS['gaussian']}. {_REMEDY}", [])
        warnings = []
        if fault:
            warnings.append(
                f"Kept {_FALLBACKS.get(training['kept'], 'an earlier generator')}: {fault}. {_REMEDY}"
            )
        elif training["kept"] in _FALLBACKS:
            warnings.append(
                f"Kept {_FALLBACKS[training['kept']]}: later training scored worse on held-out latents, or "
                "came too near the training set. More images or more time would help."
            )
        elif kept and kept["validation_score"] >= kept["gaussian_score"]:
            warnings.append(f"The generator is no better than {_FALLBACKS['gaussian']}. Train it for longer.")
        if Copying(training["novelty"], training["copy_rate"]).violation(dimensions):
            warnings.append(
                "Even the safest generator's samples are nearer to the training set than unseen data is "
                f"(novelty {training['novelty']:.2f}, copy rate {training['copy_rate']:.1%}). "
                "Look at them before you share them."
            )
        return cls(None, warnings)


def _fault(check: Header, lenience: float) -> str | None:
    if check["spread"] < _LEAST_SPREAD:
        return f"training collapsed, to samples with {check['spread']:.0%} of the real ones' variety"
    gaussian = check["gaussian_score"]
    if not check["validation_score"] <= gaussian + lenience * (_MARGIN * abs(gaussian) + _NOISE):
        return "training ended worse than a Gaussian"
    return None
