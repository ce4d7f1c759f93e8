"""The flows themselves: one file for a pair of pictures, or a folder that belongs to one job."""

import math
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from flowrecon._core.checks import check_same_size
from flowrecon.datasets.scenes import Scene
from flowrecon.io.atomic import atomic_path, clear_partials
from flowrecon.io.destinations import check_apart, check_folder, free_bytes, with_folder
from flowrecon.io.flow import FLOW_SUFFIXES, encode_flow, read_flow, write_flow
from flowrecon.io.lock import InUse, is_held, locked
from flowrecon.io.recording import Frame
from flowrecon.motion._notes import Note, Notes
from flowrecon.motion.choice import Choice
from flowrecon.motion.job import Job
from flowrecon.motion.manifest import NAME, Manifest, other_settings, other_source
from flowrecon.motion.outputs.base import Output, Writer
from flowrecon.motion.step import Step
from flowrecon.motion.windows import pair_starts

_PNG_RANGE = (-512, 511.98)
_LOCK = ".flowrecon-lock"
# What the compressed formats take depends on the flows, so their figures are guesses.
_BYTES_PER_PIXEL = {".flo": 8, ".npy": 8, ".pfm": 12, ".npz": 7, ".flo5": 7, ".png": 2}
_UNKNOWN = "by a run that left no record"


class FlowFile(Output):
    suffixes = FLOW_SUFFIXES

    def check(self, job: Job) -> None:
        if not self.path.suffix and not self.path.is_dir():
            raise ValueError(
                f"Two pictures give one flow, so {self.path} needs an extension, as .flo."
            )
        super().check(job)

    @contextmanager
    def open(self, job: Job) -> Iterator[Writer]:
        yield lambda scene, step: write_flow(self.path, step.flow)


