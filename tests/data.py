"""Real frames, which are not ours to ship. A test that lacks them skips, but fails in CI."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("FLOWRECON_DATA", ROOT.parent / "shared" / "data"))


def real_file(relative):
    path = DATA / relative
    if not path.exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{relative} is not under {DATA}; set FLOWRECON_DATA to the sample data")
    return path
