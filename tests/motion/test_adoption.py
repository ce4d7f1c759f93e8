"""A folder without a record goes on with whichever choice made its flows."""

from pathlib import Path

import pytest
import torch

import flowrecon as fr
from benchmarks import lab_frames
from tests.cli.conftest import _in_empty_folder, run  # noqa: F401
from tests.motion.test_results import write

# ruff: noqa: F811 (the fixtures)


def flows_of(folder):
    return [fr.read_flow(path)[0] for path in sorted(Path(folder).glob("0*"))]


@pytest.fixture
def tissue():
    first, second, _ = lab_frames.tissue((64, 80), lab_frames.shift(0.4))
    return write([first, second, first])


@pytest.mark.parametrize("extension", ["flo", "png"])
@pytest.mark.parametrize(("motion", "model"), [("auto", "smooth"), ("objects", "objects")])
def test_a_fit_goes_on_with_the_model_of_the_adopted_flows(run, tissue, motion, model, extension):
    line = f"fit a --format {extension} -o"
    run(f"{line} whole --motion {motion}")
    run(f"{line} out --motion {motion} --stop 2")
    Path("out/flowrecon.json").unlink()
    assert f"motion is {model}" in run(f"{line} out --resume --adopt").stdout
    torch.testing.assert_close(flows_of("out"), flows_of("whole"), rtol=0, atol=0)
    assert f"motion is {model}" in run(f"{line} out --resume").stdout


def test_a_recording_outside_the_adopting_range_keeps_its_model_too(run, tissue):
    write(list(tissue), "b")
    run("fit a b -o out --motion objects --stop 5")
    Path("out/flowrecon.json").unlink()
    run("fit a b -o out --resume --adopt --stop 2")
    assert run("fit a b -o out --resume").stdout.count("motion is objects") == 2


@pytest.mark.parametrize("settled", [False, True])
def test_a_network_goes_on_as_it_began(run, settled):
    recording = write(0.7 + 0.01 * torch.randn(3, 1, 64, 64))
    fr.models.save_checkpoint("net.pt", network := fr.models.PWCNet("small"))
    run("apply net.pt a -o out --device cpu")
    own = [fr.models.estimate_flow(network, recording[k], recording[k + 1]) for k in (0, 1)]
    expected = flows_of("out") if settled else own
    assert (flows_of("out")[1] - own[1]).abs().mean() > 0.01
    fr.write_flow("out/000000.flo", expected[0])
    for name in ("flowrecon.json", "000001.flo"):
        Path("out", name).unlink()
    run("apply net.pt a -o out --device cpu --resume --adopt")
    torch.testing.assert_close(flows_of("out"), expected, rtol=0, atol=1e-4)
