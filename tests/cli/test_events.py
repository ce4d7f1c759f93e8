"""An event that the search has missed gets the same flow however the run is split up."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import flowrecon as fr
from benchmarks import lab_frames
from tests.motion.stand_in import threads

SIZE, COUNT, EVENT = (96, 128), 16, 6
PAIRINGS = ["", "--gap 2", "--scale 0.75", "--reference 3"]


@pytest.fixture(autouse=True)
def beat(monkeypatch):
    """The motion that is added to a slow drift between frame EVENT and the next."""
    monkeypatch.setattr("flowrecon.motion.events._runs", lambda *_: [range(3)])
    drift, wave = lab_frames.shift(0.05), lab_frames.wave(0.6, 40)

    def pair(index):
        def moved(at):
            return index * drift(at) + (index > EVENT) * wave(at)

        return lab_frames.speckle(SIZE, moved, noise=0)

    pairs = [pair(index) for index in range(COUNT)]
    frames = torch.cat([each.second for each in pairs])
    np.save("s.npy", (frames + 0.01 * torch.randn_like(frames)).numpy())
    return pairs[EVENT + 1][2] - pairs[EVENT][2]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.flo")}


def missed_share(folder, beat):
    flow, _ = fr.read_flow(f"{folder}/{EVENT:06}.flo")
    return lab_frames.mean_error(flow, beat) / lab_frames.mean_error(0 * beat, beat)


@pytest.mark.parametrize("pairing", PAIRINGS)
def test_ranges_threads_and_resumed_runs_give_the_same_bits(run, pairing):
    line = f"fit s.npy {pairing} --stop {EVENT + 5}"
    with threads(1):
        run(f"{line} -o whole")
    assert "most_change" in Path("whole/flowrecon.json").read_text()
    whole = contents("whole")
    for first in (EVENT, EVENT + 1, EVENT + 2):
        with threads(3):
            run(f"{line} -o from{first} --start {first}")
        assert contents(f"from{first}").items() <= whole.items()
        for name in sorted(whole):
            if int(name[:6]) >= first:
                Path("whole", name).unlink()
        run(f"{line} -o whole --resume")
        assert contents("whole") == whole


def test_flows_from_before_events_had_their_own_models_go_on_as_they_began(run, beat):
    for folder in ("new", "old"):
        run(f"fit s.npy -o {folder} --stop 3")
    path = Path("old/flowrecon.json")
    manifest = json.loads(path.read_text())
    del manifest["choices"][""]["most_change"]
    path.write_text(json.dumps(manifest))
    for folder in ("new", "old"):
        run(f"fit s.npy -o {folder} --resume")
    new, old = contents("new"), contents("old")
    assert [name for name in new if new[name] != old[name]] == [f"{EVENT:06}.flo"]
    assert missed_share("new", beat) < 0.3 < missed_share("old", beat)
