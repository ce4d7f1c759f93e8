"""RAFT's lookup, in a table of features.

All of a pixel's costs at one level share one fraction. So they are blends of the products with a
*window* of whole pixels, whose side is ``2 * radius + 2``.
"""

import copy
import functools
import weakref
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._kernels import bilinear
from flowrecon._kernels.feature_table import ALIGNMENT, MAX_LEVELS, count_rows
from flowrecon._native import Call, Gradients, Kernels, Needs, Op, torch_state

# The windows of a CUDA warp's pixels must fit in shared memory.
MAX_RADIUS = 12
# The most products that the twin holds at once, unless one pixel has more.
_BLOCK = 2**24


class Lookup(Call):
    flow: Tensor
    table: Tensor
    levels: int
    radius: int

    def check(self) -> None:
        flow, table = self.flow, self.table
        checks.check_flow("flow", flow)
        checks.check_tensor("table", table)
        checks.check_integer("levels", self.levels, 1, MAX_LEVELS)
        checks.check_integer("radius", self.radius, 0, MAX_RADIUS)
        if table.dtype != flow.dtype or flow.dtype not in (torch.float32, torch.float64):
            raise TypeError("flow and table must both be float32, or both float64.")
        shape = flow.shape[0], count_rows(flow.shape[2], flow.shape[3], self.levels)
        if table.dim() != 3 or table.shape[:2] != shape or table.shape[2] % ALIGNMENT:
            raise ValueError(f"A table of shape {tuple(table.shape)} does not fit the flow.")
        checks.check_same_device("table", table, "flow", flow)

    def twin(self) -> Tensor:
        flow, lost = bilinear.usable_flow(self.flow, self.flow.dtype)
        height, width = flow.shape[2:]
        # The axes are: sample, pixel, level, and the window's x and y.
        scales = (2 ** torch.arange(self.levels, device=flow.device)).view(-1, 1, 1)
        steps = torch.arange(-self.radius, self.radius + 2, device=flow.device)
        taps, fractions = [], []
        for shift, origin in zip(flow.split(1, 1), bilinear.pixel_origins(flow, None), strict=True):
            # The fraction comes from the flow alone, so it loses no precision on wide maps.
            whole = shift.detach().floor()
            end = (origin + whole.long()).flatten(1)[:, :, None, None, None]
            taps.append(end // scales)
            rest = (shift - whole).flatten(1)[:, :, None, None, None]
            fractions.append((end - taps[-1] * scales + rest) / scales)
        x, y = taps[0] + steps[:, None], taps[1] + steps
        heights, widths = ((0 * scales + side) // scales for side in (height, width))
        inside = (x >= 0) & (x < widths) & (y >= 0) & (y < heights)
        first_rows = (heights * widths).cumsum(0) - heights * widths
        windows = self._products((first_rows + y * widths + x) * inside).masked_fill(~inside, 0)
        along = bilinear.lerp(windows[..., :-1, :], windows[..., 1:, :], fractions[0])
        costs = bilinear.lerp(along[..., :-1], along[..., 1:], fractions[1])
        out = costs.flatten(2).transpose(1, 2).unflatten(2, (height, width)).contiguous()
        return bilinear.restore_nan(out, flow, lost)

    def _products(self, index: Tensor) -> Tensor:
        """Of each pixel with the rows at its ``index``, which counts from the first level on."""
        table, (batch, pixels) = self.table, index.shape[:2]
        a = table[:, :pixels]
        if checks.is_concrete(table) and table.numel() and not table.is_meta:
            # Far faster than gathering, and backward keeps only the indices. A compiler would
            # share the blocks among lookups, though, and so store the volume after all.
            b = table[:, pixels:].mT
            step = max(_BLOCK // (batch * b.shape[2]), 1)
            with torch.autocast(table.device.type, enabled=False):
                blocks = zip(a.split(step, 1), index.split(step, 1), strict=True)
                return torch.cat([_pick(rows @ b, wanted) for rows, wanted in blocks], 1)
        starts = pixels + table.shape[1] * torch.arange(batch, device=table.device)
        columns = (index.flatten(2, 3) + starts.view(-1, 1, 1, 1)).unbind(2)
        a, rows = a[:, :, None], table.flatten(0, 1)
        products = [(a * functional.embedding(column, rows)).sum(3) for column in columns]
        return torch.stack(products, 2).unflatten(2, index.shape[2:4])

    def forward(self, kernels: Kernels) -> Tensor:
        batch, _, height, width = self.flow.shape
        out = self.flow.new_empty(batch, self.levels * (2 * self.radius + 1) ** 2, height, width)
        self._launch(kernels, None, out, None)
        return out

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        grad_flow = grad_table = None
        if needs[0]:
            batch, _, height, width = self.flow.shape
            shares = grad.new_empty(batch, 2 * self.levels, height, width)
            self._launch(kernels, grad, shares, None)
            grad_flow = shares.unflatten(1, (self.levels, 2)).sum(1)
        if needs[1]:
            total, grad_table = self._total()
            self._launch(kernels, grad, None, total)
        return grad_flow, grad_table

    def _total(self) -> tuple[Tensor, Tensor | None]:
        """The tensor to add the table's gradient to, and the one to return to autograd."""
        total = self.table.new_zeros(self.table.shape)
        return total, total

    def _launch(
        self, kernels: Kernels, grad: Tensor | None, out: Tensor | None, total: Tensor | None
    ) -> None:
        flow, windows, places, repeatable = self.flow, None, None, False
        if total is not None and kernels.is_cuda:
            batch, _, height, width = flow.shape
            repeatable = torch.are_deterministic_algorithms_enabled()
            windows = flow.new_empty(batch, self.levels, height * width, (2 * self.radius + 2) ** 2)
            # For each tile of 4 by 8 pixels: a box, and the corner of each pixel's window.
            tiles = -(-height // 4) * -(-width // 8)
            places = flow.new_empty((batch, self.levels, tiles, 2 + 32), dtype=torch.int64)
        inputs, outputs = (flow, self.table.contiguous(), grad), (out, total, windows, places)
        kernels.launch("lookup", inputs, outputs, (self.levels, self.radius, repeatable))


def _pick(volume: Tensor, index: Tensor) -> Tensor:
    """A gather along the last axis. ``torch.gather`` would keep the volume for its backward."""
    batch, rows, count = volume.shape
    starts = count * torch.arange(batch * rows, device=index.device).view(batch, rows, 1, 1, 1)
    return volume.flatten().index_select(0, (index + starts).flatten()).view(index.shape)


LOOKUP = Op("_lookup", Lookup)


class _SharedLookup(Lookup):
    """One of several lookups that add the table's gradient into one tensor.

    The first that a backward pass reaches hands that tensor to autograd, which holds it until all
    have run. The others add to it in place, and hand over nothing. Once autograd has dropped or
    replaced it, the next lookup starts another, even if a hook keeps the first alive.
    """

    totals: "weakref.WeakValueDictionary[int, Tensor]"  # by backward pass
    stream: int

    def _total(self) -> tuple[Tensor, Tensor | None]:
        key = torch_state.current_backward_pass()
        # Autograd would not wait for what another stream adds.
        if key < 0 or _stream(self.table) != self.stream:
            return super()._total()
        total = self.totals.get(key)
        if total is not None and torch_state.is_held_by_torch(total):
            return total, None
        # Keep a view. A hook's views then refer to its base, and do not count as holding it.
        total = self.totals[key] = super()._total()[0].view_as(self.table)
        return total, total


def _stream(tensor: Tensor) -> int:
    return torch_state.current_stream(tensor.get_device()) if tensor.is_cuda else 0


def sharing_gradients(table: Tensor) -> Op:
    """``LOOKUP``, for a table that nothing but lookups will read."""
    if not (checks.is_concrete(table) and table.requires_grad):
        return LOOKUP
    op: Any = copy.copy(LOOKUP)
    totals = weakref.WeakValueDictionary[int, Tensor]()
    op.call = functools.partial(_SharedLookup, totals=totals, stream=_stream(table))
    return op
