"""A CUDA graph's behaviour, on a CPU: fixed operations, fixed arguments and fixed memory."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# These read a value back from the device or send one to it, which a graph cannot do.
BLOCKING = ("_local_scalar_dense", "nonzero", "masked_select", "unique", "is_nonzero", "equal", "lift_fresh")


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def address(tensor):
    return tensor.untyped_storage().data_ptr()


class Tape(TorchDispatchMode):
    """Stands in for `Recorder`. No Python of the job runs in a replay."""

    def __init__(self):
        super().__init__()
        self.operations, self.before, self.replays = [], {}, 0

    def rehearse(self, job):
        return job()

    def record(self, job, generator):
        state = generator.get_state()
        try:
            with self:
                self.result = job()
        finally:  # Recording a graph runs nothing.
            generator.set_state(state)
            for storage, content in self.before.values():
                storage.copy_(content)
        return self.replay

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for operator, args, kwargs, outputs in self.operations:
            for kept, new in zip(outputs, tensors(operator(*args, **kwargs)), strict=True):
                if address(kept) != address(new):
                    kept.copy_(new)
        return self.result

    def listing(self):
        """Each operation, with its constants and the shapes of its tensors."""
        plain = tree_map_only(
            torch.Generator,
            lambda generator: generator._cdata,
            [operation[:3] for operation in self.operations],
        )
        return tree_map_only(torch.Tensor, lambda tensor: tuple(tensor.shape), plain)

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.overloadpacket.__name__.lstrip("_").startswith(tuple(n.lstrip("_") for n in BLOCKING)):
            raise RuntimeError(f"{operator} is not permitted while recording")
        if operator.namespace != "aten" or torch.Tag.inplace_view in operator.tags:
            return operator(*args, **kwargs)
        if torch.Tag.nondeterministic_seeded in operator.tags and "attention" not in str(operator):
            assert kwargs.get("generator"), f"{operator} draws from the global generator"
        for tensor in tensors((args, kwargs)) if operator._schema.is_mutable else ():
            if address(tensor) not in self.before:
                self.before[address(tensor)] = tensor.untyped_storage(), tensor.untyped_storage().clone()
        inputs = tree_map_only(torch.Tensor, torch.detach, (args, kwargs))
        outputs = operator(*args, **kwargs)
        self.operations.append((operator, *inputs, [tensor.detach() for tensor in tensors(outputs)]))
        return outputs
