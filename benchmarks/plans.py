"""The plans that some budgets buy on each kind of device. Nothing is trained."""

import argparse

from benchmarks.report import table
from latentgen.config import Config, parse_budget
from latentgen.training.plan.devices import DEVICES
from latentgen.training.plan.generator import Job, plan_generator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", nargs="+", type=int, default=[4, 32, 32])
    parser.add_argument("--examples", type=int, default=100_000)
    parser.add_argument("--budgets", nargs="+", default=["2m", "1h", "48h"])
    options = parser.parse_args()

    def cell(tier: str, budget: str) -> str:
        job = Job(tuple(options.shape), options.examples, tier, seconds=parse_budget(None, budget))
        plan = plan_generator(job, Config())
        return f"{plan.architecture.parameters() / 1e6:.1f}M, {plan.steps:,} x {plan.batch}"

    rows = ([tier, *(cell(tier, budget) for budget in options.budgets)] for tier in DEVICES)
    print(table(["Device", *options.budgets], rows))


if __name__ == "__main__":
    main()
