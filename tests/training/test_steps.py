"""Properties of a single training step, for every stage."""

import copy
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import latentgen
from benchmarks import gpu_check
from benchmarks.stages import CASES, SMALL, Case
from latentgen.networks.backbones import KINDS
from latentgen.networks.execution import repeated
from latentgen.networks.whitening import Whitening
from latentgen.progress import Advance, Notice
from latentgen.runtime.device import Runtime, Stream, seeded
from latentgen.runtime.graphs import Recorder
from latentgen.training.data import Examples
from latentgen.training.optim.muon import orthogonalise
from latentgen.training.stages.denoiser import DenoiserStage, solve
from tests.tape import Tape

CPU = Runtime.choose("cpu", "fp32")


@pytest.fixture
def tapes(monkeypatch):
    """Steps are recorded and replayed, as they are on CUDA."""
    made = []
    monkeypatch.setattr(Recorder, "on", lambda device: made.append(Tape()) or made[-1])
    return made


def trained(case, runtime, steps, *, graph):
    found = []

    def visit(step):
        losses = [step(number, (number + 1) / 30).clone() for number in range(steps)]
        found.append((losses, copy.deepcopy(step.stage.state_dict())))

    case.run(runtime, visit, graph=graph)
    return found


@pytest.mark.parametrize(("name", "precision"), [*((name, "fp32") for name in CASES), ("image view", "bf16")])
def test_replaying_a_recorded_step_equals_eager_training(name, precision, tapes):
    runtime = Runtime.choose("cpu", precision)
    replayed, eager = (trained(CASES[name], runtime, 12, graph=graph) for graph in (True, False))
    assert [tape.replays for tape in tapes] == [9] * len(eager)
    torch.testing.assert_close(replayed, eager, atol=0, rtol=0)


def test_a_gpus_plan_trains_grids_with_muon_in_the_same_graph(tapes, monkeypatch):
    monkeypatch.setattr(Runtime, "tier", "cuda-bf16")
    case = replace(CASES["U-Net with classes"], optimizer="gaussian")
    assert case.run(CPU, id, graph=False).stages["denoiser"].optimizer == "muon"
    torch.testing.assert_close(
        *(trained(case, CPU, 6, graph=graph) for graph in (True, False)), atol=0, rtol=0
    )


@pytest.mark.parametrize("name", ["autoencoder", "image view", "U-Net with classes"])
def test_a_step_traces_as_one_graph_that_no_step_number_or_rate_changes(name):
    def visit(step):
        listings = []
        for number, factor in ((0, 0.1), (7, 1.0), (59, 0.5)):
            step(number, factor)
            (tape := Tape()).record(step.update, step.stream.generator)
            listings.append(tape.listing())
        assert listings[0] == listings[1] == listings[2]
        operations = {str(node.target) for node in make_fx(lambda: step.update())().graph.nodes}
        assert any("_fused_adamw" in operation for operation in operations)

    CASES[name].run(CPU, visit, graph=False)


