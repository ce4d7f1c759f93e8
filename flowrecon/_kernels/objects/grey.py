"""The one channel of a frame that the census cost and the refinement compare."""

from torch import Tensor

from flowrecon._core.grey import grey
from flowrecon._kernels.objects.pixels import blurred, new
from flowrecon._kernels.stages import check_planes, launch_stages
from flowrecon._native import Call, Kernels, Op


class Grey(Call):
    images: Tensor
    blur: float  # the share that comes from each neighbour

    learnable = 0

    def check(self) -> None:
        check_planes("images", self.images, (None,) * 4)

    def twin(self) -> Tensor:
        return blurred(grey(self.images), self.blur).contiguous()

    def forward(self, kernels: Kernels) -> Tensor:
        out = new(self.images, 1)
        launch_stages(kernels, "fit_grey", (self.images,), (out,), (), (self.blur,), 1)
        return out


GREY = Op("_fit_grey", Grey)
