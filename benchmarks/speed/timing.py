"""Clocks for calls and for processes."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import torch

import latentgen
from latentgen.runtime.device import Runtime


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


def seconds(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def process(folder: Path, *words: str) -> tuple[float, float]:
    """The seconds and peak gigabytes of a new Python process."""
    environment, started = (
        {**os.environ, "PYTHONPATH": str(Path(latentgen.__file__).parents[1])},
        time.perf_counter(),
    )
    # A child's peak includes its parent's, so a small process starts it and reports.
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-S", "-c", launcher, sys.executable, *words]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return time.perf_counter() - started, int(done.stdout) / (1e9 if sys.platform == "darwin" else 1e6)
