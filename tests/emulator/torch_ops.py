"""Counts the work that torch's own ops would give a GPU, in a call on CPU tensors."""

import collections
import contextlib
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from flowrecon._native import torch_state


@contextlib.contextmanager
def as_on_a_gpu():
    """Take no short cut that needs a look at the values, and let `TorchOps` see inside our ops."""
    with (
        mock.patch.object(torch.Tensor, "is_cpu", False),
        mock.patch.object(torch_state, "may_skip_dispatcher", lambda tensors: True),
    ):
        yield


class TorchOps(TorchDispatchMode):
    """Takes each op that is neither a view nor an allocation for one launch.

    New tensors are zeroed, so that the results of kernels that are not run can be read.
    """

    def __init__(self):
        super().__init__()
        self.names, self.bytes = collections.Counter(), 0

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        result, name = op(*args, **(kwargs or {})), op.__name__.split(".")[0]
        if "empty" in name:
            result.zero_()
        elif not op.is_view:
            self.names[name] += 1
            moved = result if name.startswith("new_") else (args, result)
            self.bytes += sum(t.nbytes for t in tree_leaves(moved) if torch.is_tensor(t))
        return result
