"""The record of what stored flows were made from, so that no run keeps those of another job."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from flowrecon.datasets.scenes import Scene, is_numbered
from flowrecon.io.digest import digest
from flowrecon.io.flow import FLOW_SUFFIXES
from flowrecon.motion import _notes
from flowrecon.motion.choice import Choice
from flowrecon.motion.job import Job

NAME = "flowrecon.json"
VERSION = 2
# The key of the choice for every scene that has none of its own, as in version 1.
_ANY_SCENE = "*"
# Files of up to 256 MiB are read whole. Larger ones are sampled, so that a preview starts at once.
_BLOCKS = 4096


class Origin(NamedTuple):
    """The files that flows came from. They are known by their content, so they may move."""

    source: str  # where the first of them was
    digests: list[str]


@dataclass
class Manifest:
    """What a job's flows were made from. docs/dev/measurements.md describes the file.

    Attributes:
        origins: By the flow's name if each frame is a file. The flows of videos and stacks share
            one origin, whose key is their folder and a star.
        formats: The extensions in which flows were written.
        files: Each source's size, time of change and digest, which spares reading it again.
        choices: What was chosen for each scene, by its folder.
    """

    settings: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)
    formats: list[str] = field(default_factory=list)
    files: dict[str, list[Any]] = field(default_factory=dict)
    choices: dict[str, Choice] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: bytes, path: Path) -> "Manifest":
        try:
            fields = json.loads(text)
            if (version := fields.pop("version")) in (1, VERSION):
                origins = {name: Origin(*entry) for name, entry in fields.pop("origins").items()}
                settings, files = dict(fields["settings"]), dict(fields["files"])
                manifest = cls(settings, origins, list(fields["formats"]), files)
                # These say which files --force removes.
                if not (all(map(_is_inside, origins)) and {*manifest.formats} <= {*FLOW_SUFFIXES}):
                    raise ValueError
                if version == 1:
                    manifest.predate_choices(settings)
                for folder, choice in fields["choices"].items() if version > 1 else ():
                    manifest.choices[folder] = Choice.from_json(choice)
                return manifest
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ValueError(f"{path} is damaged, or is not flowrecon's. Move it away.") from None
        raise ValueError(f"{path} has version {version}, which needs a later flowrecon.")

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        """That of an output folder, or an empty one."""
        path = folder / NAME
        return cls.parse(path.read_bytes(), path) if path.exists() else cls()

    def text(self) -> str:
        choices = {folder: choice.to_json() for folder, choice in self.choices.items()}
        return json.dumps({"version": VERSION, **vars(self), "choices": choices})

    def predate_choices(self, settings: dict[str, Any]) -> None:
        """Note that some flows were made with these settings before any choice was recorded."""
        self.choices.setdefault(_ANY_SCENE, Choice.former(settings))

    def choices_of(self, job: Job, names: Iterable[str]) -> dict[str, Choice]:
        """The choices with which the job's flows of these names were made, by folder."""
        if self._is_of_other_settings(job):
            return {}
        folders = {pair[0].folder for pair in map(job.find, names) if pair}
        found = {name: self.choices.get(name, self.choices.get(_ANY_SCENE)) for name in folders}
        return {folder: choice for folder, choice in found.items() if choice}

    def other_choice(self, job: Job, name: str) -> str | None:
        """How a flow was made, if the job has chosen otherwise for its scene."""
        for folder, then in self.choices_of(job, [name]).items():
            if (now := job.choices.get(folder, then)) != then:
                if then.model != now.model:
                    return f"with the model of motion {then.model or 'of each pair'}"
                if (then.settles, then.only_blank) != (now.settles, now.only_blank):
                    return "by another use of the network"
                return "with other models for its events or its reference"
        return None

    def key(self, name: str) -> str | None:
        """Where in ``origins`` the flow of this name is recorded, if it is."""
        return next((key for key in (name, _shared_key(name)) if key in self.origins), None)

    def conflicts(self, job: Job, names: Iterable[str]) -> dict[str, str]:
        """Those of the recorded flows that are not this job's, each with how it was made."""
        keys = {name: key for name in names if (key := self.key(name))}
        if cause := other_settings(self.settings, job):
            return dict.fromkeys(keys, cause)
        verdicts: dict[str, bool | None] = {}
        for name, key in keys.items():
            if key not in verdicts:
                verdicts[key] = self._matches(job, name, self.origins[key])
        # A job may gain or lose a source, and a data set's splits may share a folder.
        related = any(verdicts.values())
        splits = all(scene.entries for scene in job.scenes)
        found = {}
        for name, key in keys.items():
            tolerated = related or (splits and not _shared_key(name))
            if verdicts[key] is False or (verdicts[key] is None and not tolerated):
                found[name] = other_source(self.origins[key].source, job, name)
        return found

    def record(self, job: Job, names: Iterable[str] = ()) -> None:
        """Add the origins of the job's range, and those of other flows of it by their names."""
        if self._is_of_other_settings(job):
            self.origins, self.choices = {}, {}
        self.settings = dict(job.settings)
        self.choices |= job.choices
        pairs = [pair for pair in map(job.find, names) if pair]
        for scene, start, stop in job.ranges:
            firsts = range(len(scene.frames.paths))[start:stop][: -job.gap]
            pairs += [(scene, first) for first in (firsts if job.is_pictures(scene) else [0])]
        new = {_key(job, *pair): pair for pair in pairs}
        # Pictures may take the place of a video, and a video that of pictures.
        replaced = {f"{scene.folder}*" for scene, _ in pairs}
        self.origins = {
            key: origin
            for key, origin in self.origins.items()
            if key not in replaced and _shared_key(key) not in new
        }
        for key, pair in new.items():
            if origin := self._origin(job, *pair):
                self.origins[key] = origin

    def _is_of_other_settings(self, job: Job) -> bool:
        return bool(self.settings and other_settings(self.settings, job))

    def _matches(self, job: Job, name: str, recorded: Origin) -> bool | None:
        """None if the job writes no such flow. A recording of many videos may have grown."""
        if not (pair := job.find(name)):
            return None
        now = self._origin(job, *pair)
        return now is not None and now.digests[: len(recorded.digests)] == recorded.digests

    def _origin(self, job: Job, scene: Scene, first: int) -> Origin | None:
        paths = scene.frames.paths
        if scene.frames.pairs == "double" and first % 2:
            return None
        pair = slice(first, first + job.gap + 1, job.gap)
        if job.is_pictures(scene) and len(paths := paths[pair]) < 2:
            return None
        digests = [self._digest(path) for path in paths]
        for index, name in enumerate(scene.frames.data_sets[: len(digests)]):
            digests[index] += f"/{name}"
        return Origin(_absolute(paths[0]), digests)

    def _digest(self, path: Path) -> str:
        status, key = path.stat(), _absolute(path)
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if self.files.get(key, [])[:-1] != stamp:
            self.files[key] = [*stamp, digest(path, _BLOCKS)]
        return self.files[key][-1]


