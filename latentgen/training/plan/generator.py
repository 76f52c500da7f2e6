"""The plan of one `fit`: its network, its views, and each stage's steps, batch and learning rate."""

import math
from dataclasses import asdict, dataclass, replace

from latentgen.config import Config
from latentgen.networks import backbones
from latentgen.networks.backbones import Architecture
from latentgen.storage import Header
from latentgen.training.plan.devices import DEVICES, USUAL_SECONDS, Device
from latentgen.training.plan.scaling import size_batch, size_network
from latentgen.training.plan.stage import StagePlan
from latentgen.training.views import VIEWS, Offer, Situation

_STAGES = ("denoiser", "warm-start", "match", "paper")
# On a grid the denoiser is slow to learn, and the CF stage soon stops gaining.
_GRID_EMPHASIS = (1.5, 0.75, 0.625)
# What Shampoo adds to a step: as much as this many more rows in the batch would, for each weight.
_SHAMPOO_ROWS = 200
# Whitened updates let convolutions learn at this many times the configured rate.
_GRID_BOOST = 3
# At their full rates, these stages would undo much of what trained weights had learned.
_CONTINUED_STAGES = ("denoiser", "warm-start")
_CONTINUED_RATE = 0.6
# The configured learning rates suit networks up to this size.
_USUAL_PARAMETERS = 2_000_000
# Over a whole stage, weight decay shrinks a weight by at most e to this power. More would erase its learning.
_MOST_DECAY = 12
# Copies of the weights: three networks, gradients, the optimizer's state, and a checkpoint of them all.
_WEIGHT_COPIES = 14


@dataclass(frozen=True)
class Job:
    """What a plan is made for. The budget is `steps`, `seconds` or neither.

    `decoding` is as in `Situation`. An `architecture` replaces the rule's. A `continued` run starts
    from networks that learned these same examples.
    """

    shape: tuple[int, ...]
    examples: int
    tier: str
    classes: int = 0
    steps: int | None = None
    seconds: float | None = None
    decoding: int = 0
    paper: bool = False
    architecture: Architecture | None = None
    continued: bool = False


@dataclass(frozen=True)
class GeneratorPlan:
    """`views` says how many generated latents each view sees in a step. `stages` are in their order."""

    architecture: Architecture
    views: dict[str, int]
    stages: dict[str, StagePlan]

    @property
    def batch(self) -> int:
        return max(stage.batch for stage in self.stages.values())

    @property
    def steps(self) -> int:
        return sum(stage.steps for stage in self.stages.values())

    @property
    def seconds(self) -> float:
        """An estimate, from the table of devices."""
        return sum(stage.seconds for stage in self.stages.values())

    def share_of_rest(self, name: str) -> float:
        """Under a time limit, the part of the remaining time that this stage gets."""
        shares = [stage.share for stage in self.stages.values()][list(self.stages).index(name) :]
        return shares[0] / sum(shares)

    def memory(self, tier: str, parts: int) -> int:
        """About how many bytes the networks and their training need."""
        activations = self.batch * self.architecture.cost().activations * DEVICES[tier].number_bytes
        return 4 * _WEIGHT_COPIES * self.architecture.parameters() + 2 * activations // parts

    def header(self) -> Header:
        """All of it that decides the result."""
        stages = {name: asdict(stage) for name, stage in self.stages.items()}
        for stage in stages.values():
            del stage["step_seconds"]
        return {"network": self.architecture.header(), "views": self.views, "stages": stages}

    @classmethod
    def from_header(cls, header: Header) -> "GeneratorPlan":
        """Without its estimates of time. JSON has lost the order of the stages and the views."""
        stages = header["stages"]
        return cls(
            backbones.from_header(header["network"]),
            {name: header["views"][name] for name in sorted(header["views"], key=list(VIEWS).index)},
            {name: StagePlan(**stages[name], step_seconds=0) for name in sorted(stages, key=_STAGES.index)},
        )


def plan_generator(job: Job, config: Config) -> GeneratorPlan:
    """A budget of steps buys the network that its time, at the usual network's pace, would."""
    plan = _timed(job, config, (job.seconds or USUAL_SECONDS) / USUAL_SECONDS)
    if job.steps and job.steps > plan.steps:
        plan = _timed(job, config, job.steps / plan.steps)
    steps = job.steps or (plan.steps if job.seconds else min(plan.steps, _useful_steps(job, plan)))
    stages = _divided(plan.stages, steps)
    if (denoiser := stages.get("denoiser")) and denoiser.rate:
        decay = min(denoiser.weight_decay, _MOST_DECAY / denoiser.rate / denoiser.steps)
        stages["denoiser"] = replace(denoiser, weight_decay=round(decay, 8))
    return replace(plan, stages=stages)


