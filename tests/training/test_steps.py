"""Properties of a single training step, for every stage and on every device that is present."""

import copy
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from latentgen.autoencoders import Builtin
from latentgen.images.pixels import ImageShape
from latentgen.networks.backbones import Architecture
from latentgen.progress import silent
from latentgen.runtime.device import Runtime, Stream, seeded
from latentgen.training import recipes
from latentgen.training.data import Examples, Latents
from latentgen.training.loop import Trainer
from latentgen.training.optim.muon import orthogonalise
from latentgen.training.plan import plan_autoencoder, plan_generator
from latentgen.training.stages.autoencoder import AutoencoderStage
from latentgen.training.views.denoiser import Whitening

CLASSES = {"a": 50, "b": 50}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")),
]


class NoReadBack(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        blocking = (
            "_local_scalar_dense",
            "nonzero",
            "masked_select",
            "unique",
            "is_nonzero",
            "equal",
            "lift_fresh",
        )
        assert operator.overloadpacket.__name__ not in blocking
        return operator(*args, **(kwargs or {}))


@contextmanager
def no_cuda_sync():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


class Watcher(Trainer):
    def train(self, stage, steps, time_share=1.0):
        rates = [1e-3] * len(stage.optimizers)
        self.step(stage, 0, rates)
        with no_cuda_sync() if self.runtime.device.type == "cuda" else NoReadBack():
            losses = [self.step(stage, step, rates) for step in range(1, 10)]
        assert torch.stack(losses).isfinite().all()
        self.steps_done += 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("shape", [(64,), (2, 8, 12)])
@pytest.mark.parametrize(("recipe", "stages"), [(recipes.tuned, 3), (recipes.paper, 1)])
@pytest.mark.parametrize(("optimizer", "classes"), [("gnn", {}), ("gnn", CLASSES), ("ncf", CLASSES)])
def test_generator_steps_never_wait_for_the_device(device, shape, recipe, stages, optimizer, classes, small):
    watcher = Watcher(Runtime.choose(device), 0, Path(), silent)
    labels = torch.arange(100, device=device) % 2 if classes else None
    data = Latents.normalise(
        *(Examples(x, labels) for x in torch.randn(2, 100, *shape, device=device)), classes
    )
    plan = plan_generator(shape, 100, "cuda", small.network, None, len(classes), decoding=1)
    decoder = Builtin(ImageShape(3, 20, 30), {"width": 8, "latent_size": shape[0]})
    recipe(watcher, data, plan, small, optimizer, *[decoder][: recipe is recipes.tuned])
    assert watcher.steps_done == stages


@pytest.mark.parametrize("device", DEVICES)
def test_autoencoder_steps_never_wait_for_the_device(device, small):
    runtime, shape = Runtime.choose(device), ImageShape(3, 20, 30)
    model = runtime.place(Builtin(shape, {"width": 8, "latent_size": 8}))
    pixels = torch.randint(256, (50, 20, 30, 3), dtype=torch.uint8, device=device)
    plan, watcher = (
        plan_autoencoder(shape, 50, "cpu", small.autoencoder, None, aligned=True),
        Watcher(runtime, 0, Path(), silent),
    )
    watcher.train(AutoencoderStage(model, pixels, small.autoencoder, plan, runtime, mirror=True), 0)
    assert watcher.steps_done == 1


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muon_flattens_the_singular_values(shape):
    values = torch.linalg.svdvals(
        orthogonalise(torch.randn(shape) * torch.logspace(0, -1, shape[1]), torch.float32)
    )
    assert values.min() > 0.3
    assert values.max() < 1.7


class Recorder(Trainer):
    """Notes each stage's first gradient."""

    def train(self, stage, steps, time_share=1.0):
        with torch.no_grad(), seeded(0):
            for parameter in stage.optimizers[0].param_groups[0]["params"]:
                parameter += 0.05 * torch.randn_like(parameter)
        stage.loss(self.runtime.stream(0), 0).backward()
        self.gradients.append([p.grad for p in stage.optimizers[0].param_groups[0]["params"]])
        stage.zero_grad()


@pytest.mark.parametrize("shape", [(6,), (2, 8, 12)])
def test_a_batch_in_parts_has_the_gradient_of_the_whole(shape, small):
    data, found = Latents.normalise(*map(Examples, torch.randn(2, 100, *shape))), []
    for parts in (1, 3):
        recorder = Recorder(Runtime.choose("cpu", "fp32"), 0, Path(), silent)
        found.append(recorder.__dict__.setdefault("gradients", []))
        config = replace(small, resources=replace(small.resources, parts=parts))
        recipes.tuned(recorder, data, plan_generator(shape, 100, "cpu", small.network, None), config, "gnn")
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("architecture", [Architecture((6,), 8, 1, 0), Architecture((2, 8, 12), 8, 1, 8, 3)])
def test_networks_compile_without_a_graph_break(architecture):
    backbone, latents = architecture.build(), torch.randn(4, *architecture.shape)
    inputs = latents, torch.rand(4, 1), torch.arange(4) % 3 if architecture.classes else None
    for job in (backbone.forward, backbone.activations):
        torch.testing.assert_close(
            torch.compile(job, fullgraph=True, backend="aot_eager")(*inputs), job(*inputs)
        )


class Elsewhere(Trainer):
    """Steps on the meta device, which refuses to mix with the host's tensors or to be read back."""

    def train(self, stage, steps, time_share=1.0):
        there = copy.deepcopy(stage).to("meta")
        holder = getattr(there, "selection", there)
        holder.data.train = Examples(holder.data.train.latents.to("meta"))
        if view := getattr(holder, "features", None):
            view.denoiser.to("meta")
            view.whitenings = [Whitening(*(t.to("meta") for t in vars(w).values())) for w in view.whitenings]
        loss = there.loss(Stream(torch.Generator(), torch.device("meta")), 0)
        loss.backward()
        self.steps_done += loss.is_meta


@pytest.mark.parametrize("shape", [(6,), (2, 8, 12)])
def test_a_step_makes_every_tensor_on_its_own_device(shape, small, monkeypatch):
    autocast = torch.autocast  # It does not know the meta device.
    monkeypatch.setattr(torch, "autocast", lambda kind, *rest, **options: autocast("cpu", *rest, **options))
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda kind: False)
    data, trainer = (
        Latents.normalise(*map(Examples, torch.randn(2, 100, *shape))),
        Elsewhere(Runtime.choose("cpu", "fp32"), 0, Path(), silent),
    )
    recipes.tuned(trainer, data, plan_generator(shape, 100, "cpu", small.network, None), small, "gnn")
    assert trainer.steps_done == 3