class FlowFolder(Output):
    """A file for each pair, and a manifest of what they were made from.

    Attributes:
        staying: The names of the stored flows that the job keeps, once `choices` has run.
    """

    prepared_bytes = 12

    def __init__(self, path: Path, suffix: str | None = None) -> None:
        self.path, self.suffix = path, suffix
        self.staying: list[str] = []
        self._written = self._removed = 0

    def check(self, job: Job) -> None:
        check_folder(self.path, "a folder. For a video of the flows, add --color")
        manifest = Manifest.read(self.path)
        stored = self._stored(job, manifest)
        ours = [path for path, name in stored.items() if self._would_write(job, name, path)]
        check_apart(ours, job.inputs())
        if ours and not (job.force or job.resume):
            raise ValueError(
                f"{ours[0]} exists. Pass --resume to keep it or --force to replace it."
            )
        _, foreign = self._sort_out(job, manifest)
        self._check_room(job, {*ours, *foreign})

    @contextmanager
    def lock(self, job: Job) -> Iterator[None]:
        """Each run holds a lock that is named for its range. Ranges may not overlap."""
        self.path.mkdir(parents=True, exist_ok=True)
        own = self.path / f"{_LOCK}-{job.start}-{job.stop or ''}"
        with ExitStack() as stack:
            with locked(self.path / _LOCK, wait=True):
                others = self._running()
                stop = job.stop or math.inf
                if any(max(start, job.start) < min(stop, end) - job.reach for start, end in others):
                    raise InUse(f"{self.path} is in use by another run. Wait until it ends.")
                stack.enter_context(locked(own))
                for folder in {"", *self._folders(job, Manifest.read(self.path))}:
                    clear_partials(self.path / folder, partial(_is_stale, job, folder, not others))
            yield

    def choices(self, job: Job) -> dict[str, Choice]:
        manifest = Manifest.read(self.path)
        _, foreign = self._sort_out(job, manifest)
        self.staying = [
            name
            for path, name in self._stored(job, manifest).items()
            if path not in foreign and (job.resume or not self._would_write(job, name, path))
        ]
        return manifest.choices_of(job, self.staying)

    def prepare(self, job: Job, scene: Scene, step: Step) -> tuple[int, bytes | None]:
        """The pair's number, and the contents of its file unless that is stored."""
        number = step.frame.index
        if step.skipped:
            return number, None
        path = self._path(scene, number)
        # A server takes no other format, and KITTI's own writers clamp too.
        clamps = path.suffix == scene.suffix == ".png"
        return number, encode_flow(path, step.flow.clamp(*_PNG_RANGE) if clamps else step.flow)

    @contextmanager
    def open(self, job: Job) -> Iterator[Writer]:
        claimed = False

        def write(scene: Scene, prepared: tuple[int, bytes | None]) -> None:
            nonlocal claimed
            first, contents = prepared
            with ExitStack() as stack:
                # The first flow claims the folder, once it lies ready. So a run that cannot make
                # or store a flow removes nothing, and no other run sees a claim without a flow.
                if not claimed:
                    stack.enter_context(locked(self.path / _LOCK, wait=True))
                if contents is not None:
                    path = with_folder(self._path(scene, first))
                    stack.enter_context(atomic_path(path)).write_bytes(contents)
                    self._written += 1
                if not claimed:
                    self._claim(job)
                    claimed = True

        yield write

    def reserves(self, job: Job, path: Path) -> bool:
        """Whether this is the path of the manifest, or may be that of a flow."""
        real, folder = Path(os.path.realpath(path)), os.path.realpath(self.path)
        inner = real.relative_to(folder) if real.is_relative_to(folder) else Path()
        is_flow = inner.suffix in FLOW_SUFFIXES and job.find(inner.with_suffix("").as_posix())
        return inner == Path(NAME) or bool(is_flow)

    def has(self, scene: Scene, first: int) -> bool:
        return self._path(scene, first).exists()

    def is_exact(self, scene: Scene) -> bool:
        """Whether `read` gives a scene's flows as they were found."""
        return (self.suffix or scene.suffix) != ".png"

    def read(self, scene: Scene, first: Frame) -> Tensor:
        """The stored flow of a pair, with NaN where it is unknown."""
        flow, known = read_flow(path := self._path(scene, first.index))
        check_same_size(path, flow, f"frame {first.index}", first.image)
        return flow.masked_fill_(~known, torch.nan)

    def summary(self) -> str:
        wrote = f"Wrote {self._written} file{'s' * (self._written != 1)} to {self.path}"
        return wrote + f", and removed {self._removed} of an earlier job" * bool(self._removed)

    def _path(self, scene: Scene, first: int) -> Path:
        return self.path / (scene.flow_name(first) + (self.suffix or scene.suffix))

    def _would_write(self, job: Job, name: str, path: Path) -> bool:
        pair = job.find(name)
        return pair is not None and job.covers(name) and self._path(*pair) == path

    def _formats(self, job: Job, manifest: Manifest) -> list[str]:
        return sorted({*manifest.formats, *(self.suffix or scene.suffix for scene in job.scenes)})

    def _folders(self, job: Job, manifest: Manifest) -> list[str]:
        names = [*manifest.origins, *(scene.flow_name(0) for scene in job.scenes)]
        return sorted({name.removesuffix(name.rpartition("/")[2]) for name in names})

    def _running(self) -> list[tuple[int, float]]:
        """The starts and stops of the runs that are at work here."""
        found = (
            re.fullmatch(rf"{_LOCK}-(\d+)-(\d*)", p.name) for p in self.path.glob(f"{_LOCK}-*")
        )
        return [(int(m[1]), float(m[2] or "inf")) for m in found if m and is_held(self.path / m[0])]

    def _check_room(self, job: Job, spent: Iterable[Path]) -> None:
        """``spent`` are the files that the run keeps, replaces or removes."""
        rate = _BYTES_PER_PIXEL[self.suffix or job.scenes[0].suffix]
        needed = rate * job.pixels() - sum(path.stat().st_size for path in spent)
        if needed <= (free := free_bytes(self.path)):
            return
        message = (
            f"{self.path} needs about {needed / 1e9:.3g} GB, but {free / 1e9:.3g} GB are free."
        )
        if rate < _BYTES_PER_PIXEL[".flo"]:
            return warnings.warn(f"{message} Compression may or may not be enough.", stacklevel=1)
        raise ValueError(f"{message} Pass --format png, or leave out -o and keep only the --table.")

    def _stored(self, job: Job, manifest: Manifest) -> dict[Path, str]:
        """The files that are named as flows of this job or of the recorded one, and their names."""
        formats, found = self._formats(job, manifest), {}
        for folder in self._folders(job, manifest):
            for path in sorted((self.path / folder).glob("*")):
                name = folder + path.stem
                if path.suffix in formats and (manifest.key(name) or job.find(name)):
                    found[path] = name
        return found

    def _sort_out(self, job: Job, manifest: Manifest) -> tuple[list[str], dict[Path, str]]:
        """The job's stored flows that the manifest lacks, and the flows that must go, by name.

        Flows that are not the job's may go only if it replaces, and does not resume. If some have
        notes, the manifest learns how those were made.
        """
        inputs = set(map(os.path.realpath, job.inputs()))
        stored = self._stored(job, manifest)
        stored = {p: name for p, name in stored.items() if os.path.realpath(p) not in inputs}
        causes = manifest.conflicts(job, stored.values())
        notes, unrecorded, foreign = Notes(), [], {}
        for path, name in stored.items():
            is_recorded = manifest.key(name) is not None
            if is_recorded:
                cause = causes.get(name)
            else:
                note = notes.read(path)
                if not (cause := _unrecorded_cause(job, name, note, notes)) and note:
                    manifest.predate_choices(note.settings)
            cause = cause or manifest.other_choice(job, name)
            if not (is_recorded or cause):
                unrecorded.append(name)
            if cause and (job.resume or not job.force):
                adopt = "add --adopt if these flows are this job's, " * (cause is _UNKNOWN)
                raise ValueError(
                    f"{path} was made {cause}, and a folder holds the flows of one job. Choose "
                    f"another folder, {adopt}or pass --force without --resume to remove them."
                )
            if cause:
                foreign[path] = name
        return unrecorded, foreign

    def _claim(self, job: Job) -> None:
        """Make the folder this job's. A run that is killed on the way leaves a true manifest."""
        manifest = Manifest.read(self.path)
        unrecorded, foreign = self._sort_out(job, manifest)
        if foreign and len(self._running()) > 1:
            raise InUse(
                f"{self.path} holds another job's flows, which cannot be removed while it is in "
                "use by other runs. Wait until they end, or choose another folder."
            )
        for key in {manifest.key(name) for name in foreign.values()}:
            manifest.origins.pop(key or "", None)
        manifest.formats = self._formats(job, manifest)
        manifest.record(job, unrecorded)
        with atomic_path(self.path / NAME) as temporary:
            temporary.write_text(manifest.text(), encoding="utf-8")
            for path in foreign:
                path.unlink()
        self._removed = len(foreign)


def _is_stale(job: Job, folder: str, alone: bool, name: str) -> bool:
    """Whether no other run can be writing this file. The manifest is written under a lock."""
    flow = folder + Path(name).stem
    return name == NAME or job.covers(flow) or (alone and Path(name).suffix in FLOW_SUFFIXES)


def _unrecorded_cause(job: Job, name: str, note: Note | None, notes: Notes) -> str | None:
    """How a flow that the manifest lacks was made, if it is not the job's."""
    pair = job.find(name)
    if not note:
        if not job.adopt:
            return _UNKNOWN
        fits = pair and pair[1] in pair_starts(pair[0].frames, job.reach, 0, len(pair[0].frames))
        return None if fits else "for a pair that these sources do not have"
    if not pair or not notes.fits(note, pair[0].frames, pair[1]):
        return other_source(note.source, job, name)
    # Notes were written when every page was a time, and each frame was paired with the next.
    as_then = {("--pages", "time"), ("--pairs", "consecutive")} & set(job.settings.items())
    return other_settings({**dict(as_then), **note.settings}, job)
