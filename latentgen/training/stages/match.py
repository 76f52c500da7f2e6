"""The last stage of both recipes: the generator descends the CF loss while the queries climb it."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from latentgen.cf import QueryOptimizer
from latentgen.networks.generator import Generator
from latentgen.runtime.device import Stream
from latentgen.training.data import Examples
from latentgen.training.selection import Selection
from latentgen.training.stages.contract import Stage, adam, average_into


class MatchStage(Stage):
    """Match the CFs of real and generated `features`, with one query optimizer for each table.

    The selection's `texture` adds a last table, from the first few latents of each batch.
    """

    title, reviews = "Matching characteristic functions", 5

    def __init__(
        self,
        name: str,
        generator: Generator,
        queries: Sequence[QueryOptimizer],
        selection: Selection,
        rate: float,
        batch: int,
    ) -> None:
        super().__init__()
        self.name, self.batch = name, batch
        self.generator, self.selection = generator, selection
        self.queries = nn.ModuleList(queries)
        self.average = copy.deepcopy(generator).requires_grad_(False)
        self.optimizers = [adam(generator.parameters(), rate, momentum=0.8)]

    def loss(self, stream: Stream, step: int) -> Tensor:
        data, features = self.selection.data, self.selection.features
        train, batch = data.at(step, self.batch), stream.ranks.share(self.batch)
        with torch.no_grad():
            latents, known = train.draw(stream, batch)
            real = features(latents, known, stream)
        asked = train.draw_labels(stream, batch)
        drawn = self.generator(stream.normal(batch, *data.shape), asked)
        fake = features(drawn, asked, stream)
        pairs = [(Examples(x, known), Examples(y, asked)) for x, y in zip(real, fake, strict=True)]
        if texture := self.selection.texture:
            few = Examples(drawn, asked)[: stream.ranks.share(texture.batch)]
            pairs.append(
                (Examples(*texture.real.draw(stream, batch)), Examples(texture(few.latents), few.labels))
            )
        losses = [
            queries(x.latents, y.latents, stream.generator, None if known is None else (x.labels, y.labels))
            for queries, (x, y) in zip(self.queries, pairs, strict=True)
        ]
        return torch.stack(losses).sum()

    def after_step(self, step: int) -> None:
        for queries in self.queries:
            assert isinstance(queries, QueryOptimizer)
            queries.step()
        average_into(self.average, self.generator, step, 0.98)

    def review(self) -> dict[str, float]:
        return self.selection.consider(self.average, self.name)
