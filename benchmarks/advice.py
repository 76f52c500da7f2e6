"""Follow `eval`'s advice in a work folder, which this changes, and show what each piece of it gained."""

import argparse
import shlex
import subprocess
import sys
import time
from pathlib import Path

import latentgen
from benchmarks.report import hardware, table
from latentgen.runtime.device import Runtime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path, help="a work folder with a finished run")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--samples", type=int, default=400)
    options = parser.parse_args()
    result = latentgen.evaluate(options.samples, workdir=options.workdir)
    rows = []
    for _ in range(options.rounds):
        before = result
        words = shlex.split(before.next or "")
        if (
            not words or before.limit == "data" or "--autoencoder" in words
        ):  # Those need a person, or a new work folder.
            break
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", *words, "--quiet"], stdout=sys.stderr, check=True)
        seconds = f"{time.monotonic() - started:,.0f} s"
        result = latentgen.evaluate(options.samples, workdir=options.workdir)
        distances = (f"{scores.fd:,.0f}" for scores in (before, result, result.mixture, result.real))
        rows.append([before.limit, f"`{before.next}`", seconds, *distances])
    print(f"{hardware(Runtime.choose())}.\n{result.protocol}.\n")
    print(table(["Limit", "Advice", "Time", "FD before", "FD after", "Mixture", "Real"], rows))
    print(f"\nThen: {result.verdict} {result.next}")


if __name__ == "__main__":
    main()
