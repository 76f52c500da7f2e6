"""Whether the held-out score by which `fit` keeps a generator ranks generators as image FD does."""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from scipy.stats import spearmanr

from benchmarks import options as shared
from benchmarks.quality.judge import Judge
from benchmarks.report import table
from latentgen.autoencoders import Builtin
from latentgen.config import Config
from latentgen.networks.generator import Generator
from latentgen.progress import silent
from latentgen.training.loop import Trainer
from latentgen.training.perception import Perception
from latentgen.training.plan.generator import Job, plan_generator
from latentgen.training.recipes import Recipe
from latentgen.training.selection import Selection
from latentgen.training.stages.contract import Stage
from latentgen.workdir.dataset import Dataset
from latentgen.workdir.runs import read_metrics


def row(whole: Dataset, judge: Judge, config: Config, examples: int, steps: int | None) -> list[str]:
    runtime = judge.runtime
    excesses = []
    data = replace(whole, train=whole.train[:examples], validation=whole.validation[: examples // 8]).latents(
        runtime
    )

    def excess(selection: Selection, generator: Generator) -> float:
        return judge.score(data.normaliser.restore(selection.draw(generator, judge.samples, None)).cpu())[
            "excess"
        ]

    def review(stage: Stage, step: int) -> None:
        if hasattr(stage, "selection"):
            excesses.append(excess(stage.selection, getattr(stage, "average", stage.generator)))

    with tempfile.TemporaryDirectory() as folder:
        decoder = judge.decoder
        decoding = decoder.decoding_products() if isinstance(decoder, Builtin) else 0
        job = Job(
            data.shape, data.examples, runtime.tier, steps=steps, image=decoder.shape, decoding=decoding
        )
        plan = plan_generator(job, config)
        perception = Perception.load(config.image, runtime) if plan.seen_size else None
        trainer = Trainer(runtime, 0, Path(folder), silent, on_review=review)
        selection = Recipe(trainer, data, plan, config, decoder=decoder, perception=perception).tuned()
        scores = [
            record["validation_score"]
            for record in read_metrics(Path(folder))
            if "validation_score" in record
        ]
    print(examples, scores, excesses, file=sys.stderr, flush=True)
    figures = (
        spearmanr(scores, excesses).statistic,
        excess(selection, selection.best),
        min(excesses),
        max(excesses),
    )
    return [f"{data.examples:,}", *(f"{figure:.2f}" for figure in figures)]


def main() -> None:
    parser = shared.parser(__doc__)
    parser.add_argument("--examples", nargs="+", type=int, default=[800, 3000, 24_000])
    parser.add_argument("--steps", type=int)
    options = parser.parse_args()
    judge, dataset = shared.judge(options), Dataset.open(options.workdir, conditional=False)
    rows = (
        row(dataset, judge, shared.config(options), examples, options.steps) for examples in options.examples
    )
    print(table(["Training latents", "Rank correlation", "Excess FD kept", "Best seen", "Worst seen"], rows))


if __name__ == "__main__":
    main()
