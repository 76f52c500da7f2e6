"""From `fit`'s options to a plan, and to the record by which its run is known."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

from latentgen.api.fitting.origin import Origin
from latentgen.autoencoders import TRAINED_HERE, Builtin
from latentgen.config import Config, Optimizer, Recipe, check_choice, load_config, parse_budget
from latentgen.progress import Notice, Progress
from latentgen.runtime.device import Runtime
from latentgen.storage import Header
from latentgen.training.plan.generator import GeneratorPlan, Job, plan_generator
from latentgen.workdir.dataset import Dataset
from latentgen.workdir.folder import Workdir
from latentgen.workdir.runs import DEFAULTS, run_config, run_settings

_OUTGROWN = 4


@dataclass(frozen=True)
class Options:
    """What the user chose. A time limit is in `seconds`."""

    recipe: Recipe
    optimizer: Optimizer
    conditional: bool
    seed: int
    steps: int | None
    seconds: float | None
    config: Config
    origin: Origin | None
    all_images: bool

    @classmethod
    def settle(
        cls,
        origin: Origin | None,
        config: Config | str | Path | None,
        time_limit: str | float | None,
        conditional: bool | None,
        all_images: bool,
        **given: object,
    ) -> "Options":
        """An option that is None takes its value from the `origin`'s run, or else the default."""
        theirs = origin.settings if origin else {}
        values: Header = {key: theirs.get(key, DEFAULTS[key]) if v is None else v for key, v in given.items()}
        if time_limit is not None:
            values["steps"] = given["steps"]
        elif given["steps"] is None:
            time_limit = theirs.get("time_limit")
        check_choice("--optimizer", values["optimizer"], get_args(Optimizer))
        check_choice("--recipe", values["recipe"], get_args(Recipe))
        return cls(
            **values,
            conditional="labels" in theirs if conditional is None else conditional,
            seconds=parse_budget(values["steps"], time_limit),
            config=load_config(config, run_config(theirs) if theirs else None),
            origin=origin,
            all_images=all_images or "all_images" in theirs,
        )


@dataclass(frozen=True)
class Request:
    """One run, worked out without reading a latent."""

    work: Workdir
    options: Options
    dataset: Dataset
    runtime: Runtime
    job: Job
    plan: GeneratorPlan

    @classmethod
    def make(cls, work: Workdir, options: Options, runtime: Runtime, progress: Progress) -> "Request":
        dataset = Dataset.open(
            work, conditional=options.conditional, all_images=options.all_images, progress=progress
        )
        job = Job(
            dataset.cache.latent_shape,
            dataset.examples,
            runtime.tier,
            len(dataset.classes()),
            options.steps,
            options.seconds,
            work.settings().image_shape,
            _decoding(work),
            options.recipe == "paper",
        )
        plan = plan_generator(job, options.config)
        if origin := options.origin:
            origin.notice_removed(dataset, progress)
            network = origin.architecture(job.classes, vars(options.config.network))
            if (ratio := plan.architecture.parameters() / network.parameters()) >= _OUTGROWN:
                larger = f"Without --from, this budget would train one {math.floor(ratio)} times as large."
                progress(Notice(f"The run keeps the network of {origin.name}. {larger}"))
            job = replace(job, architecture=network, continued=origin.learned_exactly(dataset))
            plan = plan_generator(job, options.config)
        return cls(work, options, dataset, runtime, job, plan)

    def without_pictures(self) -> "Request":
        job = replace(self.job, image=None)
        return replace(self, job=job, plan=plan_generator(job, self.options.config))

    def record(self) -> Header:
        """Everything that decides the result, as `run.json` holds it."""
        options = self.options
        record = {
            "recipe": options.recipe,
            "optimizer": options.optimizer,
            "seed": options.seed,
            "steps": options.steps,
            "time_limit": options.seconds,
            "config": run_settings(options.config),
            "runtime": [self.runtime.device.type, str(self.runtime.dtype)],
            "latents": self.dataset.cache.digest(),
            "plan": self.plan.header(),
        }
        if options.conditional:
            record["labels"] = self.dataset.labels_digest()
        if options.all_images:
            record["all_images"] = True
        if options.origin:
            record["from"] = {"name": options.origin.name, "generator": options.origin.sampler.identity()}
        return record


def _decoding(work: Workdir) -> int:
    """Only a decoder that was trained here is sure to be cheap enough to run at every step."""
    decoder = work.decoder() if work.autoencoder_family() in TRAINED_HERE else None
    return decoder.decoding_products() if isinstance(decoder, Builtin) else 0
