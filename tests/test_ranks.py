"""Several real gloo processes against one."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import latentgen
from latentgen.cf import GaussianQueries, KeptQueries, LabelQueries, NeuralQueries, PaperQueries
from latentgen.runtime.ranks import Ranks
from latentgen.workdir.folder import Workdir

SMALL = "[network]\nwidth = 32\nblocks = 2\nbatch = 64\n[cf]\nqueries = 32\n"


def torchrun(*words):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node", "2", *words]
    done = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def gradients_and_queries(ranks):
    """Three steps of each optimizer, in float64, on this rank's rows of one batch."""
    found = []
    for kind in (GaussianQueries, KeptQueries, PaperQueries, NeuralQueries):
        for shape in ((64, 5), (64, 3, 5)):
            torch.manual_seed(0)
            queries = kind(5, 16, label_queries=LabelQueries(3, 16), ranks=ranks)
            weight = torch.randn(5, 5, requires_grad=True)
            for _ in range(3):
                batch = *torch.randn(2, *shape), *torch.randint(3, (2, 64))
                real, noise, *labels = (rows.chunk(ranks.world)[ranks.rank] for rows in batch)
                (loss := queries(real, noise @ weight, labels=labels)).backward()
                ranks.average_gradients([weight])
                queries.step()
            found.append([loss.detach(), weight.grad, queries.state_dict()])
    return found


def test_two_ranks_give_the_gradient_of_one_large_batch_and_identical_queries():
    torchrun(__file__)
    torch.set_default_dtype(torch.float64)
    try:
        expected = gradients_and_queries(Ranks())
    finally:
        torch.set_default_dtype(torch.float32)
    first, second = (torch.load(f"rank{rank}.pt") for rank in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    torch.testing.assert_close(first, expected, atol=1e-6, rtol=1e-5)


def test_two_ranks_encode_fit_and_sample_as_one_does(photos, trained):
    Path("small.toml").write_text(SMALL)
    for index, path in enumerate(sorted(photos.iterdir())):
        (photos / "ab"[index % 2]).mkdir(exist_ok=True)
        path.rename(photos / "ab"[index % 2] / path.name)
    (photos / "a" / "bad.png").write_text("?")
    shared, alone = (
        ["--precision", "fp32", "--json", "-w", "two"],
        {"precision": "fp32", "device": "cpu", "workdir": "one"},
    )
    result = json.loads(
        torchrun("-m", "latentgen", "encode", "photos", "--autoencoder", str(trained), *shared)
    )
    assert (result["encoded"], len(result["skipped"])) == (120, 1)
    latentgen.encode(photos, autoencoder=trained, **alone)
    torch.testing.assert_close(
        *(Workdir(name).cache().latents("train") for name in ("one", "two")), atol=1e-4, rtol=0
    )

    torchrun("-m", "latentgen", "fit", "--conditional", "--steps", "40", "--config", "small.toml", *shared)
    latentgen.fit(conditional=True, steps=40, config="small.toml", **alone)
    logs = [Path(name, "runs/run-1/metrics.jsonl").read_text().splitlines() for name in ("one", "two")]
    one, two = (json.loads(lines[-1]) for lines in logs)
    assert (two["stage"], two["validation_score"]) == (
        "match",
        pytest.approx(one["validation_score"], rel=1e-2),
    )

    torchrun("-m", "latentgen", "sample", "-n", "150", *shared)
    latentgen.sample(150, **alone | {"workdir": "two"})  # It refuses files that differ.
    assert len(list(Path("samples").iterdir())) == 150


def test_ranks_with_different_room_write_every_sample(trained):
    Path("uneven.py").write_text(
        "import os, latentgen\nfrom latentgen.autoencoders import contract\n"
        "contract.batch_scale = lambda device: 0.3 + int(os.environ['RANK'])\n"
        "latentgen.sample(200, distributed=True)"
    )
    torchrun("uneven.py")
    assert len(list(Path("samples").iterdir())) == 200


@pytest.mark.parametrize("lost", [0, 1])
def test_a_lost_rank_leaves_a_checkpoint_that_one_process_resumes(encoded, lost):
    Path("small.toml").write_text(SMALL)
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    command = [
        sys.executable,
        "-m",
        "latentgen",
        "fit",
        "--steps",
        "900",
        "--config",
        "small.toml",
        "--device",
        "cpu",
    ]
    ranks = [
        subprocess.Popen(
            command, env={**os.environ, **job, "RANK": str(rank)}, stderr=subprocess.PIPE, text=True
        )
        for rank in range(2)
    ]
    log, survivor = encoded / "runs" / "run-1" / "metrics.jsonl", ranks[1 - lost]
    while not log.exists() or log.read_text().count("\n") < 3:
        with pytest.raises(subprocess.TimeoutExpired):
            survivor.wait(0.01)
    ranks[lost].kill()
    ranks[lost].communicate()
    assert "was lost" in survivor.communicate()[1]
    assert survivor.returncode == 1
    notices = []
    result = latentgen.fit(steps=900, config="small.toml", device="cpu", progress=notices.append)
    assert result.run == "run-1"
    assert "resuming at step" in notices[0].text


if __name__ == "__main__":
    torch.set_default_dtype(torch.float64)
    joined = Ranks.join()
    torch.save(gradients_and_queries(joined), f"rank{joined.rank}.pt")
