"""Two exposures of one still scene, with the noise of a real pair and with none in common.

A frame that is merely warped takes its noise along, and a method then tracks that noise as if it
were texture. But once the other frame of a real pair is aligned with it, there are two pictures of
the same scene with independent noise. That is the recording's own noise, however it grows with the
brightness, and it includes lost particles, compression and changes of light.

The flow that aligned them has fitted some of that noise, so its method would find nothing more to
get wrong. Therefore the two pictures trade random patches. That turns the sign of their difference
at random and keeps its size, as the wild bootstrap does with the residuals of a regression.
"""

import torch
from torch import Tensor
from torch.nn import functional

from flowrecon.motion.assessment.deformation import stays_visible
from flowrecon.motion.assessment.interpolation import warped
from flowrecon.ops.blur import local_mean
from flowrecon.ops.unknown import ends_on, filled, known_pixels

# Patches are about this many pixels wide, so most particles stay whole.
_PATCH = 6
# A difference that is smooth over windows of this radius is a change of light.
_LIGHT = 8
# The median size of the difference between two normal variables, in their standard deviations.
_MEDIAN_DIFFERENCE = 0.954


class Exposures:
    """Draws pairs of finite pictures of what ``frame`` shows.

    Args:
        frame: ``(1, C, H, W)``, with NaN where it is unknown. Some of it must be known.
        other: Another such frame of the recording.
        flow: A finite flow from ``frame`` to ``other``.
    """

    def __init__(self, frame: Tensor, other: Tensor, flow: Tensor) -> None:
        known, others_known = known_pixels(frame), known_pixels(other)
        self._frame, aligned = filled(frame, known), warped(filled(other, others_known), flow)
        mismatch = local_mean((aligned - self._frame).abs().mean(1, keepdim=True), 1)
        is_seen = stays_visible(flow, mismatch / mismatch.max().clamp_min(1e-30))
        self._is_seen = is_seen & (known * ends_on(flow, others_known) > 0)
        seen = self._is_seen.float()
        self._gain = self._contrast(aligned) / self._contrast(self._frame)
        self._gain = self._gain.where(self._gain > 0, 1).nan_to_num(1, 1)
        difference = (aligned / self._gain - self._frame) * seen
        self._light = _blurred(difference) / _blurred(seen).clamp_min(1e-3)
        self._difference = difference - self._light
        self._noise = self._median(self._difference.abs()) / _MEDIAN_DIFFERENCE

    def drawn(self, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Two new exposures. The second has the light of the other frame."""
        trades = _patches(self._frame, generator)
        # What the other frame hides has only one picture. Noise that is added to it once and
        # subtracted once leaves two whose noise is uncorrelated, if stronger than it should be.
        noise = self._noise * torch.randn(self._frame.shape, generator=generator)
        first = self._frame + (self._difference * trades).where(self._is_seen, noise)
        second = self._frame + (self._difference * ~trades).where(self._is_seen, -noise)
        return first, (second + self._light) * self._gain

    def _median(self, values: Tensor) -> Tensor:
        """Of each channel, over what both frames show. It is 0 if there is no such pixel."""
        seen = values.where(self._is_seen, torch.nan).flatten(2)
        return seen.nanmedian(2).values.nan_to_num(0)[..., None, None]

    def _contrast(self, image: Tensor) -> Tensor:
        return ((image - self._median(image)).abs() * self._is_seen).mean(3).mean()


def _blurred(image: Tensor) -> Tensor:
    return local_mean(local_mean(image, _LIGHT), _LIGHT)


def _patches(like: Tensor, generator: torch.Generator) -> Tensor:
    """A random mask that is true in half of the frame."""
    height, width = like.shape[2:]
    knots = torch.randn(1, 1, height // _PATCH + 1, width // _PATCH + 1, generator=generator)
    field = functional.interpolate(knots, scale_factor=_PATCH, mode="bilinear")
    return field[..., :height, :width] > 0
