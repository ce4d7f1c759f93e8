"""The records, and marks for the tests of what only some of them hold."""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RECORDS = {path.stem: json.loads(path.read_text()) for path in sorted(HERE.glob("*.json"))}


def holding(part):
    """Run a test only on the records that have numbers for this part."""
    names = [name for name, record in RECORDS.items() if part in record["numbers"]]
    assert names, f"no record holds {part}"
    return pytest.mark.parametrize("release_name", names, indirect=True)
