"""What the outputs that draw share: a picture for one pair, a video for more, and one scale."""

import math
import pickle
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor

from flowrecon.datasets.scenes import Scene
from flowrecon.io import write_image
from flowrecon.io.paths import IMAGE_SUFFIXES
from flowrecon.io.video import VIDEO_SUFFIXES, video_writer
from flowrecon.motion.batch import Part
from flowrecon.motion.job import Job
from flowrecon.motion.outputs.base import Output, Writer
from flowrecon.motion.outputs.full_length import Need, full_length, need_of
from flowrecon.motion.pipeline import Pipeline
from flowrecon.motion.step import Step
from flowrecon.motion.windows import Window, spread_pairs

FPS = 25.0
# A stack of one frame an hour, or of a thousand a second, could not be watched at its own rate.
_SLOWEST, _FASTEST = 1, 120
# The first pairs wait in a temporary file until the scale is known: up to so many pixels and pairs.
HELD_PIXELS, _HELD_PAIRS = 2**26, 500
_SAMPLED_SCENES = 4


class _Undrawn(NamedTuple):
    sketch: Any
    need: Need


class Drawing(Output):
    """A subclass makes a `sketch` of each pair, and can `draw` that at any scale.

    The scale is ``max_flow``. By default it is chosen from the first pairs, which in a short job
    are all, and in a long one also from pairs all over the recordings. So it follows from the flows
    alone, and a resumed run finds it again.

    Attributes:
        length: The scale in pixels of flow, once it is known.
    """

    options = ("max_flow",)
    prepared_bytes = 12

    def __init__(self, path: Path, max_flow: float | None = None) -> None:
        self.path, self.length = path, max_flow

    def sketch(self, job: Job, scene: Scene, step: Step) -> Any:
        """All that `draw` needs of a pair, in a form that can be pickled."""
        raise NotImplementedError

    def draw(self, job: Job, sketch: Any, length: float) -> Tensor:
        """A ``(3, H, W)`` picture, which has one size for the whole job."""
        raise NotImplementedError

    def check(self, job: Job) -> None:
        self.suffixes = IMAGE_SUFFIXES if job.one_pair else VIDEO_SUFFIXES
        super().check(job)

    def prepare(self, job: Job, scene: Scene, step: Step) -> Tensor | _Undrawn:
        """A pair is drawn here, side by side with others, if this process knows the scale."""
        sketch, length = self.sketch(job, scene, step), self.length
        return self.draw(job, sketch, length) if length else _Undrawn(sketch, need_of(step))

    @contextmanager
    def open(self, job: Job) -> Iterator[Writer]:
        picture = nullcontext(partial(write_image, self.path))
        with picture if job.one_pair else video_writer(self.path, _rate(job), whole=True) as write:
            if self.length:
                yield lambda scene, drawn: write(drawn)
            else:
                with self._holding_back(job, write) as add:
                    yield add

    @contextmanager
    def _holding_back(self, job: Job, write: Callable[[Tensor], object]) -> Iterator[Writer]:
        most = min(max(HELD_PIXELS // math.prod(job.size), 1), _HELD_PAIRS)
        count = job.count()
        samples = _sampled_needs(job) if count is None or count > most else []
        held: list[Need] = []

        def release() -> None:
            self.length = length = full_length(held + samples)
            file.seek(0)
            for _ in held:
                write(self.draw(job, pickle.load(file), length))
            file.truncate(0)

        def add(scene: Scene, prepared: Tensor | _Undrawn) -> None:
            if isinstance(prepared, Tensor):
                write(prepared)
            elif self.length or job.one_pair:
                self.length = self.length or full_length([prepared.need])
                write(self.draw(job, prepared.sketch, self.length))
            else:
                pickle.dump(prepared.sketch, file)
                held.append(prepared.need)
                if len(held) == most:
                    release()

        with tempfile.TemporaryFile(dir=self.path.parent) as file:
            yield add
            if held and not self.length:
                release()


def _rate(job: Job) -> float:
    frames = job.scenes[0].frames
    rate = frames.fps or FPS
    return rate if job.fps or frames.has_video or _SLOWEST <= rate <= _FASTEST else FPS


def _sampled_needs(job: Job) -> list[Need]:
    """Estimate a few pairs from all over some of the scenes."""
    parts = []
    for scene, _, _ in job.ranges[:: math.ceil(len(job.ranges) / _SAMPLED_SCENES)]:
        parts.append(Part(_sampled_pairs(job, scene), job.choices[scene.folder]))
    with closing(Pipeline(job.method, job.scale).steps(parts)) as steps:
        return [need_of(step) for _, step in steps]


def _sampled_pairs(job: Job, scene: Scene) -> Iterator[Window]:
    pairs = spread_pairs(scene.frames, job.gap)
    if job.reference is None:
        yield from pairs
        return
    with suppress(ValueError, OSError):  # which the run will report
        reference = next(scene.frames.seek(job.reference))
        for _, frame in pairs:
            if frame.image.shape[1:] == reference.image.shape[1:]:
                yield [reference, frame]
