"""The command ``flowrecon fit`` on a video, beside a loop of OpenCV's decoder and DIS medium.

Each is a whole process, so its time includes starting Python and loading its packages.
"""

import csv
import math
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import flowrecon as fr
from flowrecon.cli.demo import motorcycle

from .agreement import Disagreement
from .job import Bench, Comparison, Job, Side, Target, need
from .workers import SCRIPTS, output_of, worker_command

_FRAMES, _QUICK_FRAMES = 2000, 4


def write_video(path: Path, frames: int, size: tuple[int, int]) -> None:
    """H.264 of a camera that sways over the built-in photograph, by up to 3 px a frame."""
    import av

    photo = (255 * motorcycle()[0]).round().byte().permute(1, 2, 0).numpy()
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast"})
        stream.height, stream.width = size
        for index in range(frames):
            top, left = round(10 + 10 * math.sin(index / 23)), round(50 + 50 * math.sin(index / 17))
            view = photo[top : top + size[0], left : left + size[1]].copy()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(view, "rgb24")))
        container.mux(stream.encode(None))


def _timed(command: list[str], times: list[float]) -> str:
    """What the command prints. Its time is added to ``times``."""
    start = time.perf_counter()
    printed = output_of(command)
    times.append(time.perf_counter() - start)
    return printed


def _command(bench: Bench) -> Comparison:
    need("av")
    need("cv2")
    setting, frames = bench.setting, _QUICK_FRAMES if bench.quick else _FRAMES
    own: list[float] = []
    other: list[float] = []
    with tempfile.TemporaryDirectory() as folder:
        video, table = bench.video or Path(folder, "swaying.mp4"), Path(folder, "t.csv")
        if bench.video is None:
            write_video(video, frames, (64, 96) if bench.quick else (480, 640))
        recording = fr.Recording(video)
        frames, (height, width) = min(frames, len(recording)), recording[0].shape[1:]
        fit = [*worker_command(setting), "fit", str(video), "--table", str(table), "--fast"]
        fit += ["--stop", str(frames), "--device", "cpu", "--force"]
        loop = [sys.executable, str(SCRIPTS / "dis_loop.py"), str(video)]
        loop += [str(frames), str(setting.threads)]
        while not own or sum(own + other) < setting.seconds:
            _timed(fit, own)
            pairs = int(_timed(loop, other))
            with table.open(newline="") as file:
                if (rows := len(list(csv.DictReader(file)))) != pairs:
                    raise Disagreement(f"The table has {rows} rows, but OpenCV read {pairs} pairs.")
    inputs = f"{frames:,} frames of {width}x{height}"
    peer = Side("OpenCV's decoder and DIS medium", median(other))
    return Comparison(inputs, Side("flowrecon", median(own)), peer)


JOBS = [Job("fit/video", "`flowrecon fit --table --fast`", _command, Target(time=1))]
