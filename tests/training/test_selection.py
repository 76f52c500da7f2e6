import torch

from latentgen.networks.backbones import Architecture
from latentgen.networks.generator import Generator
from latentgen.runtime.device import Runtime
from latentgen.training.data import Examples, Latents
from latentgen.training.selection import Selection


def two_clusters(count):
    return torch.randn(count, 8) + 4 * torch.randn(count, 1).sign()


def test_a_better_generator_is_kept_but_never_a_worse_or_copying_one():
    data = Latents.normalise(Examples(two_clusters(400)), Examples(two_clusters(400)))
    generator = Generator.around(Architecture((8,), 8, 1, 0), data.train.latents)
    selection = Selection(generator, data, lambda latents, *_: [latents], 128, Runtime.choose("cpu", "fp32"))

    def offer(draw, origin):
        generator.forward = lambda noise, labels: draw(len(noise))
        selection.consider(generator, origin)
        return selection.origin

    assert offer(lambda n: data.train.latents[torch.randint(400, (n,))], "match") == "gaussian"
    assert offer(lambda n: torch.full((n, 8), torch.nan), "match") == "gaussian"
    assert offer(lambda n: data.normaliser(two_clusters(n)), "warm-start") == "warm-start"
    assert offer(lambda n: data.normaliser(two_clusters(n)) + 1, "match") == "warm-start"
