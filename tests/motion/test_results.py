"""What the stream finds with real estimators, however its work is divided."""

from pathlib import Path

import pytest
import torch
from torch.nn import functional

import flowrecon as fr
from benchmarks.training_recordings import known_recording
from flowrecon.fit import pairs
from flowrecon.fit.frame_before import with_frame_before
from flowrecon.motion import Fit, flows
from flowrecon.motion.methods import Fitting, Network
from flowrecon.motion.windows import spread_pairs
from tests.cli.conftest import _in_empty_folder, run  # noqa: F401
from tests.cli.results import rows
from tests.datasets import trees
from tests.motion.stand_in import threads

# ruff: noqa: F811 (the fixtures)


def texture(height, width):
    coarse = torch.rand(1, 1, height // 3, width // 3)
    return functional.interpolate(coarse, (height, width), mode="bicubic")[0].clamp(0, 1)


def write(frames, folder="a"):
    for index, frame in enumerate(frames):
        trees.frame(path := f"{folder}/{index}.png", 0)
        fr.write_image(path, frame)
    return fr.Recording(folder)


def crossing(count=6):
    """A square that crosses a background at 4 px a frame, while that moves 1 px the other way."""
    ground, square = texture(48, 64 + count), texture(18, 18)
    frames = [ground[..., index : index + 64].clone() for index in range(count)]
    for index, frame in enumerate(frames):
        frame[:, 15:33, 8 + 4 * index :][..., :18] = square
    return frames


def results(steps):
    return {step.first: torch.cat((step.flow, step.uncertainty)) for step in steps}


def assert_same(found, expected):
    assert found
    torch.testing.assert_close(found, {key: expected[key] for key in found}, rtol=0, atol=0)


@pytest.mark.parametrize(("motion", "gap"), [("objects", 1), ("objects", 2), ("smooth", 1)])
def test_no_bit_depends_on_threads_batches_the_range_or_skipped_pairs(monkeypatch, motion, gap):
    recording, fit = write(crossing()), Fit(motion)
    with threads(1):
        whole = results(flows(recording, fit, gap=gap))
        assert_same(results(flows(recording, fit, gap=gap, start=4 - gap)), whole)
    with threads(3):
        steps = flows(recording, fit, gap=gap, skip=lambda first: first == 1)
        assert_same(results(step for step in steps if not step.skipped), whole)
        monkeypatch.setattr(Fitting, "batch_size", lambda *_: 3)
        assert_same(results(flows(recording, fit, gap=gap)), whole)


def test_a_flow_is_its_pairs_fit_mended_by_that_of_the_pair_before(monkeypatch):
    recording, calls, fit_pairs = write(crossing(4)), [], pairs.fit_pairs
    frames = torch.stack(list(recording)).split(1)
    before, now = (fit_pairs(*frames[k : k + 2], "objects") for k in (1, 2))
    expected = with_frame_before(now, before, *frames[2:]).flow[0]
    assert not torch.equal(expected, now.flow[0])
    monkeypatch.setattr(pairs, "fit_pairs", lambda *a, **k: calls.append(0) or fit_pairs(*a, **k))
    for step in flows(recording, Fit("objects")):
        found = step.flow.clone()
        step.flow.zero_()  # which must reach neither the next flow nor the uncertainty
    assert torch.equal(found, expected) and len(calls) == 3
    judged = pairs.settled(*frames[2:], expected[None], fall_back=False)
    assert torch.equal(step.uncertainty, judged.uncertainty[0])


def test_the_uncertainty_is_computed_once_and_only_if_it_is_read(monkeypatch):
    calls, settled = [], pairs.settled
    monkeypatch.setattr(pairs, "settled", lambda *a, **k: calls.append(0) or settled(*a, **k))
    first, _ = flows(write(crossing(3)), lambda *_: torch.ones(2, 48, 64))
    assert not calls and (first.flow == 1).all()
    assert first.uncertainty.shape == (1, 48, 64) and not first.unrelated and len(calls) == 1


class Restless(torch.nn.Module):
    """A network that always sees (5, 5)."""

    def forward(self, clip):
        return torch.full((len(clip), 2, *clip.shape[3:]), 5.0)


@pytest.mark.parametrize("command", ["fit a --fast", "apply net.pt a"])
def test_no_uncertainty_is_computed_in_vain(run, monkeypatch, command):
    calls, expected_error = [], pairs.expected_error
    monkeypatch.setattr(pairs, "expected_error", lambda *a: calls.append(0) or expected_error(*a))
    recording = write([texture(48, 64)] * 3)
    fr.models.save_checkpoint("net.pt", network := fr.models.PWCNet("small"))
    assert len(list(flows(recording, network))) == 2 and not calls
    run(f"{command} --table t.csv --fps 1 --scale 0.5")
    assert len(calls) == 2


def test_a_network_finds_no_motion_on_a_recordings_blank_floor():
    recording = write(0.7 + 0.01 * torch.randn(3, 1, 96, 96))
    assert all(step.flow.norm(dim=0).mean() < 0.5 for step in flows(recording, Restless()))
    (lone,) = flows(recording.paths[:2], Restless())
    assert (lone.flow == 5).all()
    own = fr.evaluate(
        lambda a, b: torch.full((2, *a.shape[1:]), 5.0), root := trees.sintel(Path("set"))
    )
    assert fr.evaluate(Restless(), root) == own


@pytest.mark.parametrize("photons", [20, 400])
def test_a_network_keeps_smooth_motion_that_is_too_faint_to_show_in_any_one_place(photons):
    tissue = known_recording(f"tissue-{photons}", seed=3, length=6)

    class Knowing(torch.nn.Module):
        def forward(self, clip):
            pair = (tissue.frames - clip[0, :1, 0]).abs().sum((1, 2, 3)).argmin()
            return tissue.flows[pair, None]

    found = torch.stack([step.flow for step in flows(write(tissue.frames), Knowing())])
    assert tissue.errors(found)["inner"] < 0.01


def test_the_floor_around_an_animal_that_is_large_enough_to_seem_smooth_has_no_motion():
    frames, fur = 0.7 + 0.01 * torch.randn(4, 1, 160, 240), 0.5 * texture(80, 80)
    for index, frame in enumerate(frames):
        frame[:, 40:120, 30 + 2 * index :][..., :80] = fur

    class WildOnTheFloor(torch.nn.Module):
        def forward(self, clip):
            return torch.tensor([2.0, 0]).view(1, 2, 1, 1).where(clip[:, :1, 0] < 0.6, 5)

    recording, network = write(frames), WildOnTheFloor()
    assert Network(network).choose(spread_pairs(recording, 1), 1.0).only_blank
    for step in flows(recording, network):
        assert step.flow[0, 50:110, 50:100].mean() == pytest.approx(2)
        assert step.flow[..., 160:].norm(dim=0).mean() < 0.5


def test_half_the_size_gives_the_speed_in_the_recordings_pixels(run):
    ground = functional.interpolate(texture(48, 72)[None], scale_factor=2, mode="bilinear")[0]
    write([ground[..., left : left + 128] for left in (10, 6, 0)])
    run("fit a -o out --table t.csv --scale 1/2 --fps 1")
    assert [float(row["u"]) for row in rows("t.csv")] == pytest.approx([4, 6], abs=0.2)
    assert fr.read_flow("out/000001.flo")[0].shape == (2, 96, 128)


@pytest.mark.parametrize(
    "command",
    [
        "fit a --motion objects",
        "fit a --motion smooth",
        "fit a --fast",
        "fit a --fast --scale 0.7",
        "apply net.pt a",
    ],
)
def test_a_table_of_stored_flows_equals_that_of_new_ones(run, command):
    write(crossing(3))
    fr.models.save_checkpoint("net.pt", fr.models.PWCNet("small"))
    with threads(2):
        run(f"{command} -o out --table new.csv --fps 1")
    assert "0 files" in run(f"{command} -o out --table stored.csv --fps 1 --resume").stdout
    assert rows("stored.csv") == rows("new.csv") and float(rows("new.csv")[1]["uncertainty"]) > 0


def test_a_fit_that_fails_is_no_cut_and_has_the_row_of_its_stored_flow(run, monkeypatch):
    scene = texture(96, 140)
    write([scene[..., left : left + 128] for left in (12, 6, 0)])
    stuck = "flowrecon.fit.smooth.finished"
    monkeypatch.setattr(stuck, lambda descent, *_: torch.zeros_like(descent.flow()))
    for table in ("new.csv", "stored.csv"):
        said = run(f"fit a -o out --table {table} --fps 1 --motion smooth --resume").stdout
        assert "unrelated" not in said
    assert rows("stored.csv") == rows("new.csv")
    assert float(rows("new.csv")[0]["uncertainty"]) == pytest.approx(6, abs=1.5)


@pytest.mark.parametrize("options", ["", "--fast", "--scale 0.5", "--fast --scale 1/3"])
def test_the_command_counts_the_cuts_also_among_the_rows_that_it_keeps(run, options):
    scenes = [texture(64, 86)[None] for _ in range(3)]
    scenes = [functional.interpolate(each, (192, 258), mode="bilinear")[0] for each in scenes]
    shots = [scene[..., left : left + 256] for scene in scenes for left in (1, 0)]
    write([*shots, shots[-1][..., 1:]])  # whose last frame breaks the run off
    line = f"fit a --table t.csv --fps 1 --motion objects --force --resume {options}"
    for _ in ("new", "kept"):
        said = run(line, status=1).stdout
        assert "a: 2 pairs have unrelated frames" in said and "begins at frame 1" in said
    sound, cut = (float(row["uncertainty"]) for row in rows("t.csv")[:2])
    assert cut > 5 * sound
