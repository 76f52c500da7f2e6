import torch

from latentgen.config import Config
from latentgen.networks.backbones import MLP
from latentgen.networks.generator import Generator
from latentgen.runtime.device import Runtime
from latentgen.training.data import Examples, Latents
from latentgen.training.selection import Selection
from latentgen.training.views import PlainView, Sources


def two_clusters(count):
    return torch.randn(count, 8) + 4 * torch.randn(count, 1).sign()


def test_a_better_generator_is_kept_but_never_a_worse_or_copying_one():
    data = Latents.normalise(Examples(two_clusters(400)), Examples(two_clusters(400)))
    generator = Generator.around(MLP(shape=(8,), width=8, blocks=1), data.train.latents)
    runtime = Runtime.choose("cpu", "fp32")
    view = PlainView(Sources(data, None, None, 128, 1, Config(), runtime), 128)
    selection = Selection(generator, data, [view], 128, runtime)

    def offer(draw, origin):
        generator.forward = lambda noise, labels: draw(len(noise))
        selection.consider(generator, origin)
        return selection.origin

    assert offer(lambda n: data.train.latents[torch.randint(400, (n,))], "match") == "gaussian"
    assert offer(lambda n: torch.full((n, 8), torch.nan), "match") == "gaussian"
    assert offer(lambda n: data.normaliser(two_clusters(n)), "warm-start") == "warm-start"
    assert offer(lambda n: data.normaliser(two_clusters(n)) + 1, "match") == "warm-start"
