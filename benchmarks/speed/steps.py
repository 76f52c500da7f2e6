"""The CF distance, and one step of each training stage."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path

import torch

from benchmarks.speed.timing import milliseconds
from latentgen.cf import cf_distance
from latentgen.config import Config
from latentgen.progress import silent
from latentgen.runtime.device import Runtime
from latentgen.training import recipes
from latentgen.training.data import Examples, Latents
from latentgen.training.loop import Trainer
from latentgen.training.plan import plan_generator
from latentgen.training.stages.contract import Stage


def complex_distance(x: torch.Tensor, y: torch.Tensor, queries: torch.Tensor) -> torch.Tensor:
    """The distance as it is usually written."""
    return (torch.exp(1j * (x @ queries.T)).mean(0) - torch.exp(1j * (y @ queries.T)).mean(0)).abs().mean()


def distance_row(runtime: Runtime, samples: int, dimensions: int, queries: int) -> list[str]:
    stream = runtime.stream(0, "distance")
    x, y = (
        stream.normal(samples, dimensions),
        (1.2 * stream.normal(samples, dimensions) + 0.1).requires_grad_(),
    )
    t = (stream.normal(queries, dimensions) / dimensions**0.5).requires_grad_()

    def both_ways(distance: Callable[..., torch.Tensor], *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        value = distance(*inputs)
        return value.detach(), *torch.autograd.grad(value, inputs[1:])

    def ours() -> tuple[torch.Tensor, ...]:
        return both_ways(runtime.autocast()(cf_distance), x, y, t)

    exact = both_ways(complex_distance, *(tensor.cpu().double() for tensor in (x, y, t)))
    error = max(float((a.cpu() - b).norm() / b.norm()) for a, b in zip(ours(), exact, strict=True))
    # Taking turns, so that a change in the machine's speed meets both.
    jobs = (lambda: both_ways(complex_distance, x, y, t), ours)
    turns = [[milliseconds(job, runtime, calls=4, rounds=1) for job in jobs] for _ in range(9)]
    plain, fast = map(statistics.median, zip(*turns, strict=True))
    size = f"{samples} x {dimensions} x {queries}"
    return [size, f"{plain:.1f} ms", f"{fast:.1f} ms", f"{plain / fast:.1f}x", f"{error:.1e}"]


class StepTimer(Trainer):
    """Times each stage's step in place of training it."""

    times: dict[str, float]

    def train(self, stage: Stage, steps: int, time_share: float = 1.0) -> None:
        numbers, rates = count(), [1e-5] * len(stage.optimizers)
        self.times[stage.name] = milliseconds(lambda: self.step(stage, next(numbers), rates), self.runtime)


def step_times(runtime: Runtime, tier: str, config: Config, optimizer: str = "gnn") -> dict[str, float]:
    timer, stream, times = StepTimer(runtime, 0, Path(), silent), runtime.stream(0, "steps"), {}
    for latent in ((128,), (4, 16, 16)):
        timer.times, plan = {}, plan_generator(latent, 24_000, tier, config.network, None)
        data = Latents.normalise(
            Examples(stream.normal(6000, *latent)), Examples(stream.normal(200, *latent))
        )
        recipes.tuned(timer, data, plan, config, optimizer)
        times |= {f"{name}, {'x'.join(map(str, latent))}": value for name, value in timer.times.items()}
    return times


def step_rows(runtime: Runtime, *, compiled: bool) -> Iterator[list[str]]:
    """Plain float32, the default and optionally compiled, then the match step with no network to steer it."""
    config, exact = Config(), replace(runtime, dtype=torch.float32)
    fast = step_times(runtime, runtime.tier, config)
    plain = fast if exact == runtime else step_times(exact, runtime.tier, config)
    unsteered = step_times(runtime, runtime.tier, replace(config, match=replace(config.match, steer=False)))
    graphs = compiled and step_times(
        runtime, runtime.tier, replace(config, resources=replace(config.resources, compile=True))
    )
    for name, time in fast.items():
        share = f"{1 - unsteered[name] / time:.0%}" if name.startswith("match") else ""
        yield [
            name,
            f"{plain[name]:.1f} ms",
            f"{time:.1f} ms",
            f"{graphs[name]:.1f} ms" if graphs else "",
            share,
        ]
