"""The examples and the quality benchmark run as their documentation says."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import latentgen
from benchmarks.quality.judge import Judge
from latentgen.runtime.device import Runtime
from latentgen.workdir.folder import Workdir


def python(root, *words):
    result = subprocess.run(
        [sys.executable, *words], capture_output=True, text=True, env={**os.environ, "PYTHONPATH": str(root)}
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture
def example(root, monkeypatch, capsys):
    """Runs a script as `python` would, but without importing torch again."""

    def run(name, *words):
        monkeypatch.setattr(sys, "argv", [name, *words])
        runpy.run_path(str(root / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_python_api_example(example):
    assert "Sampled (64, 1, 28, 28)" in example("python_api.py", "9")


def test_own_training_loop_example_learns_the_ring(example):
    output = example("own_training_loop.py")
    radius, spread = map(float, re.findall(r"\d\.\d+", output)[:2])
    assert radius == pytest.approx(1.5, abs=0.1)
    assert spread < 0.3  # A Gaussian's is 0.69.


def test_quality_benchmark_scores_every_contender(root, encoded, download):
    download("timm/resnet18.a1_in1k")
    output = python(
        root, "-m", "benchmarks.quality", encoded, "--steps", "150", "--samples", "100", "--decoded"
    )
    scores = json.loads(Path("benchmark-results/scores.json").read_text())
    judge = Judge(Workdir(encoded), "test", 100, Runtime.choose("cpu"), decoded=True)
    assert judge.floor == pytest.approx(scores["floor"], rel=0.05)
    unlearned = judge.score(judge.train.mean(0) + judge.train.std() * torch.randn_like(judge.train[:100]))[
        "excess"
    ]
    for name in ("gnn", "mixture-10", "flow"):
        assert f"| {name} |" in output
        assert scores[name][0]["excess"] < unlearned / 2


def test_own_autoencoder_example(example):
    output = example("own_autoencoder.py", "60")
    assert float(re.search(r"PSNR ([\d.]+)", output)[1]) > 13


def test_other_latents_example(example):
    output = example("other_latents.py", "1400")
    assert float(re.search(r"\d\.\d+", output)[0]) < 0.3


def test_the_ci_example_gates_and_ships_a_sampler(root, photos, download):
    download("facebook/dinov2-small")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for gate, status in (("1", 3), ("1e6", 0)):
        command = [root / "examples" / "ci" / "train.sh", photos, "--steps", "9", "--size", "16"]
        command += ["--optimizer=mlp", "-w", "my work", "--", "--seed", "2"]
        assert subprocess.run(command, env={**os.environ, "PATH": path, "MAX_FD": gate}).returncode == status
        assert json.loads(Path("scores.json").read_text())["run"] == "run-1"
        assert Path("sampler.safetensors").exists() == (status == 0)
    about = latentgen.info("my work")
    assert (about.image_shape.size, about.runs[0]["optimizer"], about.runs[0]["seed"]) == ((16, 16), "mlp", 2)


def test_gpu_check_runs_offline_on_few_libraries(root):
    absent = [
        "diffusers",
        "sklearn",
        "scipy",
        "pyarrow",
        "imagecodecs",
        "tifffile",
        "pi_heif",
        "pytest",
        "onnxruntime",
        "transformers",
    ]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n"
    code += "from benchmarks import gpu_check; gpu_check.main()"
    rows = python(root, "-c", code, "--steps", "120", "--device", "cpu").splitlines()[4:]
    assert [row.split(" | ")[1] for row in rows[-5:]] == ["skipped", "ok", "ok", "ok", "skipped"]
    assert Path("benchmark-results/gpu-check-sheet.png").exists()
