"""Frame k of these recordings has the level k squared, so a flow can tell which frames it saw."""

import numpy as np
import pytest
import tifffile
import torch

import flowrecon as fr


@pytest.fixture
def stack(tmp_path):
    pages = (np.arange(7, dtype=np.uint8) ** 2)[:, None, None].repeat(4, 1).repeat(6, 2)
    tifffile.imwrite(tmp_path / "a.tif", pages, photometric="minisblack")
    return fr.Recording(tmp_path / "a.tif")


def levels(first, second):
    return (255 * torch.cat((first, second))).round()


class Witness(fr.motion.Estimator):
    """Notes the frames of each call."""

    def __init__(self, window=2, batch=1):
        self.window, self.batch, self.calls = window, batch, []

    def __call__(self, clips):
        self.calls.append((255 * clips[:, 0, :, 0, 0]).sqrt().round().int().tolist())
        return (255 * clips[:, 0, -2:]).round()


def seen(steps):
    return [(step.first, step.second, *step.flow[:, 0, 0].tolist()) for step in steps]


@pytest.mark.parametrize("estimator", [levels, Witness(), Witness(3, 4)])
@pytest.mark.parametrize(("gap", "start", "stop"), [(1, 0, None), (2, 1, 6), (3, 3, 99), (7, 0, 7)])
def test_each_frame_is_paired_with_the_one_a_gap_later(stack, estimator, gap, start, stop):
    steps = fr.motion.flows(stack, estimator, gap=gap, start=start, stop=stop)
    firsts = range(start, min(stop or 7, 7) - gap)
    assert seen(steps) == [(k, k + gap, k**2, (k + gap) ** 2) for k in firsts]


def test_an_estimator_sees_the_same_windows_in_a_range_as_in_the_whole(stack):
    whole, part = Witness(3, 2), Witness(3, 2)
    list(fr.motion.flows(stack, whole, stop=5))
    list(fr.motion.flows(stack, part, start=3, stop=5))
    assert whole.calls == [[[0, 1]], [[0, 1, 2], [1, 2, 3]], [[2, 3, 4]]]
    assert part.calls == [[[2, 3, 4]]]


def test_a_skipped_pair_keeps_its_place_and_costs_no_estimate(stack):
    witness = Witness(batch=3)
    steps = list(fr.motion.flows(stack, witness, skip=lambda first: first in (0, 3)))
    assert witness.calls == [[[1, 2], [2, 3]], [[4, 5], [5, 6]]]
    assert [step.first for step in steps if step.skipped and step.flow.isnan().all()] == [0, 3]
    assert [step.first for step in steps] == [*range(6)]


def test_the_pairs_before_a_bad_frame_come_first_even_from_a_part_of_a_batch(tmp_path):
    for index, width in enumerate((6, 6, 6, 5)):
        fr.write_image(tmp_path / f"{index}.png", torch.zeros(1, 4, width))
    steps = fr.motion.flows(tmp_path, Witness(batch=5))
    assert [next(steps).first, next(steps).first] == [0, 1]
    with pytest.raises(ValueError, match="frame 3 is 5x4"):
        next(steps)


def test_two_pictures_are_a_recording_for_a_network_and_for_fit_flow(tmp_path):
    paths = [tmp_path / "b.png", tmp_path / "a.png"]
    for path in paths:
        fr.write_image(path, torch.rand(3, 20, 24))
    pair, network = [fr.read_image(path) for path in paths], fr.models.PWCNet("small")
    torch.nn.init.normal_(network.decoder.head.weight, std=0.1)
    for estimator, expected in [
        (None, fr.fit_flow(*pair)),
        (network, fr.models.estimate_flow(network, *pair)),
    ]:
        (step,) = fr.motion.flows(paths, estimator)
        torch.testing.assert_close(step.flow, expected, rtol=0, atol=0)


def test_mistakes_are_named(stack):
    with pytest.raises(TypeError, match="estimator must be"):
        fr.motion.flows(stack, "raft")
    with pytest.raises(TypeError, match="the class Fit"):
        fr.motion.flows(stack, fr.motion.Fit)
    with pytest.raises(ValueError, match="motion"):
        fr.motion.Fit("rigid")
    with pytest.raises(ValueError, match="scale must be at most 1"):
        fr.motion.flows(stack, scale=2)
    with pytest.raises(ValueError, match="gap"):
        fr.motion.flows(stack, gap=0)
    with pytest.raises(ValueError, match=r"shape \(2, 4, 6\)"):
        next(fr.motion.flows(stack, lambda first, second: np.zeros((4, 6, 2))))


@pytest.mark.parametrize("fault", ["damage", "size"])
def test_a_range_does_without_a_bad_frame_before_it(tmp_path, fault):
    for index in range(4):
        fr.write_image(tmp_path / f"{index}.png", torch.full((1, 4, 6), index**2 / 255))
    fr.write_image(path := tmp_path / "0.png", torch.zeros(1, 4, 5))
    path.write_bytes(path.read_bytes()[: -25 if fault == "damage" else None])
    list(fr.motion.flows(tmp_path, witness := Witness(3), start=1))
    assert witness.calls == [[[1, 2]], [[1, 2, 3]]]


def test_a_scale_shrinks_the_frames_and_gives_the_recordings_own_pixels(tmp_path):
    pages = np.ones((2, 21, 40), np.float32)
    pages[0, :7], pages[0, 10, 10] = np.nan, np.nan
    tifffile.imwrite(tmp_path / "a.tif", pages, photometric="minisblack")

    def one_pixel(first, second):
        assert first.shape == (1, 5, 10) and first[:, 0].isnan().all()
        torch.testing.assert_close(first[:, 1:], second[:, 1:])  # no unknown pixel has spread
        return torch.cat((first, -2 * first))

    (step,) = fr.motion.flows(tmp_path / "a.tif", one_pixel, scale=0.25)
    expected = torch.from_numpy(pages[:1]) * torch.tensor([40 / 10, -2 * 21 / 5]).view(2, 1, 1)
    torch.testing.assert_close(step.flow, expected, equal_nan=True)
    assert torch.equal(step.uncertainty.isnan(), expected[:1].isnan())
