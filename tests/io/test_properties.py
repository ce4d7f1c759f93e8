"""Seeded random flows through every format, and damaged files into every reader."""

import random

import pytest
import torch

from flowrecon.io import read_flow, write_flow
from flowrecon.io.flow import FLOW_SUFFIXES
from tests.fuzz.readers import with_checksums
from tests.io.contract import is_read
from tests.io.samples import flow_files, picture_files

pytestmark = pytest.mark.filterwarnings("error")
FLOWS = flow_files()
FILES = FLOWS | picture_files()


@pytest.mark.parametrize("suffix", FLOW_SUFFIXES)
def test_random_flows_come_back(tmp_path, suffix):
    torch.manual_seed(0)
    path = tmp_path / f"a{suffix}"
    for height, width in [(1, 1), (2, 2), (2, 5), (5, 2), *torch.randint(1, 40, (12, 2)).tolist()]:
        flow = (torch.rand(width, height, 2) * 1022 - 511).permute(2, 1, 0)
        valid, finite = torch.rand(2, 1, height, width) < 0.8
        holes = torch.tensor([torch.nan, -torch.inf, 1e9])[torch.randint(3, (height, width))]
        given = flow.clone()
        given[height % 2] = torch.where(finite[0], flow[height % 2], holes)
        write_flow(path, given, valid)
        result, known = read_flow(path)
        assert torch.equal(known, valid & finite)
        half_a_step = 1 / 128 if suffix == ".png" else 0
        torch.testing.assert_close(result, flow * known, rtol=0, atol=half_a_step)


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_refused_unless_it_keeps_all_its_pixels(put, capfd, name):
    data = FILES[name]
    assert is_read(put(name, data), as_flow=name in FLOWS)
    spare = {"jpg": 2, "png": 12}.get(name[-3:], 0)  # the end marker
    for size in range(0, len(data) - spare, 1 + len(data) // 150):
        assert not is_read(put(name, data[:size]), as_flow=name in FLOWS), size
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", FILES)
def test_an_altered_file_is_read_or_refused_cleanly(put, capfd, name):
    generator = random.Random(name)
    outcomes = set()
    for _ in range(120):
        data = bytearray(FILES[name])
        for _ in range(generator.randint(1, 3)):
            start = generator.randrange(len(data))
            byte = generator.choice([0, 255, 10, 32, 49, generator.randrange(256)])
            data[start : start + generator.choice([0, 1, 1, 1, 1, 2])] = [byte]
        mended = with_checksums(data) if name.endswith(".png") else data
        outcomes.add(is_read(put(name, mended), as_flow=name in FLOWS))
    assert False in outcomes
    assert capfd.readouterr().err == ""
