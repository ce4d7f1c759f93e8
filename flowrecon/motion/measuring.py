"""The rows of the table, as numbers in Python."""

import math
from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from flowrecon.io.paths import StrPath
from flowrecon.io.recording import Recording
from flowrecon.motion.methods import AnyEstimator
from flowrecon.motion.outputs.measures import measure_regions, metres_a_second, seconds_of
from flowrecon.motion.regions import WHOLE, Region, Regions
from flowrecon.motion.step import Step
from flowrecon.motion.stream import flows


class Measurement(NamedTuple):
    """The motion of one region in one pair of frames.

    The fields are the columns of ``--table``, with NaN for an empty cell. ``time`` is NaN too if
    the recording has no times.
    """

    frame: int
    time: float
    speed: float
    top_speed: float
    direction: float
    u: float
    v: float
    error: float
    uncertainty: float
    region: str
    speed_m_s: float


def measure(
    recording: Recording | StrPath | Iterable[StrPath],
    estimator: AnyEstimator = None,
    *,
    regions: Regions | Mapping[str, Region] | Iterable[str] | str = (),
    **options: Any,
) -> Generator[Measurement, None, None]:
    """Yield a `Measurement` for each region of each pair. Memory does not grow with their number.

    Args:
        recording: A `Recording`, or a source to make one from. Its ``fps`` and ``pixel_size``
            give ``speed_m_s``.
        estimator: As for `flows`.
        regions: `Regions`, or what they are made from. By default the whole frame is measured.
        options: The other options of `flows`.

    Example:
        >>> import tempfile
        >>> scene = torch.rand(3, 40, 64)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     for index, left in enumerate((2, 0)):
        ...         fr.write_image(f"{folder}/{index}.png", scene[..., left : left + 60])
        ...     recording = fr.Recording(folder, fps=30, pixel_size="0.5mm")
        ...     for row in fr.motion.measure(recording, regions={"middle": (20, 10, 20, 20)}):
        ...         print(row.region, round(row.u), round(row.speed_m_s, 2))
        middle 2 0.03
    """
    if not isinstance(recording, Recording):
        recording = Recording(recording)
    if not isinstance(regions, Regions):
        regions = Regions(regions)
    return _rows(recording, regions, flows(recording, estimator, **options))


def _rows(
    recording: Recording, regions: Regions, steps: Generator[Step, None, None]
) -> Generator[Measurement, None, None]:
    with closing(steps):
        for step in steps:
            frame, seconds = step.frame, seconds_of(step)
            time = math.nan if frame.time is None else frame.time
            measured = measure_regions(recording, step, regions)
            for name, (*numbers, widths) in zip(regions.names or [WHOLE], measured, strict=True):
                speed = metres_a_second(widths, recording, seconds)
                yield Measurement._make([frame.index, time, *numbers, name, speed])
