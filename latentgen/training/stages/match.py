"""The last stage of both recipes: the generator descends the CF loss while the queries climb it."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from latentgen.cf import QueryOptimizer
from latentgen.networks.generator import Generator
from latentgen.runtime.device import Stream
from latentgen.training.data import Examples
from latentgen.training.optim.adam import adam
from latentgen.training.optim.average import average_into
from latentgen.training.selection import Selection
from latentgen.training.stages.contract import Stage

_FIRST_GAP = 0.02
_LEAST_GAP = 1e-3


class MatchStage(Stage):
    """Match the CFs of real and generated latents in the selection's views.

    `queries` has one query optimizer for each of their tables, and the loss is the sum over them. If
    `balanced`, each table's term is divided by the root of its recent mean, so that those with wide gaps do
    not drown the rest. That is for the image view, whose gaps also move too fast for much momentum.
    """

    title = "Matching characteristic functions"
    reviews = 5
    results = ("selection",)

    recent: Tensor | None

    def __init__(
        self,
        name: str,
        generator: Generator,
        queries: Sequence[QueryOptimizer],
        selection: Selection,
        rate: float,
        batch: int,
        *,
        balanced: bool,
    ) -> None:
        super().__init__()
        self.name = name
        self.batch = batch
        self.generator = generator
        self.selection = selection
        self.queries = nn.ModuleList(queries)
        self.average = copy.deepcopy(generator).requires_grad_(False)
        self.optimizers = [adam(generator.parameters(), rate, momentum=0.5 if balanced else 0.8)]
        recent = torch.full((len(queries),), _FIRST_GAP, device=selection.runtime.device)
        self.register_buffer("recent", recent if balanced else None)

    def prepare(self, step: int) -> None:
        self.selection.data.turn_to(step, self.batch)

    def loss(self, stream: Stream, step: Tensor) -> Tensor:
        data = self.selection.data
        own = stream.ranks.share(self.batch)
        known = data.train.draw(stream, own)
        labels = data.train.draw_labels(stream, own)
        drawn = Examples(self.generator(stream.normal(own, *data.shape), labels), labels)
        with torch.no_grad():
            real = [table for view in self.selection.views for table in view.real(known, stream)]
        fake = [table for view in self.selection.views for table in view.generated(drawn, stream)]
        losses = [
            queries(x.rows, y.rows, stream.generator, None if labels is None else (x.labels, y.labels))
            for queries, x, y in zip(self.queries, real, fake, strict=True)
        ]
        gaps = torch.stack(losses)
        if self.recent is None:
            return gaps.sum()
        return (gaps / self.recent.lerp_(gaps.detach(), 0.05).clamp(min=_LEAST_GAP).sqrt()).sum()

    def conclude(self, step: Tensor) -> None:
        for queries in self.queries:
            assert isinstance(queries, QueryOptimizer)
            queries.step()
        average_into(self.average, self.generator, step, 0.98)

    def review(self) -> dict[str, float]:
        return self.selection.consider(self.average, self.name)