def _timed(job: Job, config: Config, length: float) -> GeneratorPlan:
    """The plan for `length` times the usual budget, with as many steps as there is time for."""
    device = DEVICES[job.tier]
    # The paper recipe has no denoiser to pay for, and gains little from more steps of a narrow network.
    sized_for = max(length, 1 / device.capacity) if job.paper else length
    architecture = job.architecture or size_network(
        job.shape, job.examples, job.classes, device, sized_for, config.network
    )
    batch = max(2, config.network.batch or size_batch(architecture, device, length))
    offers: dict[str, Offer] = {}
    if job.paper:
        seconds = 2 * _step_seconds(device, batch * architecture.cost().products)
        rate = config.paper.learning_rate * _gentleness(architecture)
        stages = {"paper": StagePlan(1, batch, rate, seconds)}
    else:
        # The CF stage gains more from extra steps than from large batches.
        situation = Situation(
            architecture, max(min(batch, 32), batch // 2), job.decoding, device.view_allowance, config
        )
        offers = {name: offer for name, view in VIEWS.items() if (offer := view.offer(situation))}
        stages = _tuned_stages(situation, batch, offers, device)
        for name in _CONTINUED_STAGES if job.continued else ():
            stages[name] = replace(stages[name], rate=stages[name].rate * _CONTINUED_RATE)
    whole = sum(stage.share for stage in stages.values())
    for name, stage in stages.items():
        steps = max(1, round(length * USUAL_SECONDS * stage.share / whole / stage.step_seconds))
        stages[name] = replace(
            stage, share=round(stage.share / whole, 6), rate=round(stage.rate, 10), steps=steps
        )
    return GeneratorPlan(architecture, {name: offer.latents for name, offer in offers.items()}, stages)


def _tuned_stages(
    situation: Situation, batch: int, offers: dict[str, Offer], device: Device
) -> dict[str, StagePlan]:
    architecture = situation.architecture
    config = situation.config
    products = architecture.cost().products
    factors = [VIEWS[name].emphasis for name in offers] + [_GRID_EMPHASIS] * bool(architecture.local_width)
    emphasis = [math.prod(column) for column in zip((1, 1, 1), *factors, strict=True)]
    gentleness = _gentleness(architecture)
    # A narrow MLP learns best at higher rates, if the batch is large enough to bear them.
    boost = gentleness * (1 if architecture.local_width else min(max(1, batch / (2 * architecture.width)), 2))
    grid = bool(architecture.local_width)
    denoiser = StagePlan(
        config.denoiser.share * emphasis[0],
        batch,
        config.denoiser.learning_rate * boost * (_GRID_BOOST if grid else 1),
        _step_seconds(device, batch * products + device.shampoo * _SHAMPOO_ROWS * architecture.parameters()),
        weight_decay=config.denoiser.weight_decay / max(1, boost),
        optimizer="shampoo" if device.shampoo else "muon" if grid else "adam",
    )
    # Each pair takes two passes for each of the solver's steps, and a pass is a third of a training step.
    solving = 2 * config.warm_start.solver_steps / config.warm_start.reuse / 3
    warm_start = StagePlan(
        config.warm_start.share * emphasis[1],
        batch,
        config.warm_start.learning_rate * boost,
        _step_seconds(device, (0.8 + solving) * batch * products),
    )
    match = StagePlan(
        config.match.share * emphasis[2],
        situation.batch,
        config.match.learning_rate
        * gentleness
        * min(1, situation.batch / 256) ** 0.5,  # Small batches are noisy.
        _step_seconds(device, situation.batch * products + sum(offer.products for offer in offers.values()))
        + len(offers) * device.overhead,
    )
    return {"denoiser": denoiser, "warm-start": warm_start} | ({"match": match} if match.share else {})


def _step_seconds(device: Device, products: float) -> float:
    return device.overhead + products / device.speed


def _gentleness(architecture: Architecture) -> float:
    """A factor on the learning rates, since a large network diverges at those of a small one."""
    return min(1, (_USUAL_PARAMETERS / architecture.parameters()) ** 0.25)


def _useful_steps(job: Job, plan: GeneratorPlan) -> int:
    """A default run on a small set stops short of the usual time."""
    least = 4000 if plan.architecture.local_width else 1500
    return round(max(least, 9 * job.examples**0.75) * DEVICES[job.tier].capacity ** 0.5)


def _divided(stages: dict[str, StagePlan], steps: int) -> dict[str, StagePlan]:
    """Share out `steps` so that the stages' times follow their shares. Each gets at least one."""
    weights = [stage.share / stage.step_seconds for stage in stages.values()]
    later = [max(1, round(steps * weight / sum(weights))) for weight in weights[1:]]
    counts = [max(1, steps - sum(later)), *later]
    return {name: replace(stages[name], steps=count) for name, count in zip(stages, counts, strict=True)}
