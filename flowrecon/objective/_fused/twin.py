"""The gradients that the kernels cannot give, such as those to differentiate again.

They come from the terms' own ``forward``, on views of the tensors that the step has saved.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from flowrecon.objective._fused.plan import Indices, Plan
from flowrecon.objective._fused.script import Pool
from flowrecon.objective.masking import inside_margin, make_mask, subsample
from flowrecon.objective.view import View
from flowrecon.ops.pyramid import scale_flow
from flowrecon.ops.warp import resample2d


def snapshot(module: nn.Module) -> nn.Module:
    """A copy that later edits of the options do not reach. Unlike a deep one, it cannot fail."""
    twin = copy.copy(module)
    containers = {name: v for name, v in vars(module).items() if isinstance(v, (dict, list))}
    vars(twin).update({name: copy.copy(value) for name, value in containers.items()})
    for name, child in module.named_children():
        setattr(twin, name, snapshot(child))
    return twin


def gradients(
    plan: Plan, pool: Pool, scales: Sequence[float], flows: Indices, terms: Indices
) -> Sequence[Tensor]:
    """Those of these flows from these terms, themselves differentiable if gradients are enabled."""
    create_graph, leaves, totals, grads = torch.is_grad_enabled(), [], [], []
    with torch.enable_grad():
        for name in (f"flow{index}" for index in flows):
            # An alias keeps the gradients apart where one flow was computed from another.
            flow = pool[name]
            leaves.append(flow.view_as(flow) if flow.requires_grad else flow.detach())
            pool[name] = leaves[-1].requires_grad_()
        for place in sorted({plan.column_of[each] for each in plan.gradients(flows, terms)}):
            column = plan.columns[place]
            sums = plan.twins[column.term].forward(_SavedView(plan, column.jobs[0], pool))
            totals.append(sums.total * scales[place])
            grads.append(pool[f"grad{column.term}"][:, column.place])
    if not totals:
        return [torch.zeros_like(leaf) for leaf in leaves]
    options: Any = {"create_graph": create_graph, "materialize_grads": True}
    return torch.autograd.grad(totals, leaves, grads, **options)


class _SavedView(View):
    """As much of a view as the terms of one job read."""

    def __init__(self, plan: Plan, index: int, pool: Pool) -> None:
        self._plan, self._index, self._pool, self._job = plan, index, pool, plan.jobs[index]
        self._tensors: Any = {field: pool[name] for field, name in self._job.reads.items()}
        self.level, self.backward, _ = self._job.flow
        self.size, self.channels = self._job.size, plan.setting.channels
        self._made, self._enlarged = {}, False

    @property
    def raw_flow(self) -> Tensor:
        return self._tensors["flow"]

    @property
    def flow(self) -> Tensor:
        return self._once("flow", lambda: scale_flow(self.raw_flow, *self._job.gain))

    @property
    def opposite_flow(self) -> Tensor | None:
        opposite = self._tensors.get("opposite")
        return None if opposite is None else scale_flow(opposite, *self._job.gain)

    @property
    def target(self) -> Tensor:
        return self._tensors["image" if "image" in self._tensors else "target"]

    @property
    def grey_target(self) -> Tensor:
        return self._tensors["target"]

    @property
    def uncropped(self) -> bool:
        return self._plan.setting.full_size is not None and self.size == self._plan.setting.size

    def _warp(self, *, grey: bool) -> Tensor:
        source, offset = self._tensors["source"], self._tensors.get("offset")
        return resample2d(source, self.flow, padding=self._plan.setting.padding, offset=offset)

    def _make_mask(self) -> Tensor | None:
        setting, mask_job, get = self._plan.setting, self._job.mask_job, self._tensors.get
        if mask_job is None:
            return None
        if mask_job != self._index:
            shared: Any = _SavedView(self._plan, mask_job, self._pool).mask
            return subsample(shared, self.size)
        crop: Any = (setting.full_size, get("offset")) if self.uncropped else None
        others = [inside_margin(setting.masking.margin, setting.size, self.flow), get("valid")]
        return make_mask(setting.masking, self.flow, self.opposite_flow, get("step"), crop, others)
