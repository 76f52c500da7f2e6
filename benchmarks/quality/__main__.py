"""Train latentgen and its peers on one work folder's latents, and score them all in the same way."""

import argparse
import json
import statistics
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmarks.quality.contenders import CONTENDERS, Trial
from benchmarks.quality.judge import Judge
from benchmarks.report import hardware, table
from latentgen.api.workdir import Workdir
from latentgen.config import load_config, parse_budget
from latentgen.images.pixels import to_bytes
from latentgen.images.sheets import sheet_bytes
from latentgen.runtime import Runtime

COLUMNS = {
    "seconds": ("Training", "{:.0f} s"),
    "passes": ("Passes", "{:.0f}"),
    "excess": ("Excess FD", "{:.2f}"),
    "precision": ("Precision", "{:.2f}"),
    "recall": ("Recall", "{:.2f}"),
    "novelty": ("Novelty", "{:.2f}"),
    "copy_rate": ("Copy rate", "{:.1%}"),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__)
    parser.add_argument("workdir", help="a work folder that `latentgen encode` has filled")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=["gnn", "mixture-10", "flow"])
    parser.add_argument(
        "--time-limit", help="by default, latentgen's own budget, whose time the flow then gets"
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--split", choices=["validation", "test"], default="test", help="tune on validation")
    parser.add_argument("--samples", type=int, default=5000)
    parser.add_argument("--config")
    parser.add_argument("--device", default="auto")
    parser.add_argument(
        "--output", type=Path, default=Path("benchmark-results"), help="for scores and sheets"
    )
    return parser.parse_args()


def summary(name: str, results: list[dict[str, float]]) -> list[str]:
    cells = {key: form.format(statistics.mean(r[key] for r in results)) for key, (_, form) in COLUMNS.items()}
    if len(results) > 1:
        cells["excess"] += f" ± {statistics.stdev(r['excess'] for r in results) / len(results) ** 0.5:.2f}"
    return [name, *cells.values()]


def main() -> None:
    options = parse()
    work, runtime = Workdir(options.workdir), Runtime.choose(options.device)
    judge = Judge(work, options.split, options.samples, runtime)
    tuner = cache(lambda: Judge(work, "validation", options.samples, runtime))
    limit, config = parse_budget(None, options.time_limit), load_config(options.config)
    options.output.mkdir(parents=True, exist_ok=True)
    results: dict[str, list[dict[str, float]]] = {name: [] for name in options.only}
    for seed in options.seeds:
        trial = Trial(work, runtime, config, limit, seed, judge.samples, tuner)
        for name in sorted(results, key=list(CONTENDERS).index):
            matched = name == "flow" and limit is None and results.get("gnn")
            entry = CONTENDERS[name](
                replace(trial, seconds=results["gnn"][-1]["seconds"]) if matched else trial
            )
            results[name].append(
                {"seconds": entry.seconds, "passes": entry.passes, **judge.score(entry.latents)}
            )
            print(f"seed {seed}:", *summary(name, results[name][-1:]), sep="  ", file=sys.stderr, flush=True)
            sheet = sheet_bytes(to_bytes(judge.images(entry.latents[:64])), name, columns=16)
            (options.output / f"{name}-seed{seed}.png").write_bytes(sheet)
    (options.output / "scores.json").write_text(json.dumps({"floor": judge.floor, **results}, indent=2))
    print(
        f"{hardware(runtime)}.\n{judge.samples:,} samples against {len(judge.reference):,} held-out latents."
    )
    print(f"Floor: FD {judge.floor:.2f}.\n")
    print(
        table(
            ["Sampler", *(title for title, _ in COLUMNS.values())],
            (summary(*item) for item in results.items()),
        )
    )


if __name__ == "__main__":
    main()
