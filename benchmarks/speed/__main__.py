"""Time the CF distance, each training step and each command. Needs no data, network or diffusers."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import numpy as np
import torch

import latentgen
from benchmarks.report import hardware, table
from latentgen.autoencoders import Builtin
from latentgen.cf import cf_distance
from latentgen.config import Config
from latentgen.images.pixels import ImageShape
from latentgen.progress import silent
from latentgen.runtime import Runtime
from latentgen.training import recipes
from latentgen.training.autoencoder import AutoencoderStage
from latentgen.training.latents import Latents
from latentgen.training.loop import Trainer
from latentgen.training.plan import plan_autoencoder, plan_generator
from latentgen.training.stage import Stage


def milliseconds(job: Callable[[], object], runtime: Runtime, calls: int = 8, rounds: int = 3) -> float:
    """The median over `rounds` of the mean time of a call, after one round to warm up."""
    times = []
    for _ in range(rounds + 1):
        started = time.perf_counter()
        for _ in range(calls):
            job()
        if runtime.device.type != "cpu":
            torch.accelerator.synchronize()
        times.append((time.perf_counter() - started) / calls * 1000)
    return statistics.median(times[1:])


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


def step_times(runtime: Runtime, tier: str) -> dict[str, float]:
    timer, config, stream = StepTimer(runtime, 0, Path(), silent), Config(), runtime.stream(0, "steps")
    timer.times = {}
    shape = ImageShape(3, 64, 64)
    plan = plan_autoencoder(shape, 24_000, tier, config.autoencoder, None, aligned=True)
    model = runtime.place(Builtin(shape, plan.sizes))
    pixels = torch.randint(256, (10_000, 64, 64, 3), dtype=torch.uint8, device=runtime.device)
    timer.train(AutoencoderStage(model, pixels, config.autoencoder, plan, runtime, mirror=False), 0)
    times = {"autoencoder, 64x64": timer.times.pop("autoencoder")}
    for latent in ((128,), (4, 16, 16)):
        data = Latents.normalise(
            stream.normal(2000, *latent), stream.normal(200, *latent), each_dimension=False
        )
        recipes.tuned(timer, data, plan_generator(latent, 24_000, tier, config.network, None), config, "gnn")
        times |= {f"{name}, {'x'.join(map(str, latent))}": value for name, value in timer.times.items()}
    return times


def command_rows(device: str, folder: Path) -> Iterator[list[str]]:
    """Each command as a new process, and then through the API in this warm one."""
    images = folder / "images.npy"
    np.save(images, np.random.default_rng(0).integers(256, size=(5000, 32, 32, 3), dtype=np.uint8))
    work, output = {"workdir": folder / "api", "device": device}, folder / "api-samples"
    jobs = {
        "--help": None,
        "encode images.npy --steps 20": lambda: latentgen.encode(images, steps=20, **work),
        "encode images.npy": lambda: latentgen.encode(images, **work),
        "fit --steps 100": lambda: latentgen.fit(steps=100, **work),
        "sample -n 64": lambda: latentgen.sample(64, output, **work),
        "sample -n 5000": lambda: latentgen.sample(5000, output, **work),
    }

    def seconds(job: Callable[[], object]) -> str:
        started = time.perf_counter()
        job()
        return f"{time.perf_counter() - started:.2f} s"

    def process(*words: str) -> str:
        return seconds(
            lambda: subprocess.run(
                [sys.executable, *words], cwd=folder, env=environment, check=True, capture_output=True
            )
        )

    environment = {**os.environ, "PYTHONPATH": str(Path(latentgen.__file__).parents[1])}
    yield ['`python -c "import torch"`', process("-c", "import torch"), ""]
    for words, call in jobs.items():
        command = process("-m", "latentgen", *words.split(), *(["--device", device] if call else []))
        yield [f"`latentgen {words}`", command, seconds(call) if call else ""]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--device", default="auto")
    device = parser.parse_args().device
    runtime = Runtime.choose(device)
    print(hardware(runtime), end="\n\n")

    header = [
        "Samples x dimensions x queries",
        "Complex `exp`, float32",
        "latentgen",
        "Gain",
        "Error against float64",
    ]
    sizes = ((512, 1024, 512), (256, 768, 256), (4096, 128, 1024))
    print(table(header, (distance_row(runtime, *size) for size in sizes)), end="\n\n", flush=True)

    plain, fast = (
        step_times(Runtime.choose(device, precision), runtime.tier) for precision in ("fp32", "auto")
    )
    rows = (
        [name, f"{plain[name]:.1f} ms", f"{fast[name]:.1f} ms", f"{plain[name] / fast[name]:.1f}x"]
        for name in fast
    )
    print(table(["Training step", "`--precision fp32`", "Default", "Gain"], rows), end="\n\n", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        print(
            table(["On 5,000 images of 32x32", "Command", "Python API"], command_rows(device, Path(folder)))
        )


if __name__ == "__main__":
    main()
