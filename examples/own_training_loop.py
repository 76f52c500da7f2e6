"""The CF loss and the GNN query optimizer in a training loop of your own: learn a ring in the plane."""

import torch
from torch import nn

from latentgen.cf import KeptQueries

torch.manual_seed(0)
generator = nn.Sequential(nn.Linear(4, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 2))
optimizer = torch.optim.Adam(generator.parameters(), 5e-3)
queries = KeptQueries(2, count=64, steering="gnn", deviations=(0.5, 4))

for _ in range(600):
    ring = 1.5 * nn.functional.normalize(torch.randn(256, 2))
    loss = queries(ring, generator(torch.randn(256, 4)))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    queries.step()

radii = generator(torch.randn(2000, 4)).detach().norm(dim=1)
print(f"Radius {radii.mean():.2f} ± {radii.std():.2f}; the ring's is 1.50")
