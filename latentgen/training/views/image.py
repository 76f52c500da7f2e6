"""What an image classifier sees in the pictures that latents decode to."""

import torch
from torch import Tensor

from latentgen.networks.patches import area_means
from latentgen.runtime.device import Stream
from latentgen.training.augmentation import distort, grounded
from latentgen.training.data import Examples
from latentgen.training.views.contract import Offer, Situation, Sources, Table, View
from latentgen.training.views.positions import at_most, some_patches
from latentgen.training.views.whitening import whitening

# For each of the network's strides, how many positions a side make one row.
_PATCHES = {4: 4, 8: 2, 16: 2, 32: 1}
_MOST_FEATURES = 1024
_THUMBNAIL = (4, 4)
_COMPONENTS = 512
_RIDGE = 0.05
_SURVEYED = 1024
# The pool holds one real picture for this many generated ones, as far as there is memory for it.
_REUSE = 8
# Past this, the queries would learn the pool's own noise.
_MOST_REUSE = 32


class ImageView(View):
    """A frozen network's features of decoded latents: four tables over positions, and one of whole pictures.

    An error too small to show in a latent can still melt its picture. Real latents go through the same
    decoder, so its faults cancel. Both sides are distorted at random first, or the generator would find
    patterns that fool this one network.

    `pool` holds the tables of many real latents, which then pass through the network only once.
    """

    name = "image"
    # Its steps are slow, and gain more than those of the first two stages.
    emphasis = (0.65, 0.6, 1.6)
    caution = 0.7
    scored = 256

    def __init__(self, sources: Sources, latents: int) -> None:
        super().__init__(sources, latents)
        assert sources.eyes
        self.eyes = sources.eyes
        runtime = sources.runtime
        stream = runtime.stream(0, self.name)
        seen = sources.steps * latents
        real = sources.data.window(0).spread(max(min(seen, _SURVEYED), min(seen // _REUSE, 1 << 16)))
        order = stream.uniform(len(real)).argsort()
        with torch.no_grad(), runtime.autocast():
            batches = [
                self._features(real[rows].latents, stream) for rows in order[:_SURVEYED].split(latents)
            ]
        self.whitenings = []
        for parts in zip(*batches, strict=True):
            examples = sources.data.examples if parts[0].ndim == 2 else None
            rows = torch.cat(parts).flatten(0, -2)
            self.whitenings.append(whitening(rows, _RIDGE, examples, runtime, _COMPONENTS, standardise=True))
        self.variances = [each.variances for each in self.whitenings]

        room = runtime.latent_bytes // 2 // sum(table[0].nbytes for table in self._whitened(batches[0]))
        order = order[:room]
        self.labels = real[order].labels
        self.pool: list[Tensor] = []
        if seen <= _MOST_REUSE * len(order):
            with torch.no_grad(), runtime.autocast():
                for number, rows in enumerate(order.split(latents)):
                    fresh = number >= len(batches) or len(rows) != len(batches[number][0])
                    tables = self._whitened(
                        self._features(real[rows].latents, stream) if fresh else batches[number]
                    )
                    self.pool = self.pool or [
                        table.new_empty(len(order), *table.shape[1:]) for table in tables
                    ]
                    for held, table in zip(self.pool, tables, strict=True):
                        held[number * latents :][: len(rows)] = table

    @classmethod
    def offer(cls, situation: Situation) -> Offer | None:
        if (sight := situation.sight) is None:
            return None
        latents = min(situation.batch, 32 * situation.allowance)
        return Offer(latents, latents * sight.products)

    def tables(self, examples: Examples, stream: Stream) -> list[Tensor]:
        return self._whitened(self._features(examples.latents, stream))

    def real(self, batch: Examples, stream: Stream) -> list[Table]:
        if not self.pool:
            return super().real(batch, stream)
        rows = stream.indices(len(self.pool[0]), stream.ranks.share(2 * self.latents))
        labels = None if self.labels is None else self.labels[rows]
        return [Table(table.index_select(0, rows), labels) for table in self.pool]

    def _whitened(self, tables: list[Tensor]) -> list[Tensor]:
        return [whiten(rows) for whiten, rows in zip(self.whitenings, tables, strict=True)]

    def _features(self, latents: Tensor, stream: Stream) -> list[Tensor]:
        if self.eyes.noise:
            latents = latents + self.eyes.noise * stream.normal(*latents.shape)
        [pictures] = grounded([self.eyes.decode(latents)], stream)
        pictures = distort(pictures, stream, self.eyes.size)
        layers = self.eyes.perception(pictures)
        local = [
            some_patches(layers[stride], side, _MOST_FEATURES, stream) for stride, side in _PATCHES.items()
        ]
        means = torch.cat([layers[stride].mean((1, 2)) for stride in _PATCHES], 1)
        thumbnail = area_means(pictures, _THUMBNAIL).flatten(1).to(means.dtype)
        return [*local, torch.cat([at_most(means, _MOST_FEATURES), thumbnail], 1)]
