"""The normalised latents that a generator learns from."""

from dataclasses import dataclass

from torch import Tensor

from latentgen.networks.generator import Normaliser


@dataclass(frozen=True)
class Latents:
    """`train` and `validation` are (N, *shape), on the device."""

    train: Tensor
    validation: Tensor
    normaliser: Normaliser

    @classmethod
    def normalise(cls, train: Tensor, validation: Tensor, *, each_dimension: bool) -> "Latents":
        normaliser = Normaliser(tuple(train.shape[1:])).to(train.device)
        normaliser.fit(train, each_dimension=each_dimension)
        return cls(normaliser(train), normaliser(validation), normaliser)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.train.shape[1:])
