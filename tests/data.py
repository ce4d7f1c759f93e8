"""Real frames, which are not ours to ship. Tests that need them skip where they are absent."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("FLOWRECON_DATA", ROOT.parent / "shared" / "data"))


def real_file(relative):
    path = DATA / relative
    if not path.exists():
        pytest.skip(f"{relative} is not under {DATA}; set FLOWRECON_DATA to the sample data")
    return path
