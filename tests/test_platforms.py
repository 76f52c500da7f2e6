"""What other devices and systems need, as far as a Linux CPU can show it."""

import sys
from pathlib import Path

import pytest
import torch

import latentgen
from latentgen.runtime import device
from latentgen.training.data import Examples


def test_draws_fit_in_32_bits(monkeypatch):
    limits, indices = [], device.Stream.indices
    monkeypatch.setattr(
        device.Stream, "indices", lambda s, limit, n: limits.append(limit) or indices(s, limit, n)
    )
    Examples(torch.randn(9, 2), torch.arange(9) % 2).draw(device.Runtime.choose("cpu").stream(0), 4)
    assert max(limits) < 2**31


def test_fp32_on_cuda_turns_tf32_off(monkeypatch):
    monkeypatch.setattr(device, "_device", torch.device)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    device.Runtime.choose("cuda", "fp32")
    assert not torch.backends.cudnn.allow_tf32


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_no_file_is_replaced_while_it_is_mapped_as_windows_demands(encoded, photos, monkeypatch):
    options, replace, replaced = {"autoencoder": encoded, "workdir": "second"}, Path.replace, []
    latentgen.encode(photos, **options)

    def unless_mapped(path, target):
        assert str(target.resolve()) not in Path("/proc/self/maps").read_text()
        replaced.append(target.name)
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", unless_mapped)
    assert latentgen.encode(photos, limit=70, prune=True, **options).pruned == 50
    assert "shard-000000.safetensors" in replaced
