"""The mean of those pixels of a square window that lie in the frame."""

from torch import Tensor
from torch.nn import functional

from flowrecon._core import checks
from flowrecon._core.precision import widen
from flowrecon._native import Call, Gradients, Kernels, Needs, Op

_MOST_RADIUS = 12  # the CPU kernel's ring must hold a window


class LocalMean(Call):
    image: Tensor
    radius: int

    learnable, unread = 1, (0,)

    def check(self) -> None:
        checks.check_image("image", self.image)
        checks.check_integer("radius", self.radius, 0, _MOST_RADIUS)

    def twin(self) -> Tensor:
        image, window = widen(self.image), 2 * self.radius + 1
        if 0 in image.shape[1:]:
            return self.image.clone()
        # Torch's gradient of pooling channels-last is wrong on CUDA if the pooling itself pads
        # (pytorch#188344), and on MPS in any case (pytorch#175190).
        padded = functional.pad(image, (self.radius,) * 4)
        if image.is_mps:
            padded = padded.contiguous()
        else:  # Channels-last is faster, and vmap refuses to be asked for it by name.
            padded = padded.movedim(1, -1).contiguous().movedim(-1, 1)
        ones = image.new_ones(1, 1, *image.shape[2:])
        inside = functional.avg_pool2d(ones, window, 1, self.radius)
        return (functional.avg_pool2d(padded, window, 1) / inside).to(self.image.dtype)

    def forward(self, kernels: Kernels) -> Tensor:
        return self._launch(kernels, self.image, adjoint=False)

    def backward(self, kernels: Kernels, grad: Tensor, needs: Needs) -> Gradients:
        return (self._launch(kernels, grad, adjoint=True),)

    def _launch(self, kernels: Kernels, source: Tensor, adjoint: bool) -> Tensor:
        out = source.new_empty(source.shape)
        kernels.launch("local_mean", (source,), (out,), (self.radius, adjoint))
        return out


LOCAL_MEAN = Op("_local_mean", LocalMean)
