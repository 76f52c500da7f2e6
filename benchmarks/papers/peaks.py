"""CF-GO-Net Table 1: move queries towards the peak of a random Gaussian surface that they have sampled."""

import argparse
import math

import torch
from torch import Tensor
from torch.distributions import MultivariateNormal

from benchmarks.report import table
from latentgen.cf.nodes import NodeNetwork
from latentgen.cf.paper import draw_neighbours

SURFACES, QUERIES, NEIGHBOURS, BATCH = 1000, 64, 8, 32


def surfaces() -> tuple[Tensor, Tensor]:
    """Means from N(0, I), and covariance roots at any angle, with deviations log-uniform in 0.05 to 1."""
    axes = (
        torch.linalg.qr(torch.randn(SURFACES, 2, 2)).Q * (math.log(0.05) * torch.rand(SURFACES, 1, 2)).exp()
    )
    return torch.randn(SURFACES, 1, 2), torch.linalg.cholesky(axes @ axes.mT)[:, None]


def log_likelihoods(network: NodeNetwork | None, means: Tensor, roots: Tensor) -> Tensor:
    """The mean over each surface's queries, after one move by a percentage of each coordinate."""
    surface, points = MultivariateNormal(means, scale_tril=roots), torch.randn(len(means), QUERIES, 2)
    if network:
        heights = surface.log_prob(points)
        heights = (heights - heights.mean(1, keepdim=True)) / heights.std(1, keepdim=True)
        edges = [draw_neighbours(own, NEIGHBOURS) + QUERIES * number for number, own in enumerate(points)]
        nodes = torch.cat([points, heights[..., None]], 2).flatten(0, 1)
        points = points * (1 + network(nodes, torch.cat(edges) if network.graph else None).view_as(points))
    return surface.log_prob(points).mean(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    steps, rows = parser.parse_args().steps, []
    torch.manual_seed(0)
    (means, roots), test = surfaces(), surfaces()
    for title, kind in (("GNN", "gnn"), ("Fully connected", "mlp"), ("Gaussian", None)):
        if network := kind and NodeNetwork(kind, 3, 64, 2):
            optimizer = torch.optim.Adam(network.parameters(), 1e-2)
            schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
            for chosen in torch.randint(SURFACES, (steps, BATCH)):
                optimizer.zero_grad()
                (-log_likelihoods(network, means[chosen], roots[chosen]).mean()).backward()
                torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
                optimizer.step()
                schedule.step()
        found = log_likelihoods(network, *test).detach()
        rows.append([title, f"{found.mean():.0f}", f"{found.std():.0f}"])
    print(table(["Method", "Mean log-likelihood", "Deviation"], rows))


if __name__ == "__main__":
    main()
