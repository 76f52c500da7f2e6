import doctest

import pytest
import torch

import latentgen.cf
from latentgen.cf import GaussianQueries, KeptQueries, PaperQueries
from latentgen.cf.nodes import NodeNetwork
from latentgen.cf.paper import draw_neighbours


def settled_loss(queries, dimensions, steps=150):
    """The loss that an optimizer reaches on two distributions that differ along one axis only."""
    losses = []
    for _ in range(steps):
        fake = torch.randn(256, dimensions)
        fake[:, 0] *= 0.2
        loss = queries(torch.randn(256, dimensions), fake.requires_grad_())
        loss.backward()
        queries.step()
        losses.append(loss.item())
    return sum(losses[-20:]) / 20


@pytest.mark.parametrize("steering", ["gnn", "mlp", None])
def test_kept_queries_find_the_one_direction_that_differs(steering):
    queries = KeptQueries(32, 32, steering=steering, repulsion=0)
    assert settled_loss(queries, 32) > 20 * abs(settled_loss(GaussianQueries(32, 32), 32))
    alignment = torch.nn.functional.normalize(queries.directions)[:, 0].abs()
    assert (alignment > 0.95).sum() >= 5  # A random direction has about 0.18.


def test_repulsion_spreads_queries_that_still_find_the_gap():
    crowded, spread = KeptQueries(32, 32, repulsion=0), KeptQueries(32, 32)
    settled_loss(crowded, 32)
    assert settled_loss(spread, 32) > 5 * abs(settled_loss(GaussianQueries(32, 32), 32))
    overlaps = [(queries.directions @ queries.directions.T).abs().mean() for queries in (crowded, spread)]
    assert overlaps[1] < overlaps[0] / 2


@pytest.mark.parametrize("steering", ["gnn", "mlp"])
def test_paper_queries_beat_unmoved_ones(steering):
    moved = settled_loss(PaperQueries(8, 64, steering=steering, learning_rate=1e-2), 8)
    assert moved > 1.3 * settled_loss(PaperQueries(8, 64, steering=None), 8)


def test_steering_network_learns():
    queries = KeptQueries(16, 32)
    before = [parameter.clone() for parameter in queries.parameters()]
    settled_loss(queries, 16, steps=10)
    assert all(not torch.equal(*pair) for pair in zip(before, queries.parameters(), strict=True))


def test_gnn_is_equivariant_and_hears_its_neighbours():
    network = NodeNetwork("gnn", 3, 8, 2)
    torch.nn.init.normal_(network.last.weight)
    nodes, neighbours, order = torch.randn(10, 3), torch.randint(10, (10, 3)), torch.randperm(10)
    output = network(nodes, neighbours)
    torch.testing.assert_close(network(nodes[order], order.argsort()[neighbours[order]]), output[order])
    assert not torch.allclose(network(nodes, (neighbours + 1) % 10), output)


def test_edge_odds_are_inverse_to_distance():
    points = torch.tensor([[0.0], [1.0], [-3.0]])
    chosen = torch.stack([draw_neighbours(points, 1)[0, 0] for _ in range(3000)])
    assert chosen.bincount().div(3000).tolist() == pytest.approx([0, 0.75, 0.25], abs=0.03)


def test_step_before_backward_says_what_to_do():
    with pytest.raises(RuntimeError, match="backward"):
        KeptQueries(4, 8, steering=None).step()


@pytest.mark.parametrize("module", [latentgen.cf, latentgen.cf.distance])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed
