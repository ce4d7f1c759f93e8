"""Each pixel's vector of features, scaled to a length of 1 for the cosine of a cost volume."""

import torch
from torch import Tensor

from flowrecon._core import checks
from flowrecon._core.precision import widen, working_dtype
from flowrecon._native import Call, Gradients, Kernels, Needs, Op

# Shorter feature vectors count as this long, which bounds the gradient.
_SHORTEST = 1e-8


class UnitLength(Call):
    """The result is in float32 at least. A zero vector stays zero, and has no gradient."""

    image: Tensor

    learnable = 1

    def check(self) -> None:
        checks.check_image("image", self.image)

    def twin(self) -> Tensor:
        features = widen(self.image)
        square = (features * features).sum(1, keepdim=True)
        return features * square.clamp(min=_SHORTEST**2).rsqrt().masked_fill(square == 0, 0)

    def forward(self, kernels: Kernels) -> Tensor:
        out = torch.empty_like(self.image, dtype=working_dtype(self.image))
        kernels.launch("unit_length", (self.image, None), (out,), (), (_SHORTEST,))
        return out

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        out = torch.empty_like(self.image)
        kernels.launch("unit_length", (self.image, grad), (out,), (), (_SHORTEST,))
        return (out,)


UNIT_LENGTH = Op("_unit_length", UnitLength)
