"""Train latentgen and its peers on one work folder's latents, and score them all in the same way."""

import json
import statistics
import sys
from dataclasses import replace

from benchmarks import options as shared
from benchmarks.quality.contenders import CONTENDERS
from benchmarks.quality.trial import Trial
from benchmarks.report import hardware, table
from latentgen.config import parse_budget

COLUMNS = {
    "seconds": ("Training", "{:.0f} s"),
    "passes": ("Passes", "{:.0f}"),
    "excess": ("Excess FD", "{:.2f}"),
    "class_excess": ("Per class", "{:.2f}"),
    "agreement": ("Agreement", "{:.1%}"),
    "precision": ("Precision", "{:.2f}"),
    "recall": ("Recall", "{:.2f}"),
    "coverage": ("Coverage", "{:.2f}"),
    "novelty": ("Novelty", "{:.2f}"),
    "copy_rate": ("Copy rate", "{:.1%}"),
}


def summary(name: str, results: list[dict[str, float]]) -> list[str]:
    cells = {
        key: form.format(statistics.mean(r[key] for r in results))
        for key, (_, form) in COLUMNS.items()
        if key in results[0]
    }
    if len(results) > 1:
        cells["excess"] += f" ± {statistics.stdev(r['excess'] for r in results) / len(results) ** 0.5:.2f}"
    return [name, *cells.values()]


def main() -> None:
    parser = shared.parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=["gnn", "mixture-10", "flow"])
    parser.add_argument(
        "--once", nargs="+", choices=CONTENDERS, default=[], help="more, for the first seed only"
    )
    parser.add_argument(
        "--time-limit", help="by default, latentgen's own budget, whose time the peers then get"
    )
    parser.add_argument("--steps", type=int, help="for latentgen, in place of --time-limit")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--conditional", action="store_true")
    options = parser.parse_args()
    judge, conditional = shared.judge(options), options.conditional
    limit, config = parse_budget(options.steps, options.time_limit), shared.config(options)
    results: dict[str, list[dict[str, float]]] = {
        n: [] for n in CONTENDERS if n in options.only + options.once
    }
    for seed in options.seeds:
        labels = judge.labels.tolist() if conditional else None
        trial = Trial(
            options.workdir, options.runtime, config, limit, seed, judge.samples, labels, options.steps
        )
        for name in (name for name in results if name in options.only or not results[name]):
            matched = name in ("flow", "maf") and limit is None and results.get("gnn")
            entries = CONTENDERS[name](
                replace(trial, seconds=results["gnn"][-1]["seconds"]) if matched else trial
            )
            scored = [(judge.score(entry.latents, conditional=conditional), entry) for entry in entries]
            scores, entry = min(scored, key=lambda pair: pair[0].get("class_excess", pair[0]["excess"]))
            results[name].append({"seconds": entry.seconds, "passes": entry.passes, **scores})
            print(f"seed {seed}:", *summary(name, results[name][-1:]), sep="  ", file=sys.stderr, flush=True)
            sheet = judge.sheet(entry.latents, name, conditional=conditional)
            (options.output / f"{name}-seed{seed}.png").write_bytes(sheet)
    (options.output / "scores.json").write_text(json.dumps({"floor": judge.floor, **results}, indent=2))
    print(
        f"{hardware(options.runtime)}.\n{judge.samples:,} samples against {len(judge.reference):,} held out."
    )
    print(
        f"Floor: FD {judge.floor:.2f}."
        + (f" Accuracy on held out: {judge.accuracy:.1%}." if conditional else "")
    )
    titles = [title for key, (title, _) in COLUMNS.items() if key in scores or key in ("seconds", "passes")]
    print("\n" + table(["Sampler", *titles], (summary(*item) for item in results.items())))


if __name__ == "__main__":
    main()
