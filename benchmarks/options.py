"""The options of the benchmarks that are scored on a work folder."""

import argparse
from pathlib import Path

from benchmarks.quality.judge import Judge
from latentgen.runtime.device import Runtime
from latentgen.workdir.folder import Workdir


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("workdir", type=Workdir, help="a work folder that `latentgen encode` has filled")
    made.add_argument("--split", choices=["validation", "test"], default="test", help="tune on validation")
    made.add_argument("--samples", type=int, default=2500)
    made.add_argument("--device", dest="runtime", type=Runtime.choose, default="auto")
    made.add_argument("--output", type=Path, default=Path("benchmark-results"), help="for scores and sheets")
    return made


def judge(options: argparse.Namespace) -> Judge:
    options.output.mkdir(parents=True, exist_ok=True)
    return Judge(options.workdir, options.split, options.samples, options.runtime)
