"""`make gpu-check`: whether latentgen works on this GPU, and how fast. It needs no network and no pytest."""

import argparse
import signal
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

import latentgen
from benchmarks.report import hardware, table
from benchmarks.speed.steps import TIMED, step_times
from benchmarks.stages import CASES, SMALL, Case
from latentgen.progress import Advance, Notice, first_line
from latentgen.runtime.device import Runtime
from latentgen.training.step import Step

ROOT = Path(__file__).parents[1]
TARGET = 3
Row = tuple[str, str, str]


def replay_equals_eager(case: Case, runtime: Runtime) -> str:
    """Compares how far the replayed steps move the weights. Kernels may add in any order, so not exactly."""
    runs: dict[bool, list[torch.Tensor]] = {False: [], True: []}
    notices: list[Notice] = []
    for graph, moves in runs.items():

        def visit(step: Step, moves: list[torch.Tensor] = moves) -> None:
            weights = []
            for number in range(8):
                step(number, (number + 1) / 30)
                weights.append(torch.cat([weight.detach().flatten() for weight in step.trained]))
            moves.append(weights[-1] - weights[2])

        # The least difference in a stand-in's weights turns the image view's whitening, and so its queries.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
            case.run(runtime, visit, graph=graph, progress=notices.append)
    assert not notices, notices[0].text
    error = max(
        float((replayed - eager).norm() / eager.norm())
        for eager, replayed in zip(*runs.values(), strict=True)
    )
    assert error < (0.1 if runtime.dtype == torch.float32 else 0.5), f"the updates differ by {error:.0%}"
    return f"updates within {error:.0e}"


def falls_back(runtime: Runtime) -> str:
    """A step that waits for the device cannot be recorded."""
    notices: list[Notice] = []

    def visit(step: Step) -> None:
        step.stage.conclude = int
        assert torch.stack([step(number, 0.1) for number in range(8)]).isfinite().all()

    CASES["autoencoder"].run(runtime, visit, graph=True, progress=notices.append)
    assert len(notices) == 1
    return "a notice, then eager steps"


def stored_samples(runtime: Runtime) -> str:
    folder = ROOT / "tests" / "format-1"
    errors = []
    for kind in ("spatial", "conditional", "timm"):
        sampler = latentgen.load(folder / f"{kind}.safetensors", device=str(runtime.device), precision="fp32")
        errors.append(
            np.abs(sampler.sample(4, seed=7).numpy() - np.load(folder / f"{kind}-seed-7.npy")).max()
        )
    assert max(errors) < 2e-3, f"pixels differ by {max(errors):.0e}"
    return f"pixels within {max(errors):.0e}"


def resumes_in_turns(runtime: Runtime, folder: Path) -> str:
    """An interrupted run, on more latents than it may hold at once."""
    latents = np.random.default_rng(0).normal(size=(2000, 256))
    np.savez(folder / "z.npz", latents=latents, labels=np.arange(len(latents)) % 3)
    latentgen.encode(latents=folder / "z.npz", workdir=folder / "turns")
    config = replace(SMALL, resources=replace(SMALL.resources, latent_megabytes=1))
    options = {"workdir": folder / "turns", "config": config, "device": str(runtime.device)}
    fit = partial(latentgen.fit, conditional=True, steps=600, optimizer="mlp", **options)

    def interrupt(event: object) -> None:
        if isinstance(event, Advance) and event.task.startswith("Matching") and event.count == 20:
            signal.raise_signal(signal.SIGINT)

    whole = fit(name="whole")
    with suppress(KeyboardInterrupt):
        fit(name="parts", progress=interrupt)
    events: list[object] = []
    resumed = fit(name="parts", progress=events.append)
    said = " ".join(event.text for event in events if isinstance(event, Notice))
    assert "2 turns" in said and "resuming at step 20" in said, said
    scores = f"scores {whole.validation_score:.4f} and {resumed.validation_score:.4f}"
    assert abs(resumed.validation_score / whole.validation_score - 1) < 0.2, scores
    return scores


def real_run(runtime: Runtime, folder: Path, steps: int, output: Path) -> str:
    events: list[object] = []
    options = {"workdir": folder / "clothes", "device": str(runtime.device), "progress": events.append}
    encoded = latentgen.encode(ROOT / "examples" / "fashion-mnist.npz", steps=steps, **options)
    fitted = latentgen.fit(steps=steps, **options)
    sampled = latentgen.sample(64, output / "gpu-check", overwrite=True, **options)
    figures = (
        f"PSNR {encoded.psnr:.1f} dB, {fitted.steps:,} steps, novelty {fitted.novelty:.2f}, {sampled.sheet}"
    )
    eager = [event.text for event in events if isinstance(event, Notice) and "CUDA graph" in event.text]
    assert not eager, eager[0]
    assert fitted.kept != "gaussian", f"nothing beat a Gaussian: {figures}"
    return figures


def timings(runtime: Runtime) -> Iterator[Row]:
    """A slow step is reported, and is no failure."""
    for title, case in TIMED.items():
        eager, planned = step_times(case, runtime, graph=False)
        replayed, _ = step_times(case, runtime, graph=True)
        for stage, plain in eager.items():
            gain = plain / replayed[stage]
            figures = f"{plain:.1f} ms eager, {replayed[stage]:.1f} ms as a graph: {gain:.1f}x"
            figures += f", {planned[stage]:.1f} ms planned" if planned else ""
            yield f"Step: {stage}, {title}", "ok" if gain >= TARGET else f"under {TARGET}x", figures


def attempt(title: str, check: Callable[[], str | list[Row]]) -> list[Row]:
    print(title, file=sys.stderr, flush=True)
    try:
        found = check()
    except Exception as error:  # One table is to show every fault.
        traceback.print_exc()
        return [(title, "FAILED", first_line(error) or type(error).__name__)]
    return [(title, "ok", found)] if isinstance(found, str) else found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--steps", type=int, default=1500, help="for each half of the real run")
    parser.add_argument("--output", type=Path, default=Path("benchmark-results"), help="for its samples")
    options = parser.parse_args()
    started = time.monotonic()
    runtime = Runtime.choose(options.device)
    exact = Runtime.choose(options.device, "fp32")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.

    def with_cuda(title: str, check: Callable[[], str | list[Row]]) -> list[Row]:
        return (
            attempt(title, check) if runtime.device.type == "cuda" else [(title, "skipped", "no CUDA device")]
        )

    rows: list[Row] = []
    for (name, case), each in product(CASES.items(), dict.fromkeys([exact, runtime])):
        rows += with_cuda(
            f"Graph equals eager: {name}, {each.tier}", partial(replay_equals_eager, case, each)
        )
    rows += with_cuda("Step timings", lambda: list(timings(runtime)))
    with tempfile.TemporaryDirectory() as name:
        rows += attempt("Stored samplers", partial(stored_samples, exact))
        rows += attempt("Resuming, with latents in turns", partial(resumes_in_turns, runtime, Path(name)))
        rows += attempt("Real run", partial(real_run, runtime, Path(name), options.steps, options.output))
    rows += with_cuda("Falling back", partial(falls_back, runtime))  # Last, since it may leave CUDA unwell.
    print(f"{hardware(runtime)}. It took {time.monotonic() - started:.0f} s.\n")
    print(table(["Check", "Result", "Figures"], rows))
    sys.exit(any(result == "FAILED" for _, result, _ in rows))


if __name__ == "__main__":
    main()
