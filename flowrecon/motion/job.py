"""What ``fit`` and ``apply`` are asked to do: which pairs of which sources, by which estimator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from flowrecon.datasets.scenes import Scene, find_scenes, is_numbered, is_still
from flowrecon.io.recording import Recording
from flowrecon.motion.choice import Choice
from flowrecon.motion.events import eventful_pairs
from flowrecon.motion.methods import Method, Network
from flowrecon.motion.scaling import size_of
from flowrecon.motion.windows import (
    BrokenRecording,
    Window,
    count_pairs,
    is_lone_pair,
    spread_pairs,
    windows,
)


@dataclass
class Job:
    """The flows of some sources. Making it finds their scenes, and checks that there is a pair.

    Attributes:
        settings: All that changes the flows, as JSON can hold it. A resumed run must repeat it.
        implied: The settings that a flow was made with if its record is older than they are.
        one_pair: The sources are two pictures, whose flow and colours are one file each.
        keeps_flows: Whether the flows are written, so that a run can resume from them.
        reading: How to read the sources, as options of `find_scenes`.
        split: A data set's split.
        start: The first frame. It and ``stop`` count through all scenes, one after another.
        fps: Overrides the sources' frame rate.
        scale: The factor by which the frames shrink for the estimate.
        force: Whether files that exist may be replaced.
        resume: Whether to keep what an earlier run of this job has stored.
        adopt: Whether stored flows of unknown origin count as this job's.
        size: The height and width of the first pair.
        choices: What was chosen for the scenes in range, by their folders, once `choose` has run.
        unrelated: For each scene with pairs of unrelated frames, the first one and their number.
        breaks: What ended each scene that broke off, once the job has run.
    """

    sources: Sequence[Path]
    method: Method
    settings: Mapping[str, Any]
    implied: Mapping[str, Any] = field(default_factory=dict)
    one_pair: bool = False
    keeps_flows: bool = True
    reading: Mapping[str, Any] = field(default_factory=dict)
    split: str | None = None
    start: int = 0
    stop: int | None = None
    fps: float | None = None
    scale: float = 1.0
    force: bool = False
    resume: bool = False
    adopt: bool = False
    choices: dict[str, Choice] = field(default_factory=dict, init=False)
    unrelated: dict[str, tuple[int, int]] = field(default_factory=dict, init=False)
    breaks: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.scenes = self._find_scenes()
        self.ranges = list(self._ranges())
        self._pictures: dict[int, bool] = {}
        errors = []
        for scene, start, stop in self.ranges:
            found = windows(scene.frames, self.method.window, 1, start, stop)
            try:
                if window := next(found, None):
                    self.size, self._first_scene = size_of(window[0].image), scene
                    # The run goes on from here, so that nothing is decoded twice.
                    self._begun = {(id(scene), start, stop): chain(iter([window]), found)}
                    return
            except BrokenRecording as error:
                errors.append(error)
        first, *others = self.sources
        name = f"Each scene of {first} and the rest" if others else first
        lack = ValueError(f"{name} has fewer than two frames from frame {self.start} on.")
        raise errors[0] if errors else lack

    def choose(
        self,
        kept: Mapping[str, Choice],
        say: Callable[[str], object],
        revise: Callable[[Scene, Choice], Choice],
    ) -> None:
        """Make each scene's choice, unless it must keep that of its stored results.

        ``revise`` turns a new choice into that of the stored results which have no record of one.
        """
        for scene, _, _ in self.ranges:
            if scene.folder in self.choices:  # which a data set's scenes share
                continue
            is_recording = not (scene.entries or is_lone_pair(scene.frames))
            if stored := kept.get(scene.folder):
                choice, why = stored, ", as for its stored results"
            elif is_recording:
                samples, eventful = spread_pairs(scene.frames), eventful_pairs(scene.frames)
                choice, why = self.method.choose(samples, self.scale, eventful), ""
            else:
                choice, why = Choice(), ""
            if not stored and (revised := revise(scene, choice)) != choice:
                choice, why = revised, ", as for its stored results"
            if choice.model:
                say(f"{scene.name}: the model of motion is {choice.model}{why}")
            if is_recording and isinstance(self.method, Network) and not choice.settles:
                say(f"{scene.name}: the network keeps its own flow on blank ground{why}")
            self.choices[scene.folder] = choice

    def windows(self, scene: Scene, start: int, stop: int | None, seek: bool) -> Iterator[Window]:
        """The frames for each pair of a range within a scene."""
        begun = self._begun.pop((id(scene), start, stop), None)
        return begun or windows(scene.frames, self.method.window, 1, start, stop, seek)

    def count(self) -> int | None:
        """How many pairs to expect, if the sources say."""
        counts = [count_pairs(scene.frames, 1, start, stop) for scene, start, stop in self.ranges]
        return None if None in counts else sum(filter(None, counts))

    def pixels(self) -> int:
        """About how many vectors its flows will have, as far as the sources say."""
        total = 0
        for scene, start, stop in self.ranges:
            area = self.size[0] * self.size[1]
            # A data set has many scenes, of about one size.
            if not (scene.entries or scene is self._first_scene):
                with suppress(ValueError, OSError):  # which the run will report
                    area = sum(frame.image[0].numel() for frame in scene.frames.stream(0, 1))
            total += area * (count_pairs(scene.frames, 1, start, stop) or 0)
        return total

    def inputs(self) -> list[Path]:
        """The files that no output may replace: the frames, and a data set's truth."""
        truths = [entry.truth for scene in self.scenes for entry in scene.entries if entry.truth]
        return [*truths, *(path for scene in self.scenes for path in scene.frames.paths)]

    def find(self, name: str) -> tuple[Scene, int] | None:
        """The scene and the first frame of the flow with this name, which need not be in range."""
        if name in self._named:
            return self._named[name]
        stem = name.rpartition("/")[2]
        scene = self._numbered.get(name.removesuffix(stem))
        return (scene, int(stem)) if scene and is_numbered(stem) else None

    def covers(self, name: str) -> bool:
        """Whether the flow with this name is in the range."""
        scene, first = self.find(name) or (None, 0)
        start, stop = self._limits.get(id(scene), (0, 0))
        return start <= first and (stop is None or first < stop - 1)

    def is_pictures(self, scene: Scene) -> bool:
        """Whether each of a scene's frames is a file of its own."""
        if id(scene) not in self._pictures:
            frames = scene.frames
            self._pictures[id(scene)] = 1 < len(frames.paths) == frames.stated_length()
        return self._pictures[id(scene)]

    @cached_property
    def _named(self) -> dict[str, tuple[Scene, int]]:
        return {s.flow_name(n): (s, n) for s in self.scenes for n in range(len(s.entries))}

    @cached_property
    def _numbered(self) -> dict[str, Scene]:
        return {scene.folder: scene for scene in self.scenes if not scene.entries}

    @cached_property
    def _limits(self) -> dict[int, tuple[int, int | None]]:
        return {id(scene): (start, stop) for scene, start, stop in self.ranges}

    def _find_scenes(self) -> list[Scene]:
        reading = {**self.reading, "fps": self.fps}
        if self.one_pair:
            # Whatever their names say, they were given as a pair.
            pair = {"pages": "time", "pairs": "consecutive", **reading}
            if len(pictures := Recording(self.sources, **pair)) != 2:
                raise ValueError(
                    f"One flow file is for two pictures, but {self.sources[0]} and "
                    f"{self.sources[1]} hold {len(pictures)} frames. Give a folder."
                )
            return [Scene("", pictures)]
        if len(self.sources) == 1 and is_still(self.sources[0]):
            raise ValueError(
                f"{self.sources[0]} is one picture. Give a second, or a video or a folder."
            )
        return find_scenes(self.sources, benchmark=True, split=self.split, **reading)

    def _ranges(self) -> Iterator[tuple[Scene, int, int | None]]:
        """Each scene with its own share of the range. The last is not scanned for its length."""
        start, stop = self.start, self.stop
        for scene in self.scenes:
            if stop is not None and stop < 2:
                return
            whole = not start and stop is None
            length = 0 if whole or scene is self.scenes[-1] else len(scene.frames)
            if not length or start < length - 1:
                yield scene, start, stop
            start, stop = max(start - length, 0), None if stop is None else stop - length
