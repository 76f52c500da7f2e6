"""Each way from the images to samples in [0, 1], by name."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from torch import Tensor

import latentgen
from benchmarks.pictures import peers
from benchmarks.pictures.real import RealImages
from benchmarks.quality.peers import flow
from benchmarks.quality.trial import Trial
from latentgen.config import Config
from latentgen.evaluation.mixture import mixture_samples
from latentgen.workdir.folder import Workdir, option_words

# The part of the time that goes to the built-in autoencoder.
ENCODING = {"latentgen": 0.35, "release": 0.4}
# `encode` caches the latents after its time limit, so tools that have no such step get this much more.
GRACE = 1.05
ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Contest:
    real: RealImages
    folder: Path
    seconds: float
    autoencoder: str | None
    release: Path | None

    def fitting_seconds(self, name: str) -> float:
        return self.seconds * (1 if self.autoencoder else 1 - ENCODING[name])

    def trained(self, name: str) -> Path:
        """The work folder of `latentgen` or of the `release`, after `encode` and `fit`."""
        work = self.folder / f"{name}-work"
        if list(work.glob("runs/*/generator.safetensors")):
            return work
        code = ROOT if name == "latentgen" else self.release or sys.exit("Give --release.")
        real = self.real
        shared = {"workdir": work, "device": real.runtime.device, "quiet": True}
        encoding = {"autoencoder": self.autoencoder, "size": real.shape.width, "limit": real.limit}
        encoding["time-limit"] = None if self.autoencoder else ENCODING[name] * self.seconds
        fitting = {"time-limit": self.fitting_seconds(name)}
        for words, options in ((["encode", real.path], encoding), (["fit"], fitting)):
            command = [
                sys.executable,
                "-P",
                "-m",
                "latentgen",
                *words,
                *shlex.split(option_words(options | shared)),
            ]
            subprocess.run(command, env=os.environ | {"PYTHONPATH": str(code)}, stdout=sys.stderr, check=True)
        return work


def sampled(contest: Contest, name: str) -> Tensor:
    return latentgen.load(contest.trained(name), device=str(contest.real.runtime.device)).sample(
        contest.real.samples
    )


def in_our_latents(contest: Contest, draw: Callable[[Trial], Tensor]) -> Tensor:
    work = Workdir(contest.trained("latentgen"))
    real = contest.real
    latents = draw(Trial(work, real.runtime, Config(), contest.fitting_seconds("latentgen"), 0, real.samples))
    return latentgen.load(work.path, device=str(real.runtime.device)).decode(latents)


def from_pixels(contest: Contest, peer: Callable[..., Tensor]) -> Tensor:
    real = contest.real
    return peer(real.train, GRACE * contest.seconds, real.samples, real.runtime).float().clamp(0, 1)


def _held_out(trial: Trial) -> Tensor:
    cache = trial.work.cache()
    return cache.gather([*cache.selected("test"), *cache.selected("validation")][: trial.samples])[:, 0]


def _mixture(trial: Trial) -> Tensor:
    """The one that `eval` reports."""
    cache = trial.work.cache()
    return mixture_samples(cache.gather(cache.selected("train")[:10_000])[:, 0], trial.samples, 0)


CONTENDERS: dict[str, Callable[[Contest], Tensor]] = {
    "latentgen": partial(sampled, name="latentgen"),
    "release": partial(sampled, name="release"),
    "flow": partial(in_our_latents, draw=lambda trial: flow(trial)[-1].latents),
    "mixture": partial(in_our_latents, draw=_mixture),
    "diffusers": partial(from_pixels, peer=peers.diffusion),
    "lightweight-gan": partial(from_pixels, peer=peers.lightweight_gan),
    "reconstructions": partial(in_our_latents, draw=_held_out),
}