def test_a_recorded_run_survives_turns_a_retreat_and_an_interruption(tapes, monkeypatch):
    np.savez("z.npz", latents=np.random.default_rng(0).normal(size=(1200, 256)), labels=np.arange(1200) % 3)
    latentgen.encode(latents="z.npz")
    tend = DenoiserStage.tend

    def spoil_once(stage, step):
        tend(stage, step)
        if step == 20 and not hasattr(stage, "spoiled"):
            stage.spoiled = stage.denoiser.shortcut.bias.data.fill_(torch.nan)

    def interrupt(event):
        if isinstance(event, Advance) and event.task.startswith("Warm") and event.count == 9:
            signal.raise_signal(signal.SIGINT)

    def fit(name, graph, **options):
        config = replace(SMALL, resources=replace(SMALL.resources, latent_megabytes=1, graph=graph))
        done = latentgen.fit(name=name, steps=90, conditional=True, config=config, device="cpu", **options)
        return (done.path / "generator.safetensors").read_bytes()

    monkeypatch.setattr(DenoiserStage, "tend", spoil_once)
    monkeypatch.setattr("latentgen.training.data._LEAST_STEPS_IN_WINDOW", 1)
    monkeypatch.setattr(
        "latentgen.training.data.Latents.turn_to", lambda data, step, _: data.window(step // 7)
    )
    with pytest.raises(KeyboardInterrupt):
        fit("recorded", True, progress=interrupt)
    assert fit("recorded", True) == fit("eager", False)
    assert sum(tape.replays > 0 for tape in tapes) == 5


def test_a_step_that_cannot_be_recorded_runs_eagerly_with_a_notice(encoded, small, tapes, monkeypatch):
    conclude, events = DenoiserStage.conclude, []
    monkeypatch.setattr(DenoiserStage, "conclude", lambda stage, step: (conclude(stage, step), int(step)))
    first = latentgen.fit(steps=30, config=small, device="cpu", progress=events.append)
    notices = [event.text for event in events if isinstance(event, Notice) and "CUDA graph" in event.text]
    assert [text.partition(":")[0] for text in notices] == [DenoiserStage.title]
    eager = replace(small, resources=replace(small.resources, graph=False))
    assert (
        latentgen.fit(steps=30, config=eager, device="cpu", restart=True).validation_score
        == first.validation_score
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")
@pytest.mark.parametrize("name", CASES)
def test_cuda_graphs_equal_eager_training(name):
    assert "within" in gpu_check.replay_equals_eager(CASES[name], Runtime.choose("cuda", "fp32"))


def test_the_gpu_checks_of_graphs_run_on_a_tape(tapes, monkeypatch):
    assert gpu_check.replay_equals_eager(CASES["paper recipe"], CPU) == "updates within 0e+00"
    assert "notice" in gpu_check.falls_back(CPU)
    monkeypatch.setattr(gpu_check, "TIMED", {"small": CASES["Gaussian queries"]})
    assert ["ms planned" in figures for *_, figures in gpu_check.timings(CPU)] == [True] * 3


def test_the_warm_starts_conveyor_delivers_the_denoisers_solutions():
    def visit(step):
        stage = step.stage
        if stage.name == "denoiser":
            for parameter in stage.best.parameters():
                parameter += 0.2 * torch.randn_like(parameter)
        if stage.name == "warm-start":
            for number in range(20):
                step(number, 0.1)
            noise, target = stage.pool[: 20 * stage.group].unbind(1)
            assert len(noise.unique(dim=0)) == len(noise)
            assert (target - noise).std() > 0.1
            torch.testing.assert_close(target, solve(stage.denoiser, noise, 6, stage.labels[: len(noise)]))

    Case((6,), classes=3).run(CPU, visit, graph=False)


@pytest.mark.parametrize("shape", [(16, 48), (48, 16)])
def test_muon_flattens_the_singular_values(shape):
    values = torch.linalg.svdvals(
        orthogonalise(torch.randn(shape) * torch.logspace(0, -1, shape[1]), torch.float32)
    )
    assert values.min() > 0.3
    assert values.max() < 1.7


def first_gradients(case, **resources):
    found = []

    def visit(step):
        with torch.no_grad(), seeded(0):
            for parameter in step.trained:
                parameter += 0.05 * torch.randn_like(parameter)
        with repeated():
            step.stage.loss(CPU.stream(0), step.number).backward()
        found.append([parameter.grad for parameter in step.trained])
        step.stage.zero_grad()

    replace(case, config=replace(SMALL, resources=replace(SMALL.resources, **resources))).run(
        CPU, visit, graph=False
    )
    return found


@pytest.mark.parametrize("case", [Case((6,)), CASES["U-Net with classes"]])
def test_a_batch_in_parts_has_the_gradient_of_the_whole(case):
    torch.testing.assert_close(first_gradients(case, parts=3), first_gradients(case), atol=1e-5, rtol=1e-3)


def test_compiled_networks_give_the_same_gradients(monkeypatch):
    """The graphs run as they were traced, since generating C++ for them takes minutes."""
    graphs = []
    compile = torch.compile

    def traced(job, **options):
        return compile(job, **options, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph)

    monkeypatch.setattr(torch, "compile", traced)
    torch.testing.assert_close(first_gradients(Case((6,)), compile=True), first_gradients(Case((6,))))
    assert len(graphs) == 5


@pytest.mark.parametrize("kind", KINDS.values())
def test_networks_compile_without_a_graph_break(kind):
    backbone = replace(kind.rung((2, 8, 12), 1), blocks=1, classes=3).build()
    inputs = torch.randn(4, 2, 8, 12), torch.rand(4, 1), torch.arange(4) % 3
    compiled = torch.compile(backbone.activations, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(*inputs), backbone.activations(*inputs))


@pytest.mark.parametrize("case", [Case((6,)), Case((2, 8, 12), backbone="unet")])
def test_a_step_makes_every_tensor_on_its_own_device(case, monkeypatch):
    """The meta device refuses to mix with the host's tensors, or to be read back."""
    autocast, losses = torch.autocast, []
    monkeypatch.setattr(torch, "autocast", lambda kind, *rest, **options: autocast("cpu", *rest, **options))
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda kind: False)

    def visit(step):
        there = copy.deepcopy(step.stage).to("meta")
        holder = getattr(there, "selection", there)
        holder.data.train = Examples(holder.data.train.latents.to("meta"))
        for view in getattr(holder, "views", ()):
            view.denoiser.to("meta")
            view.whitenings = [Whitening(*(t.to("meta") for t in vars(w).values())) for w in view.whitenings]
        losses.append(there.loss(Stream(torch.Generator(), torch.device("meta")), step.number.to("meta")))
        losses[-1].backward()

    case.run(CPU, visit, graph=False)
    assert [loss.is_meta for loss in losses] == [True] * 3
