"""Characteristic-function distances, and the optimizers that choose where to measure them.

Nothing here knows about images or files, so it fits into any training loop:

>>> import torch
>>> shift = torch.zeros(4, requires_grad=True)
>>> optimizer, queries = torch.optim.Adam([shift], 0.05), KeptQueries(4, count=32, steering="gnn")
>>> for _ in range(100):
...     optimizer.zero_grad()
...     queries(torch.randn(128, 4) + 1, torch.randn(128, 4) + shift).backward()
...     optimizer.step()
...     queries.step()
>>> bool((shift - 1).abs().max() < 0.3)
True
"""

from latentgen.cf.distance import ECF, cf_distance, cf_gap, ecf
from latentgen.cf.kept import KeptQueries
from latentgen.cf.labels import LabelQueries
from latentgen.cf.neural import NeuralQueries
from latentgen.cf.paper import PaperQueries
from latentgen.cf.queries import GaussianQueries, QueryOptimizer

__all__ = [
    "ECF",
    "GaussianQueries",
    "KeptQueries",
    "LabelQueries",
    "NeuralQueries",
    "PaperQueries",
    "QueryOptimizer",
    "cf_distance",
    "cf_gap",
    "ecf",
]
