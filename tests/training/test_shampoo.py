import pytest
import torch
from torch import nn

from latentgen.training.optim.adam import adam
from latentgen.training.optim.shampoo import Shampoo


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_beats_adam_where_inputs_are_correlated(dtype):
    mixing = torch.logspace(0, -1.3, 24)[:, None] * torch.linalg.qr(torch.randn(24, 24))[0]
    inputs, truth = torch.randn(2000, 24) @ mixing, 0.3 * torch.randn(48, 24)

    def error(make):
        weight = nn.Parameter(torch.zeros(48, 24))
        optimizer = make([weight])
        for step in range(200):
            optimizer.param_groups[0]["lr"] = torch.tensor(0.02 * (1 - step / 200))
            (inputs[torch.randint(2000, (64,))] @ (weight - truth).T).square().mean().backward()
            optimizer.step()
            if isinstance(optimizer, Shampoo):
                optimizer.survey(step + 1)
            optimizer.zero_grad()
        return (weight.detach() - truth).norm()

    assert error(lambda weights: Shampoo(weights, 0, 0, dtype)) < error(lambda weights: adam(weights, 0)) / 2


def test_a_zero_gradient_changes_nothing():
    weight = nn.Parameter(torch.ones(4, 6))
    weight.grad = torch.zeros(4, 6)
    optimizer = Shampoo([weight], 0.1, 0, torch.float32)
    optimizer.survey(1)
    optimizer.step()
    assert (weight == 1).all()


def test_a_very_long_layer_is_left_to_adam():
    assert Shampoo.suits(torch.empty(512, 256))
    assert not Shampoo.suits(torch.empty(256, 16_384))
