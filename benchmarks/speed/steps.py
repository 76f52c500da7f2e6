"""The CF distance, and one step of each training stage."""

import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count

import torch

from benchmarks.speed.timing import milliseconds
from benchmarks.stages import Case
from latentgen.cf import cf_distance
from latentgen.config import Config
from latentgen.images.pixels import ImageShape
from latentgen.progress import Notice
from latentgen.runtime.device import Runtime
from latentgen.training.step import Step

TIMED = {
    "64 px": Case(image=ImageShape(3, 64, 64), config=Config(), examples=24_000),
    "128": Case((128,), config=Config(), examples=24_000),
    "4x32x32": Case((4, 32, 32), config=Config(), examples=24_000),
    "32x8x8 with pictures": Case(
        (32, 8, 8), ImageShape(3, 64, 64), config=Config(), examples=24_000, stand_in=True
    ),
}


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


def step_times(case: Case, runtime: Runtime, *, graph: bool) -> tuple[dict[str, float], dict[str, float]]:
    """Each stage's milliseconds for a step, as measured and as its plan expects."""
    times = {}

    def visit(step: Step) -> None:
        numbers = count(100)
        times[step.stage.name] = milliseconds(lambda: step(next(numbers), 0.01), runtime)

    notices: list[Notice] = []
    plan = case.run(runtime, visit, graph=graph, progress=notices.append)
    assert not notices, notices[0].text
    return times, {name: 1000 * stage.step_seconds for name, stage in plan.stages.items()} if plan else {}


def step_rows(runtime: Runtime, *, compiled: bool) -> Iterator[list[str]]:
    """Eager, as a graph on CUDA, and optionally compiled. The GNN's share is what plain ascent saves."""
    for title, case in TIMED.items():
        config = case.config
        eager, planned = step_times(case, runtime, graph=False)
        usual = step_times(case, runtime, graph=True)[0] if runtime.device.type == "cuda" else {}
        fast = unsteered = {}
        if case.shape:
            plain = replace(case, config=replace(config, match=replace(config.match, steer=False)))
            unsteered = step_times(plain, runtime, graph=False)[0]
        if case.shape and compiled:
            built = replace(case, config=replace(config, resources=replace(config.resources, compile=True)))
            fast = step_times(built, runtime, graph=True)[0]
        for name, time in eager.items():
            cells = (f"{times[name]:.1f} ms" if times else "" for times in (planned, eager, usual, fast))
            yield [f"{name}, {title}", *cells, f"{1 - unsteered[name] / time:.0%}" if name == "match" else ""]
