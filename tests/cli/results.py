"""Reads what the commands wrote."""

import csv
from pathlib import Path

import flowrecon as fr


def motions(folder):
    paths = sorted(set(Path(folder).iterdir()) - {Path(folder, "flowrecon.json")})
    return {path.name: round(fr.read_flow(path)[0][0].median().item()) for path in paths}


def rows(path):
    with Path(path).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))
