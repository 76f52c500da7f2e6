"""What `fit --dry-run` reports."""

from dataclasses import dataclass

from latentgen.api.fitting.request import Request
from latentgen.storage import Header
from latentgen.workdir.runs import matching_runs

# Python and torch, and the tables that scores are computed from.
_BASE_BYTES = 1_000_000_000


@dataclass(frozen=True)
class Planned:
    """`network`, `views`, `seen_size` and `stages` are the plan, as `run.json` would hold it.

    `seconds` and `memory_bytes` are estimates for a typical device of this kind. Under a time limit, so are
    the steps. `run` names the run that already has this plan, if there is one.
    """

    parameters: int
    batch: int
    steps: int
    seconds: float
    memory_bytes: int
    device: str
    examples: int
    network: Header
    views: dict[str, int]
    seen_size: list[int] | None
    stages: dict[str, Header]
    run: str | None
    finished: bool
    trained: bool = False


def forecast(request: Request, name: str | None) -> Planned:
    plan = request.plan
    resources = request.options.config.resources
    dataset = request.dataset
    held = min(len(dataset.train), dataset.room(request.runtime, resources.latent_megabytes))
    latents = (held + len(dataset.validation[: held // 8])) * dataset.cache.example_bytes
    same = [run for run in matching_runs(request.work, request.record()) if name in (None, run.name)]
    return Planned(
        parameters=plan.architecture.parameters(),
        batch=plan.batch,
        steps=plan.steps,
        seconds=request.options.seconds or round(plan.seconds, 1),
        memory_bytes=_BASE_BYTES + latents + plan.memory(request.job.tier, resources.parts),
        device=request.job.tier,
        examples=request.job.examples,
        **plan.header(),
        run=same[0].name if same else None,
        finished=bool(same) and same[0].finished,
    )
