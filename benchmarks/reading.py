"""The time and memory that reading a long recording takes, on tiny frames.

    python -m benchmarks.reading

It needs Linux, whose peak of resident memory can be reset.
"""

import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import click
import numpy as np
import tifffile

import flowrecon as fr

SIDE = 16


def write(path: Path, count: int) -> None:
    frames = np.random.default_rng(0).integers(256, size=(count, SIDE, SIDE), dtype=np.uint8)
    if path.suffix == ".tif":
        # A time for each page makes the description grow with the stack, as a microscope's does.
        planes = {"DeltaT": (np.arange(count) / 30).tolist()}
        tifffile.imwrite(path, frames, ome=True, metadata={"axes": "TYX", "Plane": planes})
        return
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast"})
        stream.width = stream.height = SIDE
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode(None))


def resident(name: str) -> float:
    """One of the process's sizes, in MiB."""
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(path: Path) -> str:
    Path("/proc/self/clear_refs").write_text("5")
    before, began = resident("VmRSS"), time.process_time()
    recording = fr.Recording(path)
    opened = time.process_time()
    count = sum(1 for _ in recording.stream())
    streamed, peak = time.process_time(), resident("VmHWM") - before
    assert len(recording) == count
    return (
        f"{path.suffix} of {count:,}: open {opened - began:.2f} s, "
        f"stream {streamed - opened:.2f} s, len {time.process_time() - streamed:.2f} s. "
        f"Peak +{peak:.0f} MiB, and +{resident('VmHWM') - before:.0f} MiB with len."
    )


@click.command(context_settings={"show_default": True})
@click.option("--pages", type=click.IntRange(5), multiple=True, default=(5_000, 50_000))
@click.option("--frames", type=click.IntRange(2), multiple=True, default=(10_000, 100_000))
def main(pages: tuple[int, ...], frames: tuple[int, ...]) -> None:
    """Read OME-TIFF stacks and H.264 videos, each in a process of its own. Times are CPU time."""
    with tempfile.TemporaryDirectory() as folder:
        for name, counts in ("a.ome.tif", pages), ("a.mp4", frames):
            for count in counts:
                write(path := Path(folder, name), count)
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    click.echo(pool.submit(measure, path).result())


if __name__ == "__main__":
    main()
