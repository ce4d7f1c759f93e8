"""What ``fit`` and ``apply`` are asked to do: which pairs of which sources, by which estimator."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from flowrecon.datasets.scenes import Scene, find_scenes, is_numbered, is_still
from flowrecon.io.recording import Frame, Recording
from flowrecon.motion.choice import Choice
from flowrecon.motion.following.matcher import Matcher, choose_for_reference
from flowrecon.motion.following.walk import Walk, read_reference
from flowrecon.motion.methods import Method, Network
from flowrecon.motion.regions import Regions
from flowrecon.motion.scaling import size_of
from flowrecon.motion.windows import BrokenRecording, Window, count_pairs, is_lone_pair, windows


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
        gap: Each frame is paired with the one that comes this many frames later.
        reference: The index of the frame in each scene from which all of its flows lead, if any.
            A flow then has the number of the frame that it leads to.
        fps: Overrides the sources' frame rate.
        pixel_size: A pixel's width and height in metres. If it is given, it overrides the sources'.
            Otherwise it becomes theirs, if they all have one. ``scene.frames.pixel_size`` is each
            scene's own.
        regions: The parts of the frames that are measured and drawn.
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
    gap: int = 1
    reference: int | None = None
    fps: float | None = None
    pixel_size: tuple[float, float] | None = None
    regions: Regions = field(default_factory=Regions)
    scale: float = 1.0
    force: bool = False
    resume: bool = False
    adopt: bool = False
    choices: dict[str, Choice] = field(default_factory=dict, init=False)
    unrelated: dict[str, tuple[int, int]] = field(default_factory=dict, init=False)
    breaks: list[str] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.scenes = self._find_scenes()
        sizes = {scene.frames.pixel_size for scene in self.scenes}
        self.pixel_size = sizes.pop() if len(sizes) == 1 else None
        self._check_pairing()
        self.ranges = list(self._ranges())
        self._pictures: dict[int, bool] = {}
        if self.reference is not None:
            self._check_references(self.reference)
            return
        errors = []
        for scene, start, stop in self.ranges:
            found = windows(scene.frames, self.method.window, self.gap, start, stop)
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
        count = "two" if self.gap == 1 else self.gap + 1
        lack = ValueError(f"{name} has fewer than {count} frames from frame {self.start} on.")
        raise errors[0] if errors else lack

    @property
    def reach(self) -> int:
        """How many frames at the end of a range give no flow their number."""
        return self.gap if self.reference is None else 0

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
            elif self.reference is not None:
                first, why = self._reference_of(scene), ""
                choice, _ = choose_for_reference(self.method, scene.frames, first, self.scale)
            elif is_recording:
                choice, why = self.method.choose_for(scene.frames, self.gap, self.scale), ""
            else:
                choice, why = Choice(), ""
            if not stored and (revised := revise(scene, choice)) != choice:
                choice, why = revised, ", as for its stored results"
            if choice.model:
                far = f", and from the reference {choice.far_model}" * bool(choice.far_model)
                say(f"{scene.name}: the model of motion is {choice.model}{far}{why}")
            if is_recording and isinstance(self.method, Network) and not choice.settles:
                say(f"{scene.name}: the network keeps its own flow on blank ground{why}")
            self.choices[scene.folder] = choice

    def windows(self, scene: Scene, start: int, stop: int | None, seek: bool) -> Iterator[Window]:
        """The frames for each pair of a range within a scene."""
        begun = self._begun.pop((id(scene), start, stop), None)
        return begun or windows(scene.frames, self.method.window, self.gap, start, stop, seek)

    def walk(self, scene: Scene, start: int, stop: int | None) -> Walk:
        """What finds the flows from the reference, for a range within a scene."""
        matcher = Matcher(self.method, self.choices[scene.folder])
        return Walk(matcher, scene.frames, self._reference_of(scene), start, stop, self.scale)

    def count(self) -> int | None:
        """How many pairs to expect, if the sources say."""
        counts = [self._count(*each) for each in self.ranges]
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
            total += area * (self._count(scene, start, stop) or 0)
        return total

    def inputs(self) -> list[Path]:
        """The files that no output may replace: the frames, the regions, a data set's truth."""
        truths = [entry.truth for scene in self.scenes for entry in scene.entries if entry.truth]
        frames = [path for scene in self.scenes for path in scene.frames.source_paths]
        return [*truths, *frames, *self.regions.paths]

    def check_regions(self) -> None:
        """Raise a ValueError unless the regions fit the frames of every scene in range."""
        for scene, start, _ in self.ranges if self.regions else ():
            sizes = [self.size] if scene is self._first_scene else []
            with suppress(ValueError, OSError):  # which the run will report
                sizes = sizes or [size_of(f.image) for f in scene.frames.stream(start, start + 1)]
            for size in sizes:
                self.regions.check(size, scene.name)

    def find(self, name: str) -> tuple[Scene, int] | None:
        """The scene and the first frame of the flow with this name, which need not be in range."""
        if name in self._named:
            return self._named[name]
        stem = name.rpartition("/")[2]
        scene = self._numbered.get(name.removesuffix(stem))
        is_a_flow = is_numbered(stem) and int(stem) != self.reference
        return (scene, int(stem)) if scene and is_a_flow else None

    def covers(self, name: str) -> bool:
        """Whether the flow with this name is in the range."""
        scene, first = self.find(name) or (None, 0)
        start, stop = self._limits.get(id(scene), (0, 0))
        return start <= first and (stop is None or first < stop - self.reach)

    def is_pictures(self, scene: Scene) -> bool:
        """Whether each frame is a file of its own, so that a flow comes from only two files."""
        if self.reference is not None:
            return False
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

    def _count(self, scene: Scene, start: int, stop: int | None) -> int | None:
        count = count_pairs(scene.frames, self.reach, start, stop)
        if count and self.reference in range(start, start + count):
            return count - 1
        return count

    def _reference_of(self, scene: Scene) -> Frame:
        assert self.reference is not None
        return read_reference(scene.frames, self.reference)

    def _check_references(self, reference: int) -> None:
        """Every scene in range needs the reference, and one of them another frame."""
        self._begun, has_flow = {}, False
        for scene, start, stop in reversed(self.ranges):
            self.size, self._first_scene = size_of(self._reference_of(scene).image), scene
            other = start + (start == reference)
            has_flow = has_flow or next(scene.frames.stream(other, stop), None) is not None
        if not has_flow:
            raise ValueError(
                f"{self.sources[0]} has no frame but the reference from frame {self.start} on."
            )

    def _check_pairing(self) -> None:
        if self.gap == 1 and self.reference is None:
            return
        option = "--gap" if self.reference is None else "--reference"
        for scene in self.scenes:
            if scene.entries:
                raise ValueError(
                    f"{scene.name} is part of a data set, whose pairs {option} cannot change. Give "
                    "one scene's own folder."
                )
            if scene.frames.pairs == "double":
                raise ValueError(
                    f"{scene.name} has double frames, whose pairs {option} cannot change. If it "
                    "is one series, pass --pairs consecutive."
                )

    def _find_scenes(self) -> list[Scene]:
        reading = {**self.reading, "fps": self.fps, "pixel_size": self.pixel_size}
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
            if stop is not None and stop <= self.reach:
                return
            whole = not start and stop is None
            length = 0 if whole or scene is self.scenes[-1] else len(scene.frames)
            if not length or start < length - self.reach:
                yield scene, start, stop
            start, stop = max(start - length, 0), None if stop is None else stop - length
