"""Pairs of frames from the standard data sets, your own recordings and rendered scenes."""

from flowrecon.datasets._pair import Pair
from flowrecon.datasets._recordings import Recordings
from flowrecon.datasets._rendered import Rendered, RenderedScene
from flowrecon.datasets._standard import HD1K, KITTI, Chairs, Middlebury, Sintel, Spring, Things

__all__ = [
    "HD1K",
    "KITTI",
    "Chairs",
    "Middlebury",
    "Pair",
    "Recordings",
    "Rendered",
    "RenderedScene",
    "Sintel",
    "Spring",
    "Things",
]
