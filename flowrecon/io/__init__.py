"""Flow files, pictures and videos."""

from flowrecon.io.flow import read_flow, write_flow
from flowrecon.io.image import read_image, write_image
from flowrecon.io.recording import Frame, Recording, read_frames

__all__ = [
    "Frame",
    "Recording",
    "read_flow",
    "read_frames",
    "read_image",
    "write_flow",
    "write_image",
]
