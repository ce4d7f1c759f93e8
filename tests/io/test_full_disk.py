"""A write that falls short raises an error that names the file, and leaves the old file."""

import subprocess
import sys

import pytest

pytest.importorskip("resource")

# A limit on the size of files stands in for the disk. It is set in a child, since it is the whole
# process's. Each writer is stopped at its start, in its middle and at its last byte.
SCRIPT = """
import resource
from pathlib import Path

import numpy as np
import torch

import flowrecon as fr
from flowrecon.io import fields
from flowrecon.io.flow import FLOW_SUFFIXES
from flowrecon.io.image import IMAGE_SUFFIXES, write_picture
from flowrecon.io.picture import Picture
from flowrecon.io.video import VIDEO_SUFFIXES, video_writer

image = torch.rand(3, 48, 64, generator=torch.manual_seed(0))
deep = Picture((image.permute(1, 2, 0).numpy() * 65535).astype(np.uint16))

def write_video(path):
    with video_writer(path, 25) as write:
        for shift in range(3):
            write(image.roll(shift, 0))

def write_fields(path):
    with fields.fields_writer(path) as file:
        file.begin(fields.Series("", "a", dict.fromkeys("abc", "px"), None, 0))
        for first in range(3):
            file.add(fields.Sample(image.numpy(), fields.Moment(first, first + 1, 0.0, 1.0)))

writers = [
    (IMAGE_SUFFIXES, lambda path: fr.write_image(path, image)),
    ((".png", ".tif", ".ppm"), lambda path: write_picture(path, deep)),
    (FLOW_SUFFIXES, lambda path: fr.write_flow(path, image[:2])),
    (VIDEO_SUFFIXES, write_video),
    ((".tif", ".h5"), write_fields),
]
usual = resource.getrlimit(resource.RLIMIT_FSIZE)
for suffixes, write in writers:
    for path in (Path(f"old{suffix}") for suffix in suffixes):
        write(path)
        size = path.stat().st_size
        path.write_bytes(b"old")
        for limit in (10, size // 2, size - 1):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, usual[1]))
            try:
                write(path)
            except OSError as error:
                assert error.filename == str(path), (path, limit, error)
            else:
                raise AssertionError(f"{path} was written in {limit} of {size} bytes")
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, usual)
            assert list(Path().iterdir()) == [path] and path.read_bytes() == b"old", path
        path.unlink()
        print(path)
"""


def test_every_writer_leaves_the_old_file(tmp_path):
    command = [sys.executable, "-c", SCRIPT]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (result.returncode, result.stderr) == (0, "")
    assert len(result.stdout.split()) == 26
