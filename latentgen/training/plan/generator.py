"""The plan of one `fit`: its network, its views, and each stage's steps, batch and learning rate."""

import math
from dataclasses import asdict, dataclass, replace

from latentgen.config import Config
from latentgen.images.pixels import ImageShape
from latentgen.networks import backbones
from latentgen.networks.backbones import Architecture
from latentgen.storage import Header
from latentgen.training.plan.devices import DEVICES, USUAL_SECONDS, Device
from latentgen.training.plan.scaling import size_batch, size_network
from latentgen.training.plan.sight import STAND_IN_PRODUCTS, plan_sight
from latentgen.training.plan.stage import StagePlan
from latentgen.training.views import VIEWS, Offer, Situation

_STAGES = ("denoiser", "stand-in", "warm-start", "match", "paper")
# On a grid the denoiser is slow to learn, and matching in its view soon stops gaining.
_GRID_EMPHASIS = (1.5, 0.75, 0.625)
# A grid's networks spend as long on each stored activation as on this many multiplications.
_ACTIVATION_PRODUCTS = 80
# The image view's gradients bear this many times the configured rate.
_IMAGE_BOOST = 4
# In fewer CF steps than this, the image view's queries have not yet found the gaps.
_LEAST_IMAGE_STEPS = 100
# A default run with the image view is shorter for fewer examples than this.
_AMPLE_EXAMPLES = 2500
_STAND_IN_SHARE = 0.06
_STAND_IN_RATE = 6e-3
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
_IMAGE_VIEW_BYTES = 1_000_000_000


@dataclass(frozen=True)
class Job:
    """What a plan is made for. The budget is `steps`, `seconds` or neither.

    `image` is what the latents decode to, if the run can look at that, and `decoding` is as in `plan_sight`.
    An `architecture` replaces the rule's. A `continued` run starts from networks that learned these same
    examples.
    """

    shape: tuple[int, ...]
    examples: int
    tier: str
    classes: int = 0
    steps: int | None = None
    seconds: float | None = None
    image: ImageShape | None = None
    decoding: int = 0
    paper: bool = False
    architecture: Architecture | None = None
    continued: bool = False


@dataclass(frozen=True)
class GeneratorPlan:
    """`views` says how many generated latents each view sees in a step. `stages` are in their order.

    `seen_size` is the width and height of the pictures in the image view, if there is one.
    """

    architecture: Architecture
    views: dict[str, int]
    stages: dict[str, StagePlan]
    seen_size: tuple[int, int] | None = None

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
        pictures = _IMAGE_VIEW_BYTES if self.seen_size else 0
        return 4 * _WEIGHT_COPIES * self.architecture.parameters() + 2 * activations // parts + pictures

    def header(self) -> Header:
        """All of it that decides the result."""
        stages = {name: asdict(stage) for name, stage in self.stages.items()}
        for stage in stages.values():
            del stage["step_seconds"]
        seen_size = self.seen_size and list(self.seen_size)
        network = self.architecture.header()
        return {"network": network, "views": self.views, "seen_size": seen_size, "stages": stages}

    @classmethod
    def from_header(cls, header: Header) -> "GeneratorPlan":
        """Without its estimates of time. JSON has lost the order of the stages and the views."""
        stages = header["stages"]
        return cls(
            backbones.from_header(header["network"]),
            {name: header["views"][name] for name in sorted(header["views"], key=list(VIEWS).index)},
            {name: StagePlan(**stages[name], step_seconds=0) for name in sorted(stages, key=_STAGES.index)},
            header["seen_size"] and tuple(header["seen_size"]),
        )


def plan_generator(job: Job, config: Config) -> GeneratorPlan:
    """With the image view, if the job and the configuration allow it and the budget pays for it."""
    if config.image.view and config.match.share and not job.paper:
        few = min(1, job.examples / _AMPLE_EXAMPLES) ** 0.5
        plan = _budgeted(job, config, few * DEVICES[job.tier].patience)
        if plan.seen_size and plan.stages["match"].steps >= _LEAST_IMAGE_STEPS:
            return plan
    return _budgeted(replace(job, image=None), config, USUAL_SECONDS)


def _budgeted(job: Job, config: Config, default_seconds: float) -> GeneratorPlan:
    """A budget of steps buys the network that its time, at the usual network's pace, would."""
    length = (job.seconds or default_seconds) / USUAL_SECONDS
    plan = _timed(job, config, length)
    if job.steps and job.steps > plan.steps:
        plan = _timed(job, config, length * job.steps / plan.steps)
    timed = job.seconds or plan.seen_size
    steps = job.steps or (plan.steps if timed else min(plan.steps, _useful_steps(job, plan)))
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
    sight = plan_sight(job.image, job.shape, job.decoding, device, length)
    if job.paper:
        seconds = 2 * _step_seconds(device, batch * _effort(architecture))
        rate = config.paper.learning_rate * _gentleness(architecture)
        stages = {"paper": StagePlan(1, batch, rate, seconds)}
    else:
        # The CF stage gains more from extra steps than from large batches.
        matched = max(min(batch, 32), batch // 2)
        if sight and architecture.local_width:  # Any more would be seen by the patches alone.
            matched = min(matched, 32 * device.view_allowance if device.capacity * length >= 1 else 16)
        situation = Situation(architecture, matched, sight, device.view_allowance, config)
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
    views = {name: offer.latents for name, offer in offers.items()}
    return GeneratorPlan(architecture, views, stages, sight.size if sight else None)


def _tuned_stages(
    situation: Situation, batch: int, offers: dict[str, Offer], device: Device
) -> dict[str, StagePlan]:
    architecture = situation.architecture
    config = situation.config
    sight = situation.sight
    products = _effort(architecture)
    grid = bool(architecture.local_width)
    factors = [VIEWS[name].emphasis for name in offers] + [_GRID_EMPHASIS] * (grid and not sight)
    emphasis = [math.prod(column) for column in zip((1, 1, 1), *factors, strict=True)]
    gentleness = _gentleness(architecture)
    # A narrow MLP learns best at higher rates, if the batch is large enough to bear them.
    boost = gentleness * (1 if architecture.local_width else min(max(1, batch / (2 * architecture.width)), 2))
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
    seen = min(offer.latents for offer in offers.values()) if sight else situation.batch
    match = StagePlan(
        config.match.share * emphasis[2],
        situation.batch,
        config.match.learning_rate
        * gentleness
        * (_IMAGE_BOOST if sight else 1)
        * min(1, seen / 256) ** 0.5,  # Small batches are noisy.
        _step_seconds(device, situation.batch * products + sum(offer.products for offer in offers.values()))
        + len(offers) * device.overhead,
    )
    stages = {"denoiser": denoiser}
    if sight and sight.stand_in:
        stages["stand-in"] = _stand_in_stage(sight.size, device)
    return stages | {"warm-start": warm_start} | ({"match": match} if match.share else {})


def _stand_in_stage(size: tuple[int, int], device: Device) -> StagePlan:
    batch = 16 * device.view_allowance
    # Its narrow layers run at half of a device's usual speed.
    seconds = _step_seconds(device, 2 * batch * math.prod(size) * STAND_IN_PRODUCTS)
    return StagePlan(_STAND_IN_SHARE, batch, _STAND_IN_RATE, seconds, optimizer="muon")


def _effort(architecture: Architecture) -> float:
    """The multiplications that one latent's pass takes as long as."""
    cost = architecture.cost()
    return cost.products + (_ACTIVATION_PRODUCTS * cost.activations if architecture.local_width else 0)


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
