"""The manual's example of an output works as it says."""

import re
from pathlib import Path

import pytest
import torch

import flowrecon as fr
from flowrecon.motion.job import Job
from flowrecon.motion.methods import as_method
from flowrecon.motion.outputs.flow_files import FlowFolder
from flowrecon.motion.run import run
from tests.data import ROOT


@pytest.fixture
def longest():
    page = (ROOT / "docs/dev/extending.md").read_text(encoding="utf-8")
    (source,) = (s for s in re.findall(r"```python(.*?)```", page, re.DOTALL) if "Longest" in s)
    exec(source, names := {})
    return names["Longest"]


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index in range(3):
        fr.write_image(f"{index}.png", torch.zeros(1, 4, 6))
    flow = torch.tensor([3.0, 4.0]).view(2, 1, 1).expand(2, 4, 6)
    return Job([Path("*.png")], as_method(lambda first, second: flow), {})


def test_it_gets_every_pair(longest, job):
    run(job, [FlowFolder(Path("out")), longest(Path("new/a.txt"))])
    assert Path("new/a.txt").read_text() == "0 5.0\n1 5.0\n"


@pytest.mark.parametrize("name", ["000001.flo", "flowrecon.json"])
def test_it_may_not_take_a_name_of_the_folder_of_flows(longest, job, name):
    longest.suffixes = ".flo", ".json"
    with pytest.raises(ValueError, match="the flows need"):
        run(job, [FlowFolder(Path("out")), longest(Path("out", name))])
