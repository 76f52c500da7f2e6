"""Carrying out a plan in a run's folder."""

import copy
import math
from dataclasses import asdict, replace
from functools import partial

from latentgen import storage
from latentgen.api.fitting.equipment import Equipment
from latentgen.api.fitting.request import Request
from latentgen.autoencoders import Sealed
from latentgen.errors import InputError, LatentgenError
from latentgen.images.pixels import to_bytes
from latentgen.images.sheets import sheet_bytes
from latentgen.networks.backbones import format_1
from latentgen.progress import Notice
from latentgen.runtime.device import is_out_of_memory
from latentgen.sampling.sampler import Sampler
from latentgen.training.checkpoint import Checkpoint
from latentgen.training.loop import Trainer
from latentgen.training.plan.generator import GeneratorPlan, plan_generator
from latentgen.training.recipes import Recipe
from latentgen.training.stages.contract import Stage
from latentgen.training.stages.match import MatchStage
from latentgen.training.stages.warm_start import WarmStartStage
from latentgen.workdir import originals
from latentgen.workdir.runs import Run


def train(request: Request, run: Run, trainer: Trainer, equipment: Equipment) -> Sampler:
    options = request.options
    origin = options.origin
    runtime = request.runtime
    resources = options.config.resources
    decoder = equipment.decoder
    inherited = copy.deepcopy(origin.sampler.normaliser) if origin else None
    data = request.dataset.latents(
        runtime, resources.latent_megabytes, each_dimension=request.job.paper, inherited=inherited
    )
    if data.windows:
        trainer.progress(Notice(f"To bound memory, the latents are read in {data.windows.count} turns."))

    def preview(stage: Stage, step: int) -> None:
        if decoder and not isinstance(decoder, Sealed) and isinstance(stage, WarmStartStage | MatchStage):
            current = Sampler(stage.selection.best, data.normaliser, decoder, runtime.alone, {}, data.classes)
            images = to_bytes(current.sample(min(64, decoder.batch_size())))
            path = run.preview_file(trainer.steps_done + step, stage.name)
            storage.write_bytes(path, sheet_bytes(images, "preview"), durable=False)

    trainer.on_review = preview
    stored = run.request().get("plan")
    plan = GeneratorPlan.from_header(stored) if stored else _format_1_plan(request, run)
    parent = origin.parent() if origin else None
    recipe = Recipe(trainer, data, plan, options.config, options.optimizer, decoder, parent)
    if plan.seen_size:
        if obstacle := equipment.obstacle():
            raise InputError(f"{run.name} was started with the image view, and needs it to go on. {obstacle}")
        recipe = replace(recipe, perception=equipment.perception)
        if equipment.has_originals and math.prod(plan.seen_size) <= originals.MOST_PIXELS:
            recipe = replace(recipe, originals=partial(originals.load, request.work, request.dataset.cache))
    try:
        selection = recipe.paper() if request.job.paper else recipe.tuned()
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise LatentgenError(
            f"Training ran out of memory on {runtime.device}. To continue, give --config a file that sets "
            f"`parts = {2 * resources.parts}` under [resources]."
        ) from error
    training = {
        "recipe": options.recipe,
        "optimizer": options.optimizer,
        "seed": options.seed,
        "steps": trainer.steps_done,
        "earlier_steps": origin.steps if origin else 0,
        "views": list(plan.views),
        "kept": selection.origin,
        "validation_score": selection.score,
        **asdict(selection.copying),
    }
    if options.all_images or (origin and origin.sampler.training.get("all_images")):
        training["all_images"] = True
    return Sampler(selection.best, data.normaliser, None, runtime, training, data.classes).sort_classes()


def _format_1_plan(request: Request, run: Run) -> GeneratorPlan:
    """An unfinished run of format 1 has no plan, and goes on with the network in its first checkpoint."""
    paper = request.job.paper
    if not (path := run.checkpoint_file("paper" if paper else "denoiser")).exists():
        return request.plan
    tensors = Checkpoint.read(path).tensors
    weights = storage.under_prefix("stage.selection.best.backbone" if paper else "stage.best", tensors)
    network = format_1.from_weights(weights, request.job.shape, request.job.classes)
    plan = plan_generator(replace(request.job, architecture=network, image=None), request.options.config)
    if not paper and not storage.under_prefix("optimizer1", tensors):
        rate = request.options.config.denoiser.learning_rate
        plan.stages["denoiser"] = replace(plan.stages["denoiser"], optimizer="adam", rate=rate)
    return plan
