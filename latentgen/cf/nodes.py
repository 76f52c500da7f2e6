"""The small network that gives one output for each query, with or without a graph between queries."""

import warnings
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Steering = Literal["gnn", "mlp"]


class NodeNetwork(nn.Module):
    """Node features (k, inputs) to (k, outputs), which are zero until it is trained.

    As a `gnn`, each hidden layer also receives the mean of the node's `neighbours`, given as indices
    (k, degree). An `mlp` sees each node alone. Both are equivariant to the order of the nodes.
    """

    def __init__(self, kind: Steering, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.graph = kind == "gnn"
        layer = nn.Linear
        if self.graph:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*torch.jit.script")
                from torch_geometric.nn import SAGEConv  # The import takes over a second.

            layer = SAGEConv
        self.layers = nn.ModuleList([layer(inputs, hidden), layer(hidden, hidden)])
        self.last = nn.Linear(hidden, outputs)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def forward(self, nodes: Tensor, neighbours: Tensor | None = None) -> Tensor:
        edges: tuple[Tensor, ...] = ()
        if neighbours is not None:
            targets = torch.arange(len(nodes), device=nodes.device)[:, None].expand_as(neighbours)
            edges = (torch.stack([neighbours.flatten(), targets.flatten()]),)
        with torch.autocast(nodes.device.type, enabled=False):  # Too small to gain from bf16.
            for layer in self.layers:
                nodes = functional.silu(layer(nodes, *edges))
            return self.last(nodes)
