"""The query optimizer that `--optimizer` names, set up from the configuration."""

from typing import Any

from torch import Tensor

from latentgen import cf
from latentgen.config import Config, Optimizer
from latentgen.runtime.ranks import Ranks


def query_optimizer(
    name: Optimizer,
    variances: Tensor,
    caution: float,
    classes: int,
    config: Config,
    ranks: Ranks,
    *,
    paper: bool,
) -> cf.QueryOptimizer:
    """For one table, whose features have these `variances`. `caution` is as in `View`."""
    options: dict[str, Any] = {
        "dimensions": len(variances),
        "count": config.cf.queries,
        "amplitude": config.cf.amplitude,
        "phase": config.cf.phase,
        "label_queries": cf.LabelQueries(classes, config.cf.queries, config.cf.label_reach)
        if classes
        else None,
        "ranks": ranks,
    }
    if name == "ncf":
        return cf.NeuralQueries(**vars(config.ncf), **options)
    if paper:
        return cf.PaperQueries(
            steering=None if name == "gaussian" else name,
            neighbours=config.cf.neighbours,
            deviation=config.paper.deviation,
            learning_rate=config.paper.query_learning_rate,
            **options,
        )
    match = config.match
    deviations = caution * match.least_deviation, caution * match.most_deviation
    options |= {"deviations": deviations, "variances": variances}
    if name == "gaussian":
        return cf.GaussianQueries(**options)
    return cf.KeptQueries(
        steering=name if match.steer else None,
        neighbours=config.cf.neighbours,
        step_size=caution * match.query_step,
        repulsion=match.repulsion,
        **options,
    )