def other_settings(recorded: dict[str, Any], job: Job) -> str | None:
    """How flows with these settings were made, if the job would make them otherwise."""
    then = {**job.implied, **recorded}
    for name in {**job.settings, **then}:
        if then.get(name) != job.settings.get(name):
            before, now = (side.get(name, "unset") for side in (then, job.settings))
            return f"with {name} {before}, not {now}"
    return None


def other_source(source: str, job: Job, name: str) -> str:
    """How a flow was made whose frames are not the job's."""
    if pair := job.find(name):
        scene, first = pair
        paths = scene.frames.paths
        now = paths[min(first, len(paths) - 1) if job.is_pictures(scene) else 0]
        if source == _absolute(now):
            within = ", or from another of its movies" if scene.frames.data_sets else ""
            return f"from {source}, before its frames changed{within}"
    return f"from {source}"


class Sources:
    """Says which file the first frame of a stored flow came from, if that was recorded."""

    def __init__(self) -> None:
        self._manifest, self._notes = cache(Manifest.read), _notes.Notes()

    def __call__(self, flow: Path) -> Path | None:
        path = Path(_absolute(flow))
        for folder in path.parents:
            manifest = self._manifest(folder)
            if key := manifest.key(path.relative_to(folder).with_suffix("").as_posix()):
                return Path(manifest.origins[key].source)
        note = self._notes.read(flow)
        return Path(note.source) if note else None


def _key(job: Job, scene: Scene, first: int) -> str:
    return scene.flow_name(first) if job.is_pictures(scene) else f"{scene.folder}*"


def _shared_key(name: str) -> str | None:
    """The key that a numbered flow has if it is a video's."""
    stem = name.rpartition("/")[2]
    return name.removesuffix(stem) + "*" if is_numbered(stem) else None


def _is_inside(key: str) -> bool:
    return not (Path(key).anchor or ".." in Path(key).parts)


def _absolute(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (links stay, but no "..")
