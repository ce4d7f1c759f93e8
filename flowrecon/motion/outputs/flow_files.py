"""The flows themselves: one file for a pair of pictures, or a folder that belongs to one job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from flowrecon._core.checks import check_same_size
from flowrecon.datasets.scenes import Scene
from flowrecon.io.atomic import atomic_path
from flowrecon.io.destinations import check_apart, check_folder, with_folder
from flowrecon.io.flow import FLOW_SUFFIXES, read_flow, write_flow
from flowrecon.motion._notes import Notes
from flowrecon.motion.job import Job
from flowrecon.motion.manifest import NAME, Manifest, other_settings, other_source
from flowrecon.motion.outputs.base import Output, Writer
from flowrecon.motion.stream import Step

_PNG_RANGE = (-512, 511.98)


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
        yield lambda scene, step: write_flow(with_folder(self.path), step.flow)


class FlowFolder(Output):
    """A file for each pair, and a manifest of what they were made from."""

    def __init__(self, path: Path, suffix: str | None = None) -> None:
        self.path, self.suffix = path, suffix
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
        self._sort_out(job, manifest)

    @contextmanager
    def open(self, job: Job) -> Iterator[Writer]:
        claimed = False

        def write(scene: Scene, step: Step) -> None:
            nonlocal claimed
            # Only now, so that a run which fails at its first pair leaves the folder as it was.
            if not claimed:
                self._claim(job)
                claimed = True
            if not step.skipped:
                path = self._path(scene, step.first)
                # A server takes no other format, and KITTI's own writers clamp too.
                clamps = path.suffix == scene.suffix == ".png"
                write_flow(with_folder(path), step.flow.clamp(*_PNG_RANGE) if clamps else step.flow)
                self._written += 1

        yield write

    def reserves(self, job: Job, path: Path) -> bool:
        """Whether this is the path of the manifest, or may be that of a flow."""
        real, folder = Path(os.path.realpath(path)), os.path.realpath(self.path)
        inner = real.relative_to(folder) if real.is_relative_to(folder) else Path()
        is_flow = inner.suffix in FLOW_SUFFIXES and job.find(inner.with_suffix("").as_posix())
        return inner == Path(NAME) or bool(is_flow)

    def has(self, scene: Scene, first: int) -> bool:
        return self._path(scene, first).exists()

    def read(self, scene: Scene, step: Step) -> Tensor:
        """The stored flow of a pair, with NaN where it is unknown."""
        flow, known = read_flow(path := self._path(scene, step.first))
        check_same_size(path, flow, f"frame {step.first}", step.frames[0].image)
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

    def _stored(self, job: Job, manifest: Manifest) -> dict[Path, str]:
        """The files that are named as flows of this job or of the recorded one, and their names."""
        names = [*manifest.origins, *(scene.flow_name(0) for scene in job.scenes)]
        formats, found = self._formats(job, manifest), {}
        for folder in sorted({name.removesuffix(name.rpartition("/")[2]) for name in names}):
            for path in sorted((self.path / folder).glob("*")):
                name = folder + path.stem
                if path.suffix in formats and (manifest.key(name) or job.find(name)):
                    found[path] = name
        return found

    def _sort_out(self, job: Job, manifest: Manifest) -> tuple[list[str], dict[Path, str]]:
        """The job's stored flows that the manifest lacks, and the flows that must go, by name.

        Flows that are not the job's may go only if it replaces, and does not resume.
        """
        inputs = set(map(os.path.realpath, job.inputs()))
        stored = self._stored(job, manifest)
        stored = {p: name for p, name in stored.items() if os.path.realpath(p) not in inputs}
        causes = manifest.conflicts(job, stored.values())
        notes, unrecorded, foreign = Notes(), [], {}
        for path, name in stored.items():
            if manifest.key(name):
                cause = causes.get(name)
            elif not (cause := _unrecorded_cause(job, name, path, notes)):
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
        for path in foreign:
            path.unlink()
        self._removed = len(foreign)
        for key in {manifest.key(name) for name in foreign.values()}:
            manifest.origins.pop(key or "", None)
        manifest.formats = self._formats(job, manifest)
        manifest.record(job, unrecorded)
        with atomic_path(with_folder(self.path / NAME)) as temporary:
            temporary.write_text(manifest.text(), encoding="utf-8")


_UNKNOWN = "by a run that left no record"


def _unrecorded_cause(job: Job, name: str, path: Path, notes: Notes) -> str | None:
    """How a flow that the manifest lacks was made, if it is not the job's."""
    if not (note := notes.read(path)):
        return None if job.adopt else _UNKNOWN
    pair = job.find(name)
    if not pair or not notes.fits(note, pair[0].frames, pair[1]):
        return other_source(note.source, job, name)
    return other_settings(note.settings, job)
