"""Pairs of frames from the standard data sets, and from your own recordings."""

from flowrecon.datasets._pair import Pair
from flowrecon.datasets._recordings import Recordings
from flowrecon.datasets._standard import HD1K, KITTI, Chairs, Middlebury, Sintel, Spring, Things

__all__ = [
    "HD1K",
    "KITTI",
    "Chairs",
    "Middlebury",
    "Pair",
    "Recordings",
    "Sintel",
    "Spring",
    "Things",
]
