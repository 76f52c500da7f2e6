"""The command line, as real processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = [sys.executable, "-m", "latentgen"]


def run(*words, **environment):
    return subprocess.run(
        [*COMMAND, *words], capture_output=True, text=True, env={**os.environ, **environment}
    )


def test_from_a_folder_to_images_from_an_exported_file(photos):
    (photos / "bad\x1b[31m.png").write_text("?")
    encoded = run("encode", "photos", "--steps", "5")
    assert "Skipped photos/bad\\x1b[31m.png" in encoded.stdout
    fitted = run("fit", "--optimizer", "gnn", "--steps", "9", "--json")
    assert json.loads(fitted.stdout)["steps"] == 9
    results = [encoded, fitted, run("sample", "-n", "3"), run("export"), run("info")]
    assert "latentgen sample" in results[-1].stdout
    shutil.rmtree("latentgen-work")
    results.append(
        run("sample", "-n", "3", "--model", "sampler.safetensors", "-o", "again", HF_HUB_OFFLINE="1")
    )
    for result in results:
        assert result.returncode == 0, result.stderr
        assert "\x1b" not in result.stdout + result.stderr
        assert "Warning" not in result.stderr
    assert Path("again/000002.png").read_bytes() == Path("samples/000002.png").read_bytes()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("encode missing", "missing does not exist"),
        ("encode empty", "no images in empty"),
        ("fit", "latentgen encode"),
        ("sample", "latentgen encode"),
        ("fit --optimizer best", "gnn"),
        ("fit --time-limit soon", "90s"),
        ("sampel", "sample"),
    ],
)
def test_wrong_use_gives_one_message_and_status_2(words, message):
    Path("empty").mkdir()
    result = run(*words.split(), "--json")
    assert result.returncode == 2
    assert len(result.stderr.splitlines()) == 1
    assert message in result.stderr
    assert message in json.loads(result.stdout)["error"]
    assert not Path("latentgen-work").exists()


def test_sample_before_fit_names_the_missing_command(encoded):
    encoded.rename("mine")
    result = run("sample", LATENTGEN_WORKDIR="mine")
    assert (result.returncode, result.stdout) == (2, "")
    assert "`latentgen fit`" in result.stderr


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_saves_the_work(encoded, number, status):
    run_folder = encoded / "runs" / "run-1"
    words = [*COMMAND, "fit", "--time-limit", "2m", "--json", "-q"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as process:
        while not (run_folder / "metrics.jsonl").exists():
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.05)
        process.send_signal(number)
        assert json.loads(process.communicate()[0])["status"] == process.returncode == status
    assert (run_folder / "checkpoints" / "denoiser.safetensors").exists()


def test_help_imports_no_heavy_library():
    result = run("fit", "--help", PYTHONPROFILEIMPORTTIME="1")
    assert "--optimizer" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "PIL", "rich"}


def test_a_closed_pipe_is_no_failure(trained):
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([*COMMAND, "sample", "-n", "2"], stdout=writer, stderr=writer).returncode == 0
    assert Path("samples/000001.png").exists()


def test_the_environment_gives_defaults_and_every_command_checks_its_config(trained):
    result = run("sample", "-n", "1", "--json", LATENTGEN_SEED="5", LATENTGEN_QUIET="1")
    assert (json.loads(result.stdout)["seed"], result.stderr) == (5, "")
    Path("c.toml").write_text("[cf]\nquerys = 3")
    assert "Did you mean queries" in run("info", "--config", "c.toml").stderr


def test_version_and_shell_completion():
    assert run("--version").stdout.startswith("latentgen 0.")
    words = {"COMP_WORDS": "latentgen fit --cond", "COMP_CWORD": "2"}
    assert run(_LATENTGEN_COMPLETE="complete_bash", **words).stdout.split() == ["--conditional"]


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_a_terminal_gets_colour_unless_it_says_no(trained, no_colour):
    ours, theirs = os.openpty()
    environment = {**os.environ, "TERM": "xterm-256color", "NO_COLOR": no_colour}
    subprocess.run([*COMMAND, "sample", "-n", "2"], stderr=theirs, env=environment, check=True)
    shown = os.read(ours, 1 << 16).decode()
    assert "Sampling" in shown
    assert ("\x1b[38;" in shown) != bool(no_colour)
