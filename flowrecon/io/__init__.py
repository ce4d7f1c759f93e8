"""Flow files, pictures and videos."""

from flowrecon.io.flow import read_flow, write_flow
from flowrecon.io.frames import read_frames
from flowrecon.io.image import read_image, write_image

__all__ = ["read_flow", "read_frames", "read_image", "write_flow", "write_image"]
