"""Finds the files that fit a template of `_layouts`."""

import functools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Formatter
from typing import NamedTuple

Fields = Mapping[str, str]


class Key(NamedTuple):
    """The values of a template's fields."""

    group: str
    scene: str
    n: int

    def fill(self, template: str) -> str:
        return template.format(group=self.group, scene=self.scene, n=self.n)

    def plus(self, step: int) -> "Key":
        return Key(self.group, self.scene, self.n + step)


def find(root: Path, template: str, fixed: Fields) -> list[Key]:
    """The keys of the files below ``root``, in order, among those whose fields are as ``fixed``."""
    found = [(str(root), dict(fixed))]
    for part in template.split("/"):
        if _pattern(part).groupindex.keys() <= fixed.keys():
            found = [(f"{path}/{part.format(**fixed)}", fields) for path, fields in found]
            continue
        found = [
            (f"{path}/{name}", both)
            for path, fields in found
            for name in _names(path)
            if (both := _match(part, name, fields)) is not None
        ]
    # A flow of FlyingChairs has no number, and starts at image 1.
    return sorted(Key(f.get("group", ""), f.get("scene", ""), int(f.get("n", 1))) for _, f in found)


def bind(template: str, folders: Sequence[str]) -> Fields | None:
    """The fields that these first folders of a template fix, or None if they do not fit it."""
    parts = template.split("/")[:-1]
    fields: Fields | None = {} if len(folders) <= len(parts) else None
    for part, folder in zip(parts, folders, strict=False):
        if fields is not None:
            fields = _match(part, folder, fields)
    return fields


def example(template: str) -> str:
    """A template as messages show it, such as ``clean/SCENE/frame_NNNN.png``."""
    return "".join(
        text + ("N" * int(width) if width else (name or "").upper())
        for text, name, width, _ in Formatter().parse(template)
    )


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 (a Path for each of 100,000 files takes seconds)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _match(part: str, name: str, fields: Fields) -> dict[str, str] | None:
    match = _pattern(part).fullmatch(name)
    if match is None or any(fields.get(k, v) != v for k, v in match.groupdict().items()):
        return None
    return {**fields, **match.groupdict()}


@functools.cache
def _pattern(part: str) -> re.Pattern[str]:
    pattern = ""
    for text, name, width, _ in Formatter().parse(part):
        pattern += re.escape(text)
        if name:
            pattern += f"(?P<{name}>[0-9]{{{int(width)}}})" if width else f"(?P<{name}>[^.].*)"
    return re.compile(pattern)
