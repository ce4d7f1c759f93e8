"""Classical methods of optical flow, from OpenCV, scikit-image and OpenPIV.

A peer takes two ``(C, H, W)`` frames in [0, 1]. It converts them and builds its objects, and
returns a function that only estimates the ``(2, H, W)`` flow, so that the set-up need not be timed.
Each peer imports its own package, so that one that is missing does not stop the others.
"""

from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

Estimate = Callable[[], Tensor]
Peer = Callable[[Tensor, Tensor], Estimate]


def in_one_call(peer: Peer) -> Callable[[Tensor, Tensor], Tensor]:
    """The peer as a function from two frames to their flow, like ``fit_flow``."""
    return lambda first, second: peer(first, second)()


def has_opencv_contrib() -> bool:
    """Whether RLOF and DeepFlow are installed, which the plain opencv-python lacks."""
    return hasattr(_cv2(), "optflow")


def has_openpiv_rust() -> bool:
    return find_spec("openpiv_rust") is not None


def rlof(first: Tensor, second: Tensor) -> Estimate:
    """OpenCV's defaults, which interpolate as EpicFlow does."""
    return _opencv(_cv2().optflow.DenseRLOFOpticalFlow_create(), first, second, grey=False)


def deepflow(first: Tensor, second: Tensor) -> Estimate:
    return _opencv(_cv2().optflow.createOptFlow_DeepFlow(), first, second)


def dis_medium(first: Tensor, second: Tensor) -> Estimate:
    """OpenCV's most accurate preset of DIS, which stops at half the frames' size."""
    return _opencv(_dis(), first, second)


def dis(first: Tensor, second: Tensor) -> Estimate:
    """The same preset, run down to full size."""
    method = _dis()
    method.setFinestScale(0)
    return _opencv(method, first, second)


def tvl1(first: Tensor, second: Tensor) -> Estimate:
    """scikit-image's defaults. Its flow has the vertical component first."""
    from skimage import registration

    frames = _grey(first), _grey(second)
    return lambda: torch.from_numpy(registration.optical_flow_tvl1(*frames)).flip(0)


def ilk(first: Tensor, second: Tensor) -> Estimate:
    """scikit-image's iterative Lucas-Kanade, with its defaults."""
    from skimage import registration

    frames = _grey(first), _grey(second)
    return lambda: torch.from_numpy(registration.optical_flow_ilk(*frames)).flip(0)


def openpiv(first: Tensor, second: Tensor) -> Estimate:
    """OpenPIV's passes of window deformation, from windows of 64 px down to 8 px.

    The windows overlap by half, and their vectors are interpolated to every pixel. OpenPIV uses
    its Rust kernels if the package openpiv-rust is installed.
    """
    from openpiv import windef

    # Its splines need four windows along each side.
    windows = tuple(size for size in (64, 32, 16, 8) if 2.5 * size <= min(first.shape[1:]))
    overlaps = tuple(size // 2 for size in windows)
    settings = windef.PIVSettings(
        windowsizes=windows, overlap=overlaps, num_iterations=len(windows)
    )
    frames = 255 * _grey(first), 255 * _grey(second)

    def estimate() -> Tensor:
        x, y, u, v, _ = windef.simple_multipass(*frames, settings)
        # OpenPIV's v points up, and its coordinates count from the frame's corner.
        vectors = torch.from_numpy(np.stack((u, -v))).float()
        return _at_every_pixel(vectors, x[0] - 0.5, np.sort(y[:, 0]) - 0.5, first.shape[1:])

    return estimate


def _at_every_pixel(vectors: Tensor, x: np.ndarray, y: np.ndarray, size: torch.Size) -> Tensor:
    """Interpolate vectors that lie on an even grid, whose columns and rows are at x and y."""
    across, down = (
        2 * (torch.arange(side) - float(at[0])) / float(at[-1] - at[0]) - 1
        for at, side in ((x, size[1]), (y, size[0]))
    )
    grid = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)
    return functional.grid_sample(vectors[None], grid[None], "bicubic", "border", True)[0]


def _cv2() -> Any:
    """OpenCV, on as many threads as torch."""
    import cv2

    cv2.setNumThreads(torch.get_num_threads())
    return cv2


def _dis() -> Any:
    cv2 = _cv2()
    return cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)


def _opencv(method: Any, first: Tensor, second: Tensor, grey: bool = True) -> Estimate:
    cv2 = _cv2()
    conversion = cv2.COLOR_RGB2GRAY if grey else cv2.COLOR_RGB2BGR
    frames = [cv2.cvtColor(_bytes(image), conversion) for image in (first, second)]
    return lambda: torch.from_numpy(method.calc(*frames, None)).permute(2, 0, 1)


def _bytes(image: Tensor) -> np.ndarray:
    return (image.expand(3, -1, -1).permute(1, 2, 0) * 255).round().byte().numpy()


def _grey(image: Tensor) -> np.ndarray:
    from skimage import color

    return color.rgb2gray(image.expand(3, -1, -1).numpy(), channel_axis=0)
