"""The options of the benchmarks that are scored on a work folder."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks.quality.judge import Judge
from latentgen.config import Config, load_config
from latentgen.runtime.device import Runtime
from latentgen.workdir.folder import Workdir


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("workdir", type=Workdir, help="a work folder that `latentgen encode` has filled")
    made.add_argument("--split", choices=["validation", "test"], default="test", help="tune on validation")
    made.add_argument("--samples", type=int, default=2500)
    made.add_argument(
        "--decoded",
        action="store_true",
        help="judge against decoded latents, and train without the image view",
    )
    made.add_argument("--device", dest="runtime", type=Runtime.choose, default="auto")
    made.add_argument("--output", type=Path, default=Path("benchmark-results"), help="for scores and sheets")
    made.add_argument("--config")
    return made


def judge(options: argparse.Namespace) -> Judge:
    if options.decoded and options.workdir.settings().report.get("perceptual"):
        sys.exit("--decoded judges with the network that trained this autoencoder. Drop it.")
    options.output.mkdir(parents=True, exist_ok=True)
    return Judge(options.workdir, options.split, options.samples, options.runtime, decoded=options.decoded)


def config(options: argparse.Namespace) -> Config:
    """No network that training uses may judge."""
    loaded = load_config(options.config)
    return replace(loaded, image=replace(loaded.image, view=False)) if options.decoded else loaded
