"""How far a body moves from one frame to the next.

A flow blends into the floor's at the body's outline, which slows a small or blank animal by a tenth
or more. So the flow's answer gives way to one that explains the frames better.
"""

import math
from collections.abc import Callable

import numpy as np

from flowrecon.motion.patches import blurred, box_of, depth_in, relit
from flowrecon.motion.step import Step

_RIM = 0.1  # the share of the body's depth whose flow is left out
_MOST_COMPARED = 400  # pixels
# A shift is clearly better than another if it has at most this share of its squared misses.
_CLEARLY = 0.5
# A shift that leaves this share of the misses of a shift onto the floor has not found the body.
_UNLIKE = 0.3
_AROUND = 6  # the pixels beside a body's box that show the floor
_SLIGHT = 0.15  # pixels, by which any better shift may correct that of a body in motion


def velocity(step: Step, before: np.ndarray, after: np.ndarray) -> tuple[float, float]:
    """The shift of a body's centroid in pixels, or NaN if the body has no known flow or is gone.

    Args:
        before: The flat indices of the body's pixels in the first frame.
        after: Those in the second frame, which may be none, or belong to something else.
    """
    from scipy.optimize import least_squares

    flow = step.flow.numpy()
    known = before[~np.isnan(flow[0].ravel()[before])]
    if not len(known):
        return math.nan, math.nan
    places, later = (np.stack(np.divmod(p, flow.shape[2])[::-1]) for p in (before, after))
    misses, of_the_floor = _misses(step, places)

    def cost(shift: np.ndarray) -> float:
        return float(np.square(misses(shift)).sum())

    shift = carried = _carried(flow, known)
    # Where the floor hides a part of the outline, only the body's own pattern can do better.
    rigid = carried + least_squares(lambda more: misses(carried + more), [0, 0], max_nfev=8).x
    outlined = later.mean(1) - places.mean(1) if len(after) else np.full(2, np.nan)
    if cost(rigid) > _UNLIKE * of_the_floor:
        # The body has turned, been lost or gone, so only its outline can say where it is.
        is_near = math.dist(outlined, carried) < math.sqrt(len(before))
        is_the_same = is_near or len(before) / 2 < len(after) < 2 * len(before)
        return (float(outlined[0]), float(outlined[1])) if is_the_same else (math.nan, math.nan)
    # A distant outline is another animal's.
    if min(math.dist(outlined, carried), math.dist(outlined, rigid)) < math.sqrt(len(before)):
        shift = min(carried, outlined, key=cost)
    is_slight = math.dist(rigid, shift) < min(_SLIGHT, math.hypot(*shift) / 2)
    if cost(rigid) < (1 if is_slight else _CLEARLY) * cost(shift):
        shift = rigid
    return float(shift[0]), float(shift[1])


def _carried(flow: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """How far a flow moves the centroid of some pixels.

    Each counts with the area that the flow gives it, since a body also stretches and rears.
    """
    mask = np.zeros(flow.shape[1:], bool)
    mask.reshape(-1)[pixels] = True
    rows, columns = box_of(mask)
    mask, flow = mask[rows, columns], flow[:, rows, columns].astype(np.float64)
    depth = depth_in(mask)
    if (inner := depth > 1 + _RIM * depth.max()).any():
        (u_y, u_x), (v_y, v_x) = np.gradient(flow[0]), np.gradient(flow[1])
        areas = ((1 + u_x) * (1 + v_y) - u_y * v_x)[inner]
        # No body loses half of its area in one step, so such a flow is torn.
        if areas.mean() > 0.5:
            places = np.stack(np.nonzero(inner)[::-1])
            return ((places + flow[:, inner]) * areas).sum(1) / areas.sum() - places.mean(1)
    return flow[:, mask].mean(1)


def _misses(step: Step, body: np.ndarray) -> tuple[Callable[[np.ndarray], np.ndarray], float]:
    """A function that compares the first frame at these x and y with the second at a shift.

    It blurs both and averages four samples for each place, so that it favours neither whole
    pixels nor the fractions at which interpolation smooths the noise. With it comes the sum of the
    squared misses that the floor around the body would give.
    """
    from scipy import ndimage

    places = body[:, :: 1 + body.shape[1] // _MOST_COMPARED]
    first, second = np.broadcast_arrays(*(frame.image.numpy() for frame in step.frames))
    if np.ptp(first[:, places[1], places[0]], axis=0).max() == 0:  # as in a grey video
        first, second = first[:1], second[:1]
    corners = np.array([[-0.75, -0.75, 0.75, 0.75], [-0.75, 0.75, -0.75, 0.75]])
    points = places[:, None] + corners[..., None]

    def sample(image: np.ndarray, shift: np.ndarray) -> np.ndarray:
        rows_and_columns = (points + shift[:, None, None])[::-1]
        planes = [
            ndimage.map_coordinates(plane, rows_and_columns, np.float64, order=1, mode="nearest")
            for plane in image
        ]
        return np.mean(planes, 1).ravel()

    own, second = sample(blurred(first), np.zeros(2)), blurred(relit(second, first))
    unit = float(np.abs(np.nan_to_num(own)).max()) or 1.0
    contrast = np.nan_to_num(own - _floor_around(first, body).repeat(places.shape[1])) / unit
    return (
        lambda shift: np.nan_to_num(sample(second, shift) - own) / unit,
        float(np.square(contrast).sum()),
    )


def _floor_around(image: np.ndarray, body: np.ndarray) -> np.ndarray:
    """Each channel's median beside a body at these x and y, or NaN if none of that is known."""
    (left, top), (right, bottom) = np.maximum(body.min(1) - _AROUND, 0), body.max(1) + _AROUND + 1
    box = image[:, top:bottom, left:right]
    is_floor = ~np.isnan(box).any(0)
    is_floor[body[1] - top, body[0] - left] = False
    return np.median(box[:, is_floor], 1) if is_floor.any() else np.full(len(image), np.nan)
