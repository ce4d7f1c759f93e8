"""Where a network's output pixels lie on its input."""

from flowrecon.alignment._follow import coordinate_map
from flowrecon.alignment._map import CoordinateMap, crop_aligned

__all__ = ["CoordinateMap", "coordinate_map", "crop_aligned"]
