import pytest
import torch

from latentgen.evaluation import scores


def test_frechet_distance_of_two_gaussians():
    found = scores.frechet_distance(torch.randn(100_000, 3), 2 * torch.randn(100_000, 3) + 1)
    assert found == pytest.approx(3 * 1 + 3 * (2 - 1) ** 2, rel=0.02)


def test_energy_distance_is_unbiased_for_small_sets():
    same = [scores.energy_distance(torch.randn(200, 4), torch.randn(5, 4)) for _ in range(300)]
    assert (
        abs(sum(same) / 300) < 0.03 < 1 < scores.energy_distance(torch.randn(200, 4), torch.randn(200, 4) + 2)
    )


def test_a_dropped_mode_lowers_recall_and_not_precision():
    real = torch.cat([torch.randn(500, 2), torch.randn(500, 2) + 30])
    overlap = scores.Overlap.measure(torch.randn(1000, 2), real)
    assert overlap.precision.mean() > 0.9
    assert overlap.recall.mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("rank", [1, 3])
def test_nearest_distance_is_exact_across_blocks_and_far_from_the_origin(rank):
    points, others = torch.randn(1100, 5) + 1000, torch.randn(4200, 5) + 1000
    expected = torch.cdist(points.double(), others.double()).kthvalue(rank).values.float()
    torch.testing.assert_close(scores.nearest_distance(points, others, rank), expected, atol=1e-3, rtol=1e-3)


def test_copy_rate_catches_a_minority_that_novelty_misses():
    train, unseen, fresh = torch.randn(3, 2000, 16)

    def measure(samples):
        return scores.Copying.measure(*(scores.nearest_distance(x, train) for x in (samples, unseen)))

    assert measure(fresh).violation(16) == 0
    leaky = measure(torch.cat([fresh[:1800], train[:200]]))
    assert leaky.novelty > 0.9
    assert leaky.copy_rate == pytest.approx(0.11, abs=0.01)
    assert leaky.violation(16) > 0
