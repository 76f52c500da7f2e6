"""CCF-GAN Fig. 8, scaled down: the default recipe over learning rates, batch sizes and widths."""

import json
import sys
from dataclasses import replace
from itertools import product

from benchmarks import options as shared
from benchmarks.quality.contenders import CONTENDERS, ours
from benchmarks.quality.trial import Trial
from benchmarks.report import hardware, table
from latentgen import LatentgenError
from latentgen.config import parse_budget

RATES, BATCHES, WIDTHS = (0.3, 1, 3), (64, 128, 256, 512), (128, 256)


def main() -> None:
    parser = shared.parser(__doc__)
    parser.add_argument("--time-limit", default="60s")
    options = parser.parse_args()
    judge, config = shared.judge(options), shared.config(options)
    trial = Trial(
        options.workdir, options.runtime, config, parse_budget(None, options.time_limit), 0, judge.samples
    )
    peer, found, diverged = judge.score(CONTENDERS["mixture-10"](trial)[0].latents)["excess"], {}, 0
    for point in product(WIDTHS, BATCHES, RATES):
        (width, batch, factor), notices = point, []
        stages = {
            n: {"learning_rate": factor * getattr(config, n).learning_rate}
            for n in ("denoiser", "warm_start", "match")
        }
        try:
            entry = ours(
                replace(trial, stages={}, progress=notices.append),
                network={"width": width, "batch": batch},
                **stages,
            )
            found[point] = judge.score(entry[0].latents)["excess"]
        except LatentgenError:
            found[point] = float("inf")
        diverged += any("diverged" in getattr(event, "text", "") for event in notices)
        print(point, found[point], file=sys.stderr, flush=True)
    (options.output / "stability.json").write_text(
        json.dumps([[*point, excess] for point, excess in found.items()])
    )
    print(f"{hardware(options.runtime)}. Excess FD; the mixture of 10 has {peer:.2f}.")
    better = sum(excess < peer for excess in found.values())
    print(f"{better} of {len(found)} beat it, and {diverged} diverged.\n")
    rows = ([w, b, *(f"{found[w, b, r]:.2f}" for r in RATES)] for w, b in product(WIDTHS, BATCHES))
    print(table(["Width", "Batch", *(f"Rates x {factor}" for factor in RATES)], rows))


if __name__ == "__main__":
    main()
