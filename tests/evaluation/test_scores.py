import pytest
import torch

from latentgen.evaluation import scores
from latentgen.evaluation.comparison import compare
from latentgen.evaluation.moments import Moments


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


def test_no_points_have_no_distances():
    assert scores.nearest_distance(torch.zeros(0, 3), torch.randn(5, 3)).shape == (0,)


def test_copy_rate_catches_a_minority_that_novelty_misses():
    train, unseen, fresh = torch.randn(3, 2000, 16)

    def measure(samples):
        return scores.Copying.measure(*(scores.nearest_distance(x, train) for x in (samples, unseen)))

    assert measure(fresh).violation(16) == 0
    leaky = measure(torch.cat([fresh[:1800], train[:200]]))
    assert leaky.novelty > 0.9
    assert leaky.copy_rate == pytest.approx(0.11, abs=0.01)
    assert leaky.violation(16) > 0


@pytest.mark.parametrize(("count", "dimensions"), [(1200, 48), (60, 96)])
def test_scores_agree_with_torch_fidelity_and_prdc(count, dimensions):
    fid = pytest.importorskip("torch_fidelity.metric_fid")
    kid, prdc = pytest.importorskip("torch_fidelity.metric_kid"), pytest.importorskip("prdc")
    mixing = torch.randn(6, dimensions)
    real = torch.randn(count, 6) @ mixing + 0.1 * torch.randn(count, dimensions)
    fake = (0.8 * torch.randn(count, 6) + 0.4) @ mixing + 0.1 * torch.randn(count, dimensions)
    theirs = fid.fid_statistics_to_metric(*map(fid.fid_features_to_statistics, (fake, real)), verbose=False)
    assert scores.frechet_distance(fake, real) == pytest.approx(*theirs.values(), rel=1e-3)
    theirs = kid.kid_features_to_metric(fake, real, kid_subsets=1, kid_subset_size=count, verbose=False)
    assert scores.kernel_distance(fake, real) == pytest.approx(
        theirs["kernel_inception_distance_mean"], rel=1e-3
    )
    ours = {name: float(values.mean()) for name, values in vars(scores.Overlap.measure(fake, real)).items()}
    assert ours == pytest.approx(prdc.compute_prdc(real.numpy(), fake.numpy(), 5), rel=1e-3)


@pytest.mark.parametrize(
    ("count", "shift", "scale"), [(20, 0, 1), (40, 0.5, 1), (40, 0.5, 0.5), (400, 0.5, 1.5)]
)
def test_the_interval_holds_the_true_distance_where_the_estimate_is_biased(count, shift, scale):
    truth, found = 32 * (shift**2 + (scale - 1) ** 2), []
    for _ in range(20):
        fake, reference, unseen = torch.randn(3, count, 32)
        found.append(compare(scale * fake + shift, reference, unseen, scores.Copying(1, 0)))
    assert sum(each.fd for each in found) / 20 > truth + 1
    assert sum(each.fd_interval[0] <= truth <= each.fd_interval[1] for each in found) >= 19
    assert count < 400 or all(each.fd_interval[0] > truth / 2 for each in found)


@pytest.mark.parametrize("count", [20, 3000])
def test_moments_gathered_in_blocks_give_the_frechet_distance_of_the_rows(count):
    sets = torch.randn(count, 48) + 1000, torch.randn(2 * count, 48) @ torch.randn(48, 48) + 1000
    gathered = Moments(), Moments()
    for moments, rows in zip(gathered, sets, strict=True):
        for block in rows.split(7):
            moments.add(block, torch.arange(len(block)) == 0)
    assert gathered[0].frechet_distance(gathered[1]) == pytest.approx(
        scores.frechet_distance(*sets), rel=1e-6
    )
    assert torch.equal(gathered[0].sample, sets[0][::7])
