import pytest
import torch

from latentgen.cf import ECF, cf_distance, cf_gap, ecf


def as_complex(phi):
    return torch.complex(*phi.value)


def test_ecf_of_a_gaussian_has_the_closed_form():
    mean, scale, queries = torch.tensor([1.0, -2.0]), torch.tensor([0.5, 1.5]), torch.randn(16, 2)
    expected = torch.exp(1j * (queries @ mean) - (queries * scale).square().sum(1) / 2)
    found = as_complex(ecf(mean + scale * torch.randn(200_000, 2), queries))
    assert (found - expected).abs().max() < 0.01


@pytest.mark.parametrize("weights", [{}, {"amplitude": 0.3, "phase": 1.7}])
def test_gradients_pass_gradcheck(weights):
    inputs = [torch.randn(n, 3, dtype=torch.float64, requires_grad=True) for n in (7, 5, 4)]
    assert torch.autograd.gradcheck(lambda *args: cf_distance(*args, **weights), inputs)


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (True, 0.02)])
def test_value_and_gradients_agree_with_float64(bf16, tolerance):
    inputs = [torch.randn(512, 1024), 1.2 * torch.randn(512, 1024) + 0.1, torch.randn(512, 1024) / 32]
    x, y, t = exact = [tensor.double().requires_grad_() for tensor in inputs]
    expected = (torch.exp(1j * (x @ t.T)).mean(0) - torch.exp(1j * (y @ t.T)).mean(0)).abs().mean()
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        found = cf_distance(*(tensor.requires_grad_() for tensor in inputs))
    pairs = zip(
        (found, *torch.autograd.grad(found, inputs)),
        (expected, *torch.autograd.grad(expected, exact)),
        strict=True,
    )
    for ours, theirs in pairs:
        assert (ours - theirs).norm() / theirs.norm() < tolerance


def test_weights_follow_equation_8():
    x, y = ECF(torch.rand(2, 9) - 0.5, 10), ECF(torch.rand(2, 9) - 0.5, 10)
    a, b = as_complex(x), as_complex(y)
    amplitude, phase = (
        (a.abs() - b.abs()).square(),
        2 * a.abs() * b.abs() * (1 - (a.angle() - b.angle()).cos()),
    )
    torch.testing.assert_close(cf_gap(x, y, amplitude=0.25, phase=2.0), 0.25 * amplitude + 2 * phase)


def test_unbiased_gap_averages_zero_for_equal_distributions():
    queries = torch.randn(64, 8) / 2
    pairs = [(ecf(torch.randn(16, 8), queries), ecf(torch.randn(24, 8), queries)) for _ in range(500)]
    assert torch.stack([cf_gap(*pair) for pair in pairs]).mean() > 0.06
    assert torch.stack([cf_gap(*pair, unbiased=True) for pair in pairs]).mean().abs() < 0.004


def test_identical_samples_have_a_finite_gradient():
    x = torch.randn(8, 3, requires_grad=True)
    cf_distance(x, x.detach(), torch.randn(4, 3)).backward()
    assert x.grad.isfinite().all()
